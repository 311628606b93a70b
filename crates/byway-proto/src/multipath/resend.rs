//! What both ends do about bytes that fail their checksum.

use super::link::Standing;
use super::segment::{Head, list_checksums};
use super::{Cut, Multipath, Pipe};
use crate::Malformed;

/// A link that has changed so many segments is cut, if there is another.
const MOST_ERRORS: u32 = 3;
/// The stream is given up after so many failed tries at the same bytes.
const MOST_TRIES: u32 = 64;
/// More stretches to ask for, or to send again, than an honest peer's window has segments.
const MOST_STRETCHES: usize = 1 << 20;

#[derive(Default)]
pub(super) struct Errors {
    /// The link of each checksum error that `take_checksum_error` has yet to report.
    links: Vec<u32>,
    /// How many tries have failed since the streams last got further, and how far that was.
    tries: (u32, u64),
}

impl<P: Pipe, L: AsRef<[u8]>> Multipath<P, L> {
    /// The number of a link that has changed a segment, once for each. The receiver finds a bad head,
    /// and the sender a bad block.
    pub fn take_checksum_error(&mut self) -> Option<u32> {
        self.errors.links.pop()
    }

    /// Whether the links change the same bytes however often they are sent.
    #[inline]
    pub fn is_hopeless(&self) -> bool {
        self.errors.tries.0 >= MOST_TRIES
    }

    fn count_failed_try(&mut self) {
        let ((tries, since), crossed) = (self.errors.tries, self.crossed());
        self.errors.tries = (if since == crossed { tries + 1 } else { 1 }, crossed);
    }

    #[cold]
    pub(super) fn on_bad_head(&mut self, at: usize) {
        self.errors.links.push(self.links[at].number);
        if self.links.len() == 1 {
            self.count_failed_try();
        }
    }

    /// Asks for what a link's reader has just dropped, if anything. Returns whether it had.
    #[inline]
    pub(super) fn ask_for_dropped(&mut self, at: usize) -> Result<bool, Malformed> {
        let Some(dropped) = self.links[at].reader.take_dropped() else { return Ok(false) };
        if dropped.0.contains(&self.received) {
            self.count_failed_try();
        }
        self.links[at].wanted.push_back(dropped);
        self.needs_push = true;
        match self.links[at].wanted.len() {
            ..MOST_STRETCHES => Ok(true),
            _ => Err(Malformed("it sends bad segments and reads no answer")),
        }
    }

    /// The peer asks for bytes again. Returns how the link is to be cut, if it is.
    #[cold]
    pub(super) fn resend(&mut self, at: usize, head: &Head) -> Result<Option<Cut>, Malformed> {
        let (start, end) = (head.offset(), head.end());
        if start >= end || end > self.assigned || self.retransmits.len() >= MOST_STRETCHES {
            return Err(Malformed("it asked again for bytes that were never sent"));
        }
        self.retransmits
            .insert(self.retransmits.partition_point(|it| it.start < start), start..end);
        self.needs_push = true;
        // A program that writes to a buffer while it is being sent says nothing about the link. Nor does
        // the filler in a segment that another link has overtaken.
        let (block, mut now) = (start..end.min(start + self.limits.block as u64), Vec::new());
        list_checksums(self.log.pieces(block), self.limits.block, &mut now);
        let is_excused = match start < self.log.start {
            true => self.links[at].writer.has_filled(start),
            false => now != [head.body_checksum()],
        };
        if is_excused {
            return Ok(None);
        }
        self.errors.links.push(self.links[at].number);
        self.links[at].checksum_errors += 1;
        let mut others = self.links.iter().filter(|it| it.number != self.links[at].number);
        let is_spare = others.any(|it| it.standing == Standing::Plain && it.is_in_service());
        Ok((is_spare && self.links[at].checksum_errors >= MOST_ERRORS).then_some(Cut::Corrupted))
    }
}
