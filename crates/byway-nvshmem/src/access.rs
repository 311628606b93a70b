//! Puts, gets, atomics and waits. A `stream` that is `None` asks for the call at once.

use std::ffi::c_int;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use byway::Result;
use byway::heap::{Atomic, Heap, OnStream, Word, misuse};

use crate::entry::{export, heap};

pub fn on<'h>(heap: &'h Heap, stream: Option<&usize>) -> Result<Option<OnStream<'h>>> {
    // SAFETY: it is the stream that the program has given to this call.
    stream.map(|&stream| unsafe { heap.memory()?.on_stream(stream) }).transpose()
}

export! {
    fn byway_nvshmem_pointer(address: u64, rank: c_int) -> u64 {
        Ok(heap()?.memory().ok().and_then(|it| it.pointer(address, rank)).unwrap_or(0))
    }

    fn byway_nvshmem_move(puts: c_int, remote: u64, local: u64, len: usize, rank: c_int, stream: Option<&usize>) {
        let heap = heap()?;
        // SAFETY: the program lends its buffer as NVSHMEM's rules say.
        unsafe {
            match on(&heap, stream)? {
                Some(on) => on.transfer(puts != 0, remote, local, len, rank),
                None => heap.memory()?.transfer(puts != 0, remote, local, len, rank),
            }
        }
    }

    fn byway_nvshmem_store(address: u64, width: usize, bits: u64, rank: c_int, stream: Option<&usize>) {
        let (heap, word) = (heap()?, Word { address, width, rank });
        on(&heap, stream)?.map_or_else(|| heap.memory()?.store(word, bits), |on| on.store(word, bits))
    }

    fn byway_nvshmem_load(address: u64, width: usize, rank: c_int) -> u64 {
        heap()?.memory()?.load(Word { address, width, rank })
    }

    fn byway_nvshmem_atomic(
        op: c_int, address: u64, width: usize, value: u64, expected: u64, rank: c_int, fetches: c_int,
        stream: Option<&usize>,
    ) -> u64 {
        let (heap, word) = (heap()?, Word { address, width, rank });
        let op = Atomic::numbered(op as usize).ok_or_else(|| misuse("there is no such atomic"))?;
        match on(&heap, stream)? {
            Some(on) => on.atomic(op, word, [value, expected]).map(|()| 0),
            None => heap.memory()?.atomic(op, word, [value, expected], fetches != 0),
        }
    }

    fn byway_nvshmem_quiet(stream: Option<&usize>) {
        let heap = heap()?;
        on(&heap, stream)?.map_or_else(|| heap.quiet(), |on| on.quiet())
    }

    fn byway_nvshmem_linger(began: &mut u64) {
        static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);
        let now = EPOCH.elapsed().as_nanos() as u64 + 1;
        if *began == 0 {
            *began = now;
        }
        heap()?.memory()?.pause(Duration::from_nanos(now - *began))
    }

    fn byway_nvshmem_wait(address: u64, width: usize, count: usize, skipped: u64, comparison: c_int, value: u64, stream: usize) {
        let heap = heap()?;
        let first = Word { address, width, rank: heap.rank() as c_int };
        // SAFETY: the program lends its stream and its list as NVSHMEM's rules say.
        unsafe { heap.memory()?.on_stream(stream)?.wait(first, count, skipped, comparison as u32, value) }
    }
}
