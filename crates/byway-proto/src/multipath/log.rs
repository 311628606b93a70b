//! The bytes that have been written and not yet acknowledged.

use std::collections::VecDeque;
use std::ops::Range;

/// The most pieces handed to a pipe at once.
pub(super) const MAX_PIECES: usize = 4;
/// The room for copies that is kept through a quiet spell.
const KEPT: usize = 64 << 10;
/// Stands in for the rest of a half-sent segment that the peer has dropped, and has had by another link.
static FILLER: [u8; 4096] = [0; 4096];

enum Bytes<L> {
    /// In the ring, from this count of bytes ever copied.
    Copied(u64),
    /// With the id of the lender.
    Lent(L, u64),
    /// A loan that was called in.
    Owned(Vec<u8>),
}

struct Entry<L> {
    range: Range<u64>,
    bytes: Bytes<L>,
}

pub(super) struct Log<L> {
    entries: VecDeque<Entry<L>>,
    ring: VecDeque<u8>,
    /// How many copied bytes have left the ring.
    ring_start: u64,
    /// Everything before this has been acknowledged.
    pub start: u64,
    pub end: u64,
}

impl<L> Default for Log<L> {
    fn default() -> Self {
        let (entries, ring) = (VecDeque::with_capacity(64), VecDeque::with_capacity(KEPT));
        Self { entries, ring, ring_start: 0, start: 0, end: 0 }
    }
}

impl<L: AsRef<[u8]>> Log<L> {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.start == self.end
    }

    #[inline]
    pub(super) fn copied(&self) -> usize {
        self.ring.len()
    }

    #[inline]
    pub(super) fn copy(&mut self, bytes: &[u8]) {
        match self.entries.back_mut() {
            _ if bytes.is_empty() => return,
            Some(Entry { range, bytes: Bytes::Copied(_) }) => {
                self.end += bytes.len() as u64;
                range.end = self.end;
            }
            _ => self.push(bytes.len(), Bytes::Copied(self.ring_start + self.ring.len() as u64)),
        }
        self.ring.extend(bytes);
    }

    pub(super) fn lend(&mut self, loan: L, lender: u64) {
        self.push(loan.as_ref().len(), Bytes::Lent(loan, lender));
    }

    fn push(&mut self, len: usize, bytes: Bytes<L>) {
        let start = self.end;
        self.end += len as u64;
        self.entries.push_back(Entry { range: start..self.end, bytes });
    }

    /// Copies what `lender` has lent.
    pub(super) fn call_in(&mut self, lender: u64) {
        for Entry { bytes, .. } in &mut self.entries {
            if let Bytes::Lent(loan, id) = bytes
                && *id == lender
            {
                *bytes = Bytes::Owned(loan.as_ref().to_vec());
            }
        }
    }

    /// Forgets everything before `until`, which is in the log.
    #[inline]
    pub(super) fn release(&mut self, until: u64) {
        self.start = until;
        while let Some(Entry { range, bytes }) = self.entries.front_mut() {
            if let Bytes::Copied(at) = bytes {
                let len = until.clamp(range.start, range.end) - range.start;
                self.ring.drain(..len as usize);
                (self.ring_start, range.start) = (*at + len, range.start + len);
                *at += len;
            }
            if range.end > until {
                return;
            }
            self.entries.pop_front();
        }
        // The next copy then goes where the last did, which is in the cache.
        self.ring.clear();
    }

    pub(super) fn shrink(&mut self) {
        self.ring.shrink_to(KEPT);
    }

    /// The bytes of `range`.
    pub(super) fn pieces(&self, mut range: Range<u64>) -> impl Iterator<Item = &[u8]> {
        std::iter::from_fn(move || {
            let piece = (!range.is_empty()).then(|| self.from(range.start))?;
            let piece = &piece[..piece.len().min((range.end - range.start) as usize)];
            range.start += piece.len() as u64;
            Some(piece)
        })
    }

    /// Some bytes from `offset` on, which is before the end.
    fn from(&self, offset: u64) -> &[u8] {
        if offset < self.start {
            return &FILLER[..FILLER.len().min((self.start - offset) as usize)];
        }
        let at = self.entries.partition_point(|entry| entry.range.end <= offset);
        let Entry { range, bytes } = &self.entries[at];
        let skipped = (offset - range.start) as usize;
        match bytes {
            Bytes::Lent(loan, _) => &loan.as_ref()[skipped..],
            Bytes::Owned(bytes) => &bytes[skipped..],
            Bytes::Copied(at) => {
                let (at, (first, second)) =
                    ((at - self.ring_start) as usize + skipped, self.ring.as_slices());
                let rest =
                    if at < first.len() { &first[at..] } else { &second[at - first.len()..] };
                &rest[..rest.len().min((range.end - offset) as usize)]
            }
        }
    }
}
