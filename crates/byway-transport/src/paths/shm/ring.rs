//! A stream of bytes through shared memory, from one writer to one reader.
//!
//! The stream is cut into records. Each has a cell, which begins with a stamp that the reader polls
//! and holds the record's first bytes, so a small message crosses in one cache line. A longer
//! record goes on in a separate ring of bytes. Stamps never share a place with data, so old data
//! cannot pass for one. A record that would run past the end of that ring lies at its start instead.

use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use byway_proto::Malformed;

use crate::sharing::{AtomicU64, Mapping, Stores, compiler_fence, fence};

pub(super) const CELLS: usize = 256;
pub(super) const CELL_LEN: usize = 128;
/// The bytes that fit in a cell after its stamp.
pub(super) const INLINE: usize = CELL_LEN - 8;
pub(super) const BULK_LEN: usize = 512 << 10;
const LINE: usize = 64;
/// How many cells ahead each end prefetches.
const WRITE_AHEAD: u32 = 64;
const READ_AHEAD: u32 = 4;
/// How much of a record is fetched before it is used. The CPU's own prefetcher then takes over.
const FETCHED: usize = 512;
/// How much an idle writer prefetches between two looks for work.
const IDLE_FETCH: usize = 1024;
/// The longest body that is not worth cutting into several records.
pub(super) const WHOLE: usize = 16 << 10;

/// The reader's position: cells in the high half, bulk bytes in the low.
pub(super) const CONSUMED: usize = 0;
pub(super) const READER_ASLEEP: usize = 128;
pub(super) const WRITER_ASLEEP: usize = 256;
pub(super) const FIRST_CELL: usize = 4096;
pub(super) const BULK: usize = FIRST_CELL + CELLS * CELL_LEN;
/// The bytes of one ring.
pub(super) const LEN: usize = BULK + BULK_LEN;

/// How far an end has got. Both counts wrap.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Position {
    cells: u32,
    bulk: u32,
}

impl Position {
    fn pack(self) -> u64 {
        u64::from(self.cells) << 32 | u64::from(self.bulk)
    }

    fn unpack(word: u64) -> Self {
        Self { cells: (word >> 32) as u32, bulk: word as u32 }
    }

    fn cell(self) -> usize {
        FIRST_CELL + self.cells as usize % CELLS * CELL_LEN
    }

    fn later(self, cells: u32) -> Self {
        Self { cells: self.cells.wrapping_add(cells), ..self }
    }

    /// The bulk bytes from here to the end of the ring.
    fn stretch(self) -> Range<usize> {
        BULK + self.bulk as usize % BULK_LEN..LEN
    }

    /// The bulk bytes that are left unused before a record with this many.
    #[inline(always)]
    fn gap(self, bulk: usize) -> usize {
        Some(self.stretch().len()).filter(|&left| left < bulk).unwrap_or(0)
    }

    /// Where such a record has them.
    #[inline(always)]
    fn place(self, bulk: usize) -> usize {
        if self.gap(bulk) > 0 { BULK } else { self.stretch().start }
    }

    #[inline(always)]
    fn past_record(self, bulk: usize) -> Self {
        let bulk = self.bulk.wrapping_add((self.gap(bulk) + bulk.next_multiple_of(LINE)) as u32);
        Self { cells: self.cells.wrapping_add(1), bulk }
    }

    /// The cells and the bulk bytes between `earlier` and here.
    fn since(self, earlier: Self) -> (usize, usize) {
        (
            self.cells.wrapping_sub(earlier.cells) as usize,
            self.bulk.wrapping_sub(earlier.bulk) as usize,
        )
    }
}

/// How many bytes the record with this stamp has in its cell, and in the bulk ring.
#[inline(always)]
fn lengths(stamp: u64) -> (usize, usize) {
    (usize::from((stamp >> 24) as u8), stamp as usize & 0xff_ffff)
}

/// Whether the other end must be woken, now that there is something for it.
///
/// A fence here would make every write wait for its cache line. Without one, an end that falls
/// asleep in the same instant can be missed, which is why a sleeper looks once more after a nap.
#[inline(always)]
fn must_wake(asleep: &AtomicU64) -> bool {
    compiler_fence(SeqCst);
    asleep.load(Relaxed) != 0 && asleep.swap(0, Relaxed) != 0
}

fn fall_asleep(asleep: &AtomicU64) {
    asleep.store(1, Relaxed);
    fence(SeqCst);
}

/// The longest record of a body of `len` bytes. The reader copies one record out while the writer
/// copies the next in, but each costs a cache miss.
fn record_len(len: usize) -> usize {
    (len / 4).next_multiple_of(LINE).clamp(WHOLE, 2 * WHOLE)
}

fn fetch(memory: &Mapping, start: usize, len: usize, to_write: bool) {
    (start..start + len.min(FETCHED)).step_by(LINE).for_each(|at| memory.prefetch(at, to_write));
}

pub(super) struct Writer {
    memory: Mapping,
    at: Position,
    /// The reader's position when it was last looked at.
    consumed: Position,
    stores: Stores,
    /// The bulk bytes, counted from `at`, that the next body will probably take, less those that have been prefetched.
    unfetched: Range<usize>,
}

impl Writer {
    pub(super) fn new(memory: Mapping) -> Self {
        let start = Position::default();
        Self { memory, at: start, consumed: start, stores: Stores::default(), unfetched: 0..0 }
    }

    #[inline(always)]
    fn room(&self) -> (usize, usize) {
        let (cells, bulk) = self.at.since(self.consumed);
        (CELLS.saturating_sub(cells), BULK_LEN.saturating_sub(bulk) / LINE * LINE)
    }

    /// Looks at the reader's position. Returns whether it has moved.
    fn refresh(&mut self) -> bool {
        let consumed = Position::unpack(self.memory.word(CONSUMED).load(Acquire));
        std::mem::replace(&mut self.consumed, consumed) != consumed
    }

    /// Whether a body of `len` bytes, up to a quarter of the ring, would be taken whole.
    #[inline(always)]
    pub(super) fn has_room(&mut self, len: usize) -> bool {
        let fits = |(cells, bulk)| cells >= 8 && bulk >= len.min(BULK_LEN / 4) + LINE;
        fits(self.room()) || (self.refresh() && fits(self.room()))
    }

    /// Takes what there is room for, and returns how much that was.
    #[inline(always)]
    pub(super) fn write<'a>(&mut self, mut head: &'a [u8], mut body: &'a [u8]) -> usize {
        if head.len() > INLINE {
            (head, body) = (&[], head);
        }
        let (total, longest) = (head.len() + body.len(), record_len(body.len()));
        while head.len() + body.len() > 0 {
            let (cells, room) = self.room();
            let fits_inline = head.len() + body.len() <= INLINE;
            if cells == 0 || (room == 0 && !fits_inline) {
                if self.refresh() {
                    continue;
                }
                break;
            }
            let (cell, stretch) = (self.at.cell(), self.at.stretch());
            let (mut inline, mut bulk) = (head.len(), 0);
            if fits_inline {
                self.memory.write(cell + 8 + inline, body);
                inline += std::mem::take(&mut body).len();
            } else {
                bulk = body.len().min(longest).min(room).min(stretch.len());
                self.stores.write(&self.memory, stretch.start, &body[..bulk]);
                body = &body[bulk..];
            }
            self.memory.write(cell + 8, std::mem::take(&mut head));
            self.stamp(inline, bulk);
        }
        total - head.len() - body.len()
    }

    /// Writes one record, once `has_room` has said so. False if it would take several, or have more
    /// than `longest` bytes of body.
    #[inline(always)]
    pub(super) fn write_whole<const N: usize>(
        &mut self,
        head: [u64; N],
        body: &[u8],
        longest: usize,
    ) -> bool {
        let cell = self.at.cell();
        let (inline, bulk) = if N * 8 + body.len() <= INLINE {
            (N * 8 + body.len(), 0)
        } else {
            (N * 8, body.len())
        };
        if bulk == 0 {
            self.memory.write(cell + 8 + N * 8, body);
        } else if bulk <= longest && self.at.gap(bulk) + bulk <= self.room().1 {
            self.stores.write(&self.memory, self.at.place(bulk), body);
        } else {
            return false;
        }
        for (word, value) in self.memory.words::<N>(cell + 8).iter().zip(head) {
            word.store(value, Relaxed);
        }
        self.stamp(inline, bulk);
        true
    }

    /// Asks for the first lines of the next record, whose head and body will be this long.
    pub(super) fn fetch(&self, head: usize, body: usize) {
        let bulk = if head + body > INLINE { body } else { 0 };
        fetch(&self.memory, self.at.cell(), 8 + head + body - bulk, true);
        fetch(&self.memory, self.at.place(bulk), bulk, true);
    }

    #[inline(always)]
    pub(super) fn gains_by_prefetch(&self) -> bool {
        self.stores.gain_by_prefetch()
    }

    /// Takes the next body to be this long, for [`fetch_more`](Self::fetch_more).
    #[inline(always)]
    pub(super) fn expect(&mut self, len: usize) {
        self.unfetched = 0..len;
    }

    #[inline(always)]
    pub(super) fn has_more_to_fetch(&self) -> bool {
        !self.unfetched.is_empty()
    }

    /// Takes some of the next body's lines back from the reader's cache, which spares its write the wait.
    pub(super) fn fetch_more(&mut self) {
        let Range { start, end } = self.unfetched;
        let next = end.min(start + IDLE_FETCH);
        // `consumed` stays as it is, since `arm` learns of new room by seeing it change.
        let unread = || self.at.since(Position::unpack(self.memory.word(CONSUMED).load(Acquire))).1;
        if next > self.room().1 && next > BULK_LEN.saturating_sub(unread()) {
            return self.expect(0);
        }
        for offset in (start..next).step_by(LINE) {
            self.memory.prefetch(BULK + (self.at.bulk as usize + offset) % BULK_LEN, true);
        }
        self.unfetched.start = next;
    }

    /// Publishes the record that has just been written.
    #[inline(always)]
    fn stamp(&mut self, inline: usize, bulk: usize) {
        let cell = self.at.cell();
        self.at = self.at.past_record(bulk);
        let stamp = u64::from(self.at.cells) << 32 | (inline as u64) << 24 | bulk as u64;
        self.memory.word(cell).store(stamp, Release);
        // The reader had these lines a lap ago. Taking them now spares a later write the wait.
        let ahead = self.at.later(WRITE_AHEAD).cell();
        self.memory.prefetch(ahead, true);
        if inline > LINE - 8 {
            self.memory.prefetch(ahead + LINE, true);
        }
    }

    /// The stretches of the bulk ring that hold nothing unread.
    pub(super) fn free_bulk(&mut self) -> [Range<usize>; 2] {
        self.refresh();
        let (first, free) = (self.at.stretch(), self.room().1);
        [
            first.start..first.start + free.min(first.len()),
            BULK..BULK + free.saturating_sub(first.len()),
        ]
    }

    /// After a write: whether the reader sleeps, and it falls to this end to wake it.
    #[inline(always)]
    pub(super) fn must_wake_reader(&self) -> bool {
        must_wake(self.memory.word(READER_ASLEEP))
    }

    /// Asks to be woken when there is more room. Returns false if there is already.
    pub(super) fn arm(&mut self) -> bool {
        fall_asleep(self.memory.word(WRITER_ASLEEP));
        !self.refresh()
    }

    pub(super) fn disarm(&self) {
        self.memory.word(WRITER_ASLEEP).store(0, Relaxed);
    }
}

pub(super) struct Reader {
    memory: Mapping,
    /// Just past the open record.
    at: Position,
    published: Position,
    /// What is left of the open record.
    inline: Range<usize>,
    bulk: Range<usize>,
    /// How many records running were there at the first look.
    streak: u64,
}

impl Reader {
    pub(super) fn new(memory: Mapping) -> Self {
        let start = Position::default();
        Self { memory, at: start, published: start, inline: 0..0, bulk: 0..0, streak: 0 }
    }

    #[inline(always)]
    fn next_stamp(&self) -> Option<u64> {
        let stamp = self.memory.word(self.at.cell()).load(Acquire);
        ((stamp >> 32) as u32 == self.at.cells.wrapping_add(1)).then_some(stamp)
    }

    #[inline(always)]
    fn is_between_records(&self) -> bool {
        self.inline.is_empty() && self.bulk.is_empty()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.is_between_records() && self.next_stamp().is_none()
    }

    /// Where the record with this stamp has its bytes, if it fits the ring.
    #[inline(always)]
    fn locate(&self, stamp: u64) -> Option<(Range<usize>, Range<usize>)> {
        let (inline, bulk) = lengths(stamp);
        let (cell, start) = (self.at.cell() + 8, self.at.place(bulk));
        let fits = inline <= INLINE && bulk <= BULK_LEN && inline + bulk > 0;
        fits.then_some((cell..cell + inline, start..start + bulk))
    }

    /// Opens the next record, if it has been written.
    #[inline(always)]
    fn open(&mut self) -> Result<bool, Malformed> {
        let Some(stamp) = self.next_stamp() else { return Ok(false) };
        (self.inline, self.bulk) =
            self.locate(stamp).ok_or(Malformed("a record does not fit its ring"))?;
        self.at = self.at.past_record(self.bulk.len());
        Ok(true)
    }

    pub(super) fn fetch_cell(&self) {
        self.memory.prefetch(self.at.cell(), false);
    }

    /// Asks for the first bulk lines of the next record, if it has been written.
    pub(super) fn fetch_bulk(&self) {
        if let Some((_, bulk)) = self.next_stamp().and_then(|stamp| self.locate(stamp)) {
            fetch(&self.memory, bulk.start, bulk.len(), false);
        }
    }

    /// The writer waits for this end, so a record that is there already is no sign of more behind it.
    #[inline(always)]
    pub(super) fn keep_step(&mut self) {
        self.streak = 0;
    }

    /// Looks for the next record up to `spins` times more than once. If it is `N` words followed by
    /// one stretch of bytes, returns the words and where the stretch is, and leaves it unread.
    #[inline(always)]
    pub(super) fn peek<const N: usize>(
        &mut self,
        spins: usize,
    ) -> Option<([u64; N], Range<usize>)> {
        if !self.is_between_records() {
            return None;
        }
        let cell = self.at.cell();
        let stamp = match self.next_stamp() {
            Some(stamp) => {
                // A reader that is behind fetches ahead. One that keeps up would rob the writer.
                self.streak += 1;
                if self.streak > 1 {
                    let ahead = self.at.later(READ_AHEAD).cell();
                    self.memory.prefetch(ahead, false);
                    if lengths(stamp).0 > LINE - 8 {
                        self.memory.prefetch(ahead + LINE, false);
                    }
                }
                stamp
            }
            None => {
                self.streak = 0;
                (0..spins).find_map(|_| {
                    // Both lines of the cell then arrive together.
                    self.memory.prefetch(cell + LINE, false);
                    std::hint::spin_loop();
                    self.next_stamp()
                })?
            }
        };
        let stretch = match lengths(stamp) {
            (inline, 0) if (N * 8..=INLINE).contains(&inline) => {
                cell + 8 + N * 8..cell + 8 + inline
            }
            (inline, 1..) if inline == N * 8 => self.locate(stamp)?.1,
            _ => return None,
        };
        let words = self.memory.words::<N>(cell + 8).each_ref().map(|word| word.load(Relaxed));
        Some((words, stretch))
    }

    /// Reads the stretch of the record that `peek` found. Returns whether to wake the writer.
    #[inline(always)]
    pub(super) fn take(&mut self, stretch: Range<usize>, into: &mut [u8]) -> bool {
        self.memory.read(stretch.start, into);
        self.pass(stretch)
    }

    /// Like `take`, for a record whose bytes are no longer needed.
    #[inline(always)]
    pub(super) fn pass(&mut self, stretch: Range<usize>) -> bool {
        self.at = if stretch.start < BULK {
            self.at.later(1)
        } else {
            self.at.past_record(stretch.len())
        };
        self.publish()
    }

    /// Fills the start of `into`. Calls `wake` if the writer sleeps for want of the room just made.
    #[inline(always)]
    pub(super) fn read(&mut self, into: &mut [u8], wake: impl Fn()) -> Result<usize, Malformed> {
        let mut got = 0;
        while got < into.len() && (!self.is_between_records() || self.open()?) {
            let from = if self.inline.is_empty() { &mut self.bulk } else { &mut self.inline };
            let len = from.len().min(into.len() - got);
            self.memory.read(from.start, &mut into[got..got + len]);
            from.start += len;
            got += len;
            if self.is_between_records() && self.publish() {
                wake();
            }
        }
        Ok(got)
    }

    /// Tells the writer of the room made, a quarter of the ring at a time: a writer that waits for
    /// room has left more than that to read. Returns whether it must be woken.
    #[inline(always)]
    fn publish(&mut self) -> bool {
        let (cells, bulk) = self.at.since(self.published);
        (cells >= CELLS / 4 || bulk >= BULK_LEN / 4) && self.publish_now()
    }

    /// The same for any amount of room, unless a record is open.
    #[inline(always)]
    pub(super) fn publish_now(&mut self) -> bool {
        if !self.is_between_records() {
            return false;
        }
        self.published = self.at;
        self.memory.word(CONSUMED).store(self.at.pack(), Release);
        must_wake(self.memory.word(WRITER_ASLEEP))
    }

    /// Asks to be woken by the next write. Returns false if there is something to read already.
    pub(super) fn arm(&self) -> bool {
        fall_asleep(self.memory.word(READER_ASLEEP));
        self.is_empty()
    }

    pub(super) fn disarm(&self) {
        self.memory.word(READER_ASLEEP).store(0, Relaxed);
    }
}
