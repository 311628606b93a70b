//! The proof of a stream of bytes, before it has become a pair's wire or one of its links.

use std::time::Duration;

use byway_base::alloc::{Pages, zeroed_pages};
use byway_base::clock::Instant;
use byway_base::wait;
use byway_proto::route::{Fault, Verdict};

use super::pattern::compare;
use super::{Carrier, Outcome, ROUND};

/// Neither `write` nor `read` blocks. Each returns how many bytes it has moved.
pub(crate) trait ByteStream {
    fn write(&mut self, bytes: &[u8]) -> Result<usize, Fault>;

    fn read(&mut self, into: &mut [u8]) -> Result<usize, Fault>;

    /// Nothing has moved for `idle`, although there is something to read, to write, or both.
    fn wait(&mut self, idle: Duration, _reads: bool, _writes: bool) -> Result<(), Fault> {
        wait::pause(idle, wait::NAP);
        Ok(())
    }
}

pub(crate) struct StreamCarrier<'a> {
    stream: &'a mut dyn ByteStream,
    /// What is sent, and then what arrives.
    bytes: Option<Pages>,
    sent: usize,
    received: usize,
    /// The time spent moving bytes, which leaves out the waits for a peer that was not running.
    busy: Duration,
}

impl<'a> StreamCarrier<'a> {
    pub(crate) fn new(stream: &'a mut dyn ByteStream) -> Self {
        Self { stream, bytes: None, sent: 0, received: 0, busy: Duration::ZERO }
    }

    /// Returns whether all has been sent and received.
    fn run_round(&mut self, len: usize) -> Result<bool, Fault> {
        let (out, into) = self.bytes.as_mut().expect("it has been prepared").split_at_mut(len);
        let (began, mut moved) = (Instant::now(), Instant::now());
        while self.sent < len || self.received < len {
            let (now, writes, reads) = (Instant::now(), self.sent < len, self.received < len);
            let written = if writes { self.stream.write(&out[self.sent..])? } else { 0 };
            let read = if reads { self.stream.read(&mut into[self.received..])? } else { 0 };
            (self.sent, self.received) = (self.sent + written, self.received + read);
            if written + read > 0 {
                moved = Instant::now();
                self.busy += moved - now;
            } else if now - began > ROUND {
                return Ok(false);
            } else {
                self.stream.wait(now - moved, reads, writes)?;
            }
        }
        Ok(true)
    }
}

impl Carrier for StreamCarrier<'_> {
    fn prepare(&mut self, seed: u64, len: usize) -> Result<(), Fault> {
        (self.sent, self.received, self.busy) = (0, 0, Duration::ZERO);
        let bytes = self.bytes.insert(zeroed_pages(2 * len)?);
        fastrand::Rng::with_seed(seed).fill(&mut bytes[..len]);
        Ok(())
    }

    fn carry(&mut self, expected: u64, len: usize, is_last: bool) -> Option<Outcome> {
        match self.run_round(len) {
            Ok(true) => Some(compare(expected, &self.bytes.as_ref()?[len..]).map(|()| self.busy)),
            Ok(false) => is_last.then(|| {
                let evidence = format!("only {} of {len} bytes came in time", self.received);
                Err(Fault::new(Verdict::TimedOut, evidence))
            }),
            Err(fault) => Some(Err(fault)),
        }
    }
}
