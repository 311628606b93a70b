//! What makes one stream wait for another.

use byway_harness::cuda::{self as user, Affine, Flag, Kernel, Stream};

use crate::common::*;

/// Whether a kernel on `second` waits for `first`, which is parked before `link` is called.
fn waits(first: &Stream, second: &Stream, link: impl FnOnce()) -> bool {
    let (kernel, flag, word) = (Kernel::load(), Flag::lowered(), Word::new(primary(0)));
    first.park(flag);
    link();
    kernel.launch(second, Affine::add(word.address(), 1, 1));
    // Only a slow machine needs more than one round to run a kernel that waits for nothing.
    let ran = (0..3).any(|_| {
        linger();
        word.get() == 1
    });
    flag.raise();
    user::synchronize();
    assert_eq!(word.get(), 1);
    !ran
}

#[test]
fn a_stream_waits_for_an_event_of_another() {
    on_gpu(1).run(|_| {
        user::enter(0);
        let (first, second) = (Stream::non_blocking(), Stream::non_blocking());
        assert!(!waits(&first, &second, || ()));
        assert!(waits(&first, &second, || second.wait_for(&first)));
    });
}

#[test]
fn the_legacy_stream_and_blocking_streams_wait_for_each_other() {
    on_gpu(1).run(|_| {
        let context = raw::enter_primary(0);
        let [null, legacy, per_thread] = &Stream::DEFAULTS;
        let (blocking, apart) = (&Stream::blocking(), &Stream::non_blocking());
        for (first, second) in [(null, legacy), (legacy, blocking), (per_thread, null)] {
            assert!(waits(first, second, || ()), "{first:?} {second:?}");
        }
        for (first, second) in [(null, apart), (apart, null), (per_thread, blocking)] {
            assert!(!waits(first, second, || ()), "{first:?} {second:?}");
        }
        for stream in [null, per_thread, apart] {
            assert_eq!(raw::output(|out| raw::cuStreamGetCtx(stream.handle(), out)), context);
        }
    });
}

#[test]
fn with_one_connection_a_kernel_waits_for_every_stream() {
    on_gpu(1).env("CUDA_DEVICE_MAX_CONNECTIONS", "1").run(|_| {
        user::enter(0);
        assert!(waits(&Stream::non_blocking(), &Stream::non_blocking(), || ()));
    });
}
