//! The protocols in shared memory, from the library's own source, in every order that loom allows.

#[path = "../../src/paths/kit/claims.rs"]
#[allow(dead_code, reason = "the models use a part")]
mod claims;
#[path = "../../src/paths/shm/ring.rs"]
#[allow(dead_code, reason = "the models use a part")]
mod ring;
mod sharing;

mod claiming;
mod sleeping;
mod streaming;

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use ring::{Reader, Writer};
use sharing::Mapping;

/// Runs `model` in every order, with no bound on preemptions. It returns which of its `N` ways it
/// went, and each must come up: a model that never meets its race checks nothing.
#[track_caller]
fn explore<const N: usize>(model: impl Fn() -> usize + Send + Sync + 'static) {
    let counts = std::sync::Arc::new([const { AtomicUsize::new(0) }; N]);
    let mut builder = loom::model::Builder::new();
    // The ring has its real size, and filling it takes a step for each cell.
    builder.max_branches = 10_000;
    let tally = counts.clone();
    builder.check(move || {
        let way = model();
        assert!(way < N, "the model went way {way}, which must never happen");
        tally[way].fetch_add(1, Relaxed);
    });
    println!("executions of each way: {counts:?}");
    assert!(counts.iter().all(|count| count.load(Relaxed) > 0), "a way never came up");
}

fn new_ring() -> (Writer, Reader) {
    use ring::*;
    let is_stamp = |at: usize| at >= FIRST_CELL && (at - FIRST_CELL).is_multiple_of(CELL_LEN);
    let is_atomic = |at| is_stamp(at) || [CONSUMED, READER_ASLEEP, WRITER_ASLEEP].contains(&at);
    let memory = Mapping::new(LEN, BULK, is_atomic);
    (Writer::new(memory.clone()), Reader::new(memory))
}

/// Writes records of `len` bytes, each filled with its number, until no more fit. Returns how many.
fn fill(writer: &mut Writer, len: usize) -> usize {
    (0..).take_while(|&number| writer.write(&[], &vec![number as u8; len]) == len).count()
}
