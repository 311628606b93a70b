//! The library's `sharing` module, for loom: a word that synchronises is one of loom's atomics, and
//! any other access is one that loom checks for a race.

use std::cell::{Cell, OnceCell, RefCell};
use std::ops::Range;
use std::rc::Rc;
use std::sync::atomic::Ordering;

use loom::cell::UnsafeCell;
pub use loom::sync::atomic::fence;

/// Races are looked for by the line, which no protocol shares out between its two ends.
const LINE: usize = 64;

thread_local! {
    /// Makes the compiler's fence a real one. Loom runs a model's threads on the test's own.
    pub static FENCED: Cell<bool> = const { Cell::new(false) };
}

/// It orders nothing between threads, unless [`FENCED`].
pub fn compiler_fence(order: Ordering) {
    if FENCED.get() {
        fence(order);
    }
}

struct Plain {
    bytes: RefCell<Vec<u8>>,
    /// Each is made at its line's first use, which loom counts as a write.
    lines: Vec<OnceCell<UnsafeCell<()>>>,
}

impl Plain {
    fn lines(&self, range: Range<usize>) -> impl Iterator<Item = &UnsafeCell<()>> {
        let lines = &self.lines[range.start / LINE..range.end.div_ceil(LINE)];
        let touched = lines.iter().filter(move |_| !range.is_empty());
        touched.map(|line| line.get_or_init(|| UnsafeCell::new(())))
    }

    fn read(&self, offset: usize, into: &mut [u8]) {
        let range = offset..offset + into.len();
        self.lines(range.clone()).for_each(|line| line.with(|_| ()));
        into.copy_from_slice(&self.bytes.borrow()[range]);
    }

    fn write(&self, offset: usize, bytes: &[u8]) {
        let range = offset..offset + bytes.len();
        self.lines(range.clone()).for_each(|line| line.with_mut(|_| ()));
        self.bytes.borrow_mut()[range].copy_from_slice(bytes);
    }
}

pub struct AtomicU64(Word);

enum Word {
    Atomic(loom::sync::atomic::AtomicU64),
    /// Payload that is moved a word at a time. It must be as free of races as any other.
    Plain(Rc<Plain>, usize),
}

impl AtomicU64 {
    pub fn load(&self, order: Ordering) -> u64 {
        let Word::Plain(plain, offset) = &self.0 else { return self.atomic().load(order) };
        let mut bytes = [0; 8];
        plain.read(*offset, &mut bytes);
        u64::from_ne_bytes(bytes)
    }

    pub fn store(&self, value: u64, order: Ordering) {
        match &self.0 {
            Word::Atomic(word) => word.store(value, order),
            Word::Plain(plain, offset) => plain.write(*offset, &value.to_ne_bytes()),
        }
    }

    fn atomic(&self) -> &loom::sync::atomic::AtomicU64 {
        match &self.0 {
            Word::Atomic(word) => word,
            Word::Plain(_, offset) => panic!("the word at {offset} is not atomic in this model"),
        }
    }
}

impl std::ops::Deref for AtomicU64 {
    type Target = loom::sync::atomic::AtomicU64;

    fn deref(&self) -> &Self::Target {
        self.atomic()
    }
}

#[derive(Clone)]
pub struct Mapping {
    plain: Rc<Plain>,
    words: Rc<[AtomicU64]>,
}

impl Mapping {
    /// `len` zero bytes, of which the first `worded` can be reached as words.
    pub fn new(len: usize, worded: usize, is_atomic: impl Fn(usize) -> bool) -> Self {
        let lines = (0..len.div_ceil(LINE)).map(|_| OnceCell::new()).collect();
        let plain = Rc::new(Plain { bytes: RefCell::new(vec![0; len]), lines });
        let word = |offset| match is_atomic(offset) {
            true => AtomicU64(Word::Atomic(0.into())),
            false => AtomicU64(Word::Plain(plain.clone(), offset)),
        };
        Self { words: (0..worded).step_by(8).map(word).collect(), plain }
    }

    pub fn word(&self, offset: usize) -> &AtomicU64 {
        &self.words[offset / 8]
    }

    pub fn words<const N: usize>(&self, offset: usize) -> &[AtomicU64; N] {
        self.words[offset / 8..].first_chunk().unwrap()
    }

    pub fn prefetch(&self, _offset: usize, _to_write: bool) {}

    pub fn read(&self, offset: usize, into: &mut [u8]) {
        self.plain.read(offset, into);
    }

    pub fn write(&self, offset: usize, bytes: &[u8]) {
        self.plain.write(offset, bytes);
    }
}

#[derive(Default)]
pub struct Stores(());

impl Stores {
    pub fn gain_by_prefetch(&self) -> bool {
        false
    }

    pub fn write(&mut self, mapping: &Mapping, offset: usize, bytes: &[u8]) {
        mapping.write(offset, bytes);
    }
}
