//! What a second thread can do while the first is blocked behind a parked stream.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use byway_harness::cuda::{self as user, Affine, Flag, Kernel, Stream};
use byway_harness::wait_until;

use crate::common::*;

struct Setting {
    parked: Stream,
    flag: Flag,
    kernel: Kernel,
    device: u64,
    host: u64,
}

/// Asserts whether another thread's kernel, and its registration or new stream, finish during `meanwhile`.
#[track_caller]
fn assert_finishing(expected: [bool; 2], meanwhile: fn(&Setting)) {
    let (kernel, flag, word) = (Kernel::load(), Flag::lowered(), user::alloc(4));
    let (device, host) = (user::alloc(4), user::alloc_host(4));
    let setting = Setting { parked: Stream::non_blocking(), flag, kernel, device, host };
    let stream: &Stream = Box::leak(Box::new(Stream::non_blocking()));
    setting.parked.park(flag);
    let first = spawn(move || meanwhile(&setting));
    let launch = move || {
        kernel.launch(stream, Affine::add(word, 1, 1));
        stream.synchronize();
    };
    let register = || std::mem::forget(pin(primary(0), pages(4096), 4096).unwrap());
    let mut calls = Vec::new();
    wait_until("the first thread to get that far", || {
        let tried = [spawn(launch), spawn(register), spawn(|| _ = Stream::non_blocking())];
        linger();
        let finished = tried.each_ref().map(|call| call.is_finished());
        calls.extend(tried);
        finished == [expected[0], expected[1], expected[1]]
    });
    flag.raise();
    calls.into_iter().chain([first]).for_each(|call| call.join().unwrap());
}

#[test]
fn each_blocked_call_holds_up_what_it_does_on_a_card() {
    scripted(1, "").run(|_| {
        user::enter(0);
        assert_finishing([true, true], |_| user::synchronize());
        assert_finishing([false, false], |setting| user::free(setting.device));
        // SAFETY: the host never uses the memory.
        assert_finishing([false, false], |setting| unsafe { user::free_host(setting.host) });
        assert_finishing([false, true], |_| _ = Kernel::load());
        assert_finishing([true, false], |setting| _ = setting.parked.download(setting.device, 4));
        assert_finishing([true, false], |Setting { parked, kernel, device, .. }| {
            (0..5000).for_each(|_| kernel.launch(parked, Affine::add(*device, 1, 1)));
        });
        assert_finishing([false, true], |setting| {
            (0..64).for_each(|_| Stream::non_blocking().park(setting.flag));
        });
    });
}

#[test]
fn with_one_connection_all_streams_share_a_thousand_entries() {
    static ENQUEUED: AtomicUsize = AtomicUsize::new(0);
    scripted(1, "").env("CUDA_DEVICE_MAX_CONNECTIONS", "1").run(|_| {
        user::enter(0);
        let flag = Flag::lowered();
        let producer = spawn(move || {
            let streams = [(); 4].map(|()| Stream::non_blocking());
            for stream in streams.iter().cycle().take(2000) {
                stream.park(flag);
                ENQUEUED.fetch_add(1, SeqCst);
            }
        });
        wait_until("the queue to fill", || ENQUEUED.load(SeqCst) >= 1020);
        linger();
        assert_eq!(ENQUEUED.load(SeqCst), 1020);
        flag.raise();
        producer.join().unwrap();
    });
}
