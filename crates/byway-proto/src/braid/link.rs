//! One link of a braid, with the segment that it is sending and the one that it is receiving.

use std::ops::Range;

use zerocopy::IntoBytes;

use super::log::{Log, MAX_PIECES};
use super::segment::{HEAD_LEN, Head};
use super::{Cut, Pipe};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Standing {
    Plain,
    /// An express link on which nothing has come, so that the peer may not be reading it yet.
    Unheard,
    /// An express link that takes all the traffic.
    Favoured,
}

pub(super) struct Link<P> {
    pub number: u32,
    pub pipe: P,
    /// Sending has failed. The link is cut once all that had arrived is read.
    pub broken: Option<Cut>,
    pub standing: Standing,

    head_out: Head,
    head_sent: usize,
    /// What is left of the segment being sent.
    outgoing: Range<u64>,
    /// It is to send something, if only an acknowledgement.
    pub poked: bool,
    /// How many of the lost links it has yet to tell the peer of.
    pub untold: usize,

    /// Lets one call fetch a head with its bytes, and the segments after it.
    ahead: Box<[u8]>,
    unread: Range<usize>,
    head_in: Head,
    head_got: usize,
    /// What is left of the segment being received.
    pub incoming: Range<u64>,

    /// Ticks running in which the other host had missed an answer, and had missed several.
    pub uneasy: u8,
    pub alarmed: u8,
    /// The tick in which it last took a large segment.
    pub last_tried: u64,
}

impl<P: Pipe> Link<P> {
    pub(super) fn new(number: u32, pipe: P, standing: Standing, read_ahead: usize) -> Self {
        Self {
            number,
            pipe,
            broken: None,
            standing,
            head_out: Head::default(),
            head_sent: HEAD_LEN,
            outgoing: 0..0,
            poked: false,
            untold: 0,
            ahead: vec![0; read_ahead].into(),
            unread: 0..0,
            head_in: Head::default(),
            head_got: 0,
            incoming: 0..0,
            uneasy: 0,
            alarmed: 0,
            last_tried: 0,
        }
    }

    #[inline]
    pub(super) fn is_sending(&self) -> bool {
        self.head_sent < HEAD_LEN || !self.outgoing.is_empty()
    }

    /// Whether it can begin a segment.
    #[inline]
    pub(super) fn is_free(&self) -> bool {
        !self.is_sending() && self.broken.is_none()
    }

    /// Whether it may be given bytes of the stream.
    #[inline]
    pub(super) fn is_in_service(&self) -> bool {
        self.broken.is_none() && self.standing != Standing::Unheard
    }

    /// The bytes of its segment that the pipe has not taken.
    pub(super) fn unsent(&self) -> usize {
        (self.outgoing.end - self.outgoing.start) as usize
    }

    /// Makes `head` the segment being sent, with these bytes of the stream.
    #[inline]
    pub(super) fn begin(&mut self, head: Head, bytes: Range<u64>) {
        (self.head_out, self.head_sent, self.outgoing, self.poked) = (head, 0, bytes, false);
    }

    /// Sends what the pipe takes of the segment, whose next bytes are `body`. Returns whether it
    /// took all that it was offered.
    #[inline]
    pub(super) fn send(&mut self, body: &[&[u8]]) -> bool {
        let mut pieces = [&self.head_out.as_bytes()[self.head_sent..]; 1 + MAX_PIECES];
        pieces[1..=body.len()].copy_from_slice(body);
        let pieces = &pieces[..=body.len()];
        let offered = pieces.iter().map(|piece| piece.len()).sum();
        let taken = self.pipe.send(pieces).unwrap_or_else(|cut| {
            self.broken = Some(cut);
            0
        });
        let of_head = taken.min(HEAD_LEN - self.head_sent);
        self.head_sent += of_head;
        self.outgoing.start += (taken - of_head) as u64;
        taken == offered
    }

    /// Sends more of the segment, out of the log. Returns whether any byte went.
    pub(super) fn resume<L: AsRef<[u8]>>(&mut self, log: &Log<L>) -> bool {
        let before = (self.head_sent, self.outgoing.start);
        while self.is_sending() && self.broken.is_none() {
            let (pieces, count) = log.pieces(self.outgoing.clone());
            if !self.send(&pieces[..count]) {
                break;
            }
        }
        before != (self.head_sent, self.outgoing.start)
    }

    #[inline]
    pub(super) fn has_unread(&self) -> bool {
        !self.unread.is_empty()
    }

    /// Fills the start of `into`, which is not empty.
    #[inline]
    pub(super) fn fetch(&mut self, into: &mut [u8]) -> Result<usize, Cut> {
        if self.unread.is_empty() {
            if into.len() >= self.ahead.len() {
                let got = self.pipe.receive(into)?;
                return self.unless_broken(got);
            }
            let got = self.pipe.receive(&mut self.ahead)?;
            self.unread = 0..self.unless_broken(got)?;
        }
        let len = into.len().min(self.unread.len());
        into[..len].copy_from_slice(&self.ahead[self.unread.start..][..len]);
        self.unread.start += len;
        Ok(len)
    }

    #[inline]
    fn unless_broken(&self, got: usize) -> Result<usize, Cut> {
        self.broken.filter(|_| got == 0).map_or(Ok(got), Err)
    }

    /// Drops up to `len` bytes, and returns how many.
    pub(super) fn skip(&mut self, len: u64) -> Result<usize, Cut> {
        if self.unread.is_empty() {
            let got = self.pipe.receive(&mut self.ahead)?;
            self.unread = 0..self.unless_broken(got)?;
        }
        let len = len.min(self.unread.len() as u64) as usize;
        self.unread.start += len;
        Ok(len)
    }

    /// The next segment's head, once it is whole.
    #[inline]
    pub(super) fn fetch_head(&mut self) -> Result<Option<Head>, Cut> {
        while self.head_got < HEAD_LEN {
            let mut head = self.head_in;
            match self.fetch(&mut head.as_mut_bytes()[self.head_got..])? {
                0 => return Ok(None),
                got => (self.head_in, self.head_got) = (head, self.head_got + got),
            }
        }
        self.head_got = 0;
        Ok(Some(self.head_in))
    }
}
