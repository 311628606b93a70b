//! Order and completion on streams.

use std::sync::atomic::{AtomicU32, Ordering};
use std::thread;

use byway_harness::{pattern, wait_until};

use crate::common::*;

#[test]
fn an_event_follows_the_copies_before_it_when_sanitized() {
    on_gpu(1).run(|_| {
        let gpu = primary(0);
        let (stream, event) = (gpu.stream().unwrap(), gpu.event().unwrap());
        assert!(event.is_done().unwrap());
        let (from, through, to) = (Word::new(gpu), gpu.alloc(4).unwrap(), Word::new(gpu));
        for value in 1..100 {
            from.set(value);
            enqueue(&stream, through.address(), from.address(), 4).unwrap();
            enqueue(&stream, to.address(), through.address(), 4).unwrap();
            stream.record(&event).unwrap();
            wait_until("the event", || event.is_done().unwrap());
            assert_eq!(to.get(), value);
        }
    });
}

#[test]
fn pinned_memory_is_read_and_written_when_the_copy_runs() {
    on_gpu(1).run(|_| {
        let gpu = primary(0);
        let (from, through) = (Word::new(gpu), gpu.alloc(4).unwrap());
        let (to, flag) = (Word::new(gpu), Word::new(gpu));
        let parked = Parked::new();
        let (stream, event) = (parked.stream, raw::event());
        from.set(1);
        assert_eq!(raw::cuMemcpyAsync(through.address(), from.address(), 4, stream), 0);
        assert_eq!(raw::cuMemcpyAsync(to.address(), through.address(), 4, stream), 0);
        assert_eq!(raw::cuStreamWriteValue32_v2(stream, flag.address(), 7, 0), 0);
        assert_eq!(raw::cuEventRecord(event, stream), 0);
        linger();
        assert_eq!((raw::cuEventQuery(event), raw::cuStreamQuery(stream)), (600, 600));
        assert_eq!((to.get(), flag.get()), (0, 0));

        from.set(2);
        parked.release();
        wait_until("the flag", || flag.get() == 7);
        assert_eq!(to.get(), 2);
        assert_eq!((raw::cuEventSynchronize(event), raw::cuStreamQuery(stream)), (0, 0));
    });
}

#[test]
fn a_small_pageable_source_is_read_during_the_call() {
    on_gpu(1).run(|_| {
        let memory = primary(0).alloc(4096).unwrap();
        let parked = Parked::new();
        let mut bytes = pattern::bytes(1, 4096);
        assert_eq!(
            raw::cuMemcpyAsync(memory.address(), bytes.as_ptr() as u64, 4096, parked.stream),
            0
        );
        pattern::fill(2, &mut bytes);
        parked.finish();
        pattern::check(1, &contents(&memory));
    });
}

#[test]
fn a_copy_to_pageable_memory_waits_for_its_stream() {
    on_gpu(1).run(|_| {
        let memory = filled(primary(0), 1, 4096);
        let parked = Parked::new();
        let copier = thread::spawn(move || {
            raw::enter_primary(0);
            let mut bytes = vec![0; 4096];
            let to = bytes.as_mut_ptr() as u64;
            assert_eq!(raw::cuMemcpyAsync(to, memory.address(), 4096, parked.stream), 0);
            pattern::check(1, &bytes);
            memory
        });
        linger();
        assert!(!copier.is_finished());
        parked.release();
        copier.join().unwrap();
    });
}

#[test]
fn a_stream_holds_about_a_thousand_entries() {
    static ENQUEUED: AtomicU32 = AtomicU32::new(0);
    on_gpu(1).run(|_| {
        let word = Word::new(primary(0));
        let parked = Parked::new();
        let producer = thread::spawn(move || {
            raw::enter_primary(0);
            for value in 1..=5000 {
                assert_eq!(
                    raw::cuStreamWriteValue32_v2(parked.stream, word.address(), value, 0),
                    0
                );
                ENQUEUED.store(value, Ordering::SeqCst);
            }
        });
        wait_until("the queue to fill", || ENQUEUED.load(Ordering::SeqCst) >= 900);
        linger();
        let enqueued = ENQUEUED.load(Ordering::SeqCst);
        assert!(enqueued <= 1100, "{enqueued} entries");
        parked.release();
        producer.join().unwrap();
        parked.finish();
        assert_eq!(word.get(), 5000);
    });
}

#[test]
fn a_destroyed_stream_finishes_its_work() {
    on_gpu(1).run(|_| {
        let word = Word::new(primary(0));
        let parked = Parked::new();
        assert_eq!(raw::cuStreamWriteValue32_v2(parked.stream, word.address(), 7, 0), 0);
        assert_eq!(raw::cuStreamDestroy_v2(parked.stream), 0);
        assert_eq!(word.get(), 0);
        parked.release();
        assert_eq!(raw::cuCtxSynchronize(), 0);
        assert_eq!(word.get(), 7);
    });
}
