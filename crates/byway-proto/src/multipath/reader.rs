//! Cuts a link's bytes into segments, and gives out only those that have passed their checksum.

use std::collections::VecDeque;
use std::ops::Range;

use zerocopy::FromBytes;

use super::segment::{Checksum, HEAD_LEN, Head, checksum};
use super::{Cut, Limits};
use crate::Malformed;

/// Fills the start of a buffer from the link. It returns 0 if nothing has arrived.
pub(super) trait Source: FnMut(&mut [u8]) -> Result<usize, Cut> {}

impl<F: FnMut(&mut [u8]) -> Result<usize, Cut>> Source for F {}

/// Why a link cannot be read on.
pub(super) enum Halt {
    Cut(Cut),
    /// After a head that fails its checksum there is no telling where the next begins.
    BadHead,
    Malformed(Malformed),
}

impl From<Cut> for Halt {
    fn from(cut: Cut) -> Self {
        Self::Cut(cut)
    }
}

impl From<Malformed> for Halt {
    fn from(malformed: Malformed) -> Self {
        Self::Malformed(malformed)
    }
}

/// Bytes that were dropped because their first block lacked this checksum.
pub(super) type Dropped = (Range<u64>, Checksum);

pub(super) struct Reader {
    block: usize,
    longest: usize,
    /// Lets one call fetch a head with its first block, and short segments after it.
    buffer: Box<[u8]>,
    unread: Range<usize>,
    /// How many of the first unread bytes have been checked.
    checked: usize,
    /// What is left of the segment.
    incoming: Range<u64>,
    /// Of its blocks that have yet to be checked.
    checksums: VecDeque<Checksum>,
    /// The link's next bytes that are of no use.
    useless: usize,
    dropped: Option<Dropped>,
}

impl Reader {
    pub(super) fn new(limits: &Limits) -> Self {
        let (block, longest) = (limits.block, limits.longest_segment());
        let blocks = longest.div_ceil(block);
        // A message of one block has a second for its frame's header.
        let room = 2 * HEAD_LEN + blocks * size_of::<Checksum>() + block;
        Self {
            block,
            longest,
            buffer: vec![0; room].into(),
            unread: 0..0,
            checked: 0,
            incoming: 0..0,
            checksums: VecDeque::with_capacity(blocks),
            useless: 0,
            dropped: None,
        }
    }

    /// Where the bytes belong that come next. It is empty between segments.
    #[inline]
    pub(super) fn incoming(&self) -> Range<u64> {
        self.incoming.clone()
    }

    /// What the last call dropped, if it met a bad block.
    #[inline]
    pub(super) fn take_dropped(&mut self) -> Option<Dropped> {
        self.dropped.take()
    }

    /// Whether it can go on with what it has already fetched.
    #[inline]
    pub(super) fn has_unread(&self) -> bool {
        match self.incoming.is_empty() {
            _ if self.checked > 0 => true,
            false => self.unread.len() >= self.next_block(),
            true => self.peek_head().is_some_and(|head| {
                !head.is_intact()
                    || head.body_len() > self.longest
                    || self.unread.len() >= HEAD_LEN + self.list_len(&head)
            }),
        }
    }

    #[inline]
    fn left(&self) -> usize {
        (self.incoming.end - self.incoming.start) as usize
    }

    #[inline]
    fn next_block(&self) -> usize {
        self.left().min(self.block)
    }

    #[inline]
    fn peek_head(&self) -> Option<Head> {
        Head::read_from_prefix(&self.buffer[self.unread.clone()]).ok().map(|(head, _)| head)
    }

    #[inline]
    fn list_len(&self, head: &Head) -> usize {
        match head.body_len().div_ceil(self.block) {
            blocks @ 2.. => blocks * size_of::<Checksum>(),
            _ => 0,
        }
    }

    /// Fetches until `len` bytes are unread. Returns whether they are.
    #[inline]
    fn fill(&mut self, len: usize, source: &mut impl Source) -> Result<bool, Cut> {
        while self.unread.len() < len {
            if self.unread.start > 0 {
                self.buffer.copy_within(self.unread.clone(), 0);
                self.unread = 0..self.unread.len();
            }
            match source(&mut self.buffer[self.unread.end..])? {
                0 => return Ok(false),
                got => self.unread.end += got,
            }
            self.drop_useless();
        }
        Ok(true)
    }

    #[inline]
    fn drop_useless(&mut self) {
        let len = self.useless.min(self.unread.len());
        (self.useless, self.unread.start) = (self.useless - len, self.unread.start + len);
    }

    /// Between segments: the next one's head, once that is whole.
    #[inline]
    pub(super) fn next_head(&mut self, source: &mut impl Source) -> Result<Option<Head>, Halt> {
        let whole = self.fill(HEAD_LEN, source)?;
        let Some(head) = self.peek_head().filter(|_| whole) else { return Ok(None) };
        if !head.is_intact() {
            return Err(Halt::BadHead);
        } else if head.body_len() > self.longest {
            return Err(Malformed("a segment is too long").into());
        }
        let len = HEAD_LEN + self.list_len(&head);
        if !self.fill(len, source)? {
            return Ok(None);
        }
        self.checksums.clear();
        match &self.buffer[self.unread.start..][HEAD_LEN..len] {
            [] => self.checksums.push_back(head.body_checksum()),
            list if checksum(list) != head.body_checksum() => return Err(Halt::BadHead),
            list => self.checksums.extend(list.as_chunks().0.iter().map(|&it| Checksum::from(it))),
        }
        self.unread.start += len;
        self.incoming = head.offset()..head.offset().saturating_add(head.body_len() as u64);
        Ok(Some(head))
    }

    /// Fills the start of `into`, which is not empty, with the segment's next bytes, and returns how
    /// many. The rest of `into` may be overwritten. Returns 0 if a block has not arrived or is bad.
    #[inline]
    pub(super) fn read(&mut self, into: &mut [u8], source: &mut impl Source) -> Result<usize, Cut> {
        let blocks = match into.len() >= self.left() {
            true => self.left(),
            false => into.len() / self.block * self.block,
        };
        if blocks >= self.block && !self.has_unread() {
            return self.read_in_place(&mut into[..blocks], source);
        }
        let bytes = self.take(into.len(), source)?;
        into[..bytes.len()].copy_from_slice(bytes);
        Ok(bytes.len())
    }

    /// Takes up to `len` of the segment's next bytes, by way of the buffer.
    #[inline]
    pub(super) fn take(&mut self, len: usize, source: &mut impl Source) -> Result<&[u8], Cut> {
        if self.checked == 0 {
            let block = self.next_block();
            if !self.fill(block, source)?
                || !self.passes(checksum(&self.buffer[self.unread.start..][..block]), 0)
            {
                return Ok(&[]);
            }
            self.checked = block;
        }
        let (start, len) = (self.unread.start, len.min(self.checked));
        (self.unread.start, self.checked) = (start + len, self.checked - len);
        self.incoming.start += len as u64;
        Ok(&self.buffer[start..][..len])
    }

    /// Has the link fill `into` itself, which holds whole blocks. Only a block that is cut short is
    /// copied, to wait for its rest.
    fn read_in_place(&mut self, into: &mut [u8], source: &mut impl Source) -> Result<usize, Cut> {
        let (begun, rest) = into.split_at_mut(self.unread.len());
        let got @ 1.. = source(rest)? else { return Ok(0) };
        begun.copy_from_slice(&self.buffer[std::mem::take(&mut self.unread)]);
        let (mut arrived, mut good) = (begun.len() + got, 0);
        loop {
            while let Some(block) = into[good..arrived].get(..self.next_block().max(1)) {
                if !self.passes(checksum(block), arrived - good) {
                    return Ok(good);
                }
                good += block.len();
                self.incoming.start += block.len() as u64;
            }
            // Its rest has often come meanwhile. A failure is left for the next call.
            match (good < arrived).then(|| source(&mut into[arrived..])) {
                Some(Ok(got @ 1..)) => arrived += got,
                _ => break,
            }
        }
        self.unread = 0..arrived - good;
        self.buffer[self.unread.clone()].copy_from_slice(&into[good..arrived]);
        Ok(good)
    }

    /// Whether the next block's checksum is `found`. If not, the rest of the segment is dropped, of
    /// which `fetched` bytes have gone elsewhere than to the buffer.
    #[inline]
    fn passes(&mut self, found: Checksum, fetched: usize) -> bool {
        let announced = self.checksums.pop_front().expect("each block has one");
        if found != announced {
            self.useless = self.left() - fetched;
            self.dropped = Some((std::mem::take(&mut self.incoming), announced));
            self.drop_useless();
        }
        found == announced
    }
}
