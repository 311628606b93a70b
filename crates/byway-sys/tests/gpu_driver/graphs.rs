//! Stream capture, and graphs.

use byway_harness::cuda::{self as user, Affine, Kernel, Stream};

use crate::common::*;

const RELAXED: u32 = 2;

/// The capture status of a stream, and the id of its capture.
fn info(stream: &Stream) -> (u32, u64) {
    let (mut status, mut id) = (9, 0);
    assert_eq!(raw::cuStreamGetCaptureInfo_v2(stream.handle(), &mut status, &mut id, 0, 0, 0), 0);
    (status, id)
}

#[test]
fn a_graph_replays_kernels_copies_and_flags_with_fresh_data() {
    on_gpu(1).run(|_| {
        user::enter(0);
        let (kernel, stream, through) = (Kernel::load(), Stream::non_blocking(), user::alloc(4));
        let [from, to, go] = [(); 3].map(|()| Word::new(primary(0)));
        let handle = stream.handle();
        let graph = stream.capture(|| {
            assert_eq!(raw::cuStreamWaitValue32_v2(handle, go.address(), 1, 0), 0);
            assert_eq!(raw::cuStreamWriteValue32_v2(handle, go.address(), 0, 0), 0);
            assert_eq!(raw::cuMemcpyAsync(through, from.address(), 4, handle), 0);
            kernel.launch(&stream, Affine { term: 5, ..Affine::copy(to.address(), through, 1) });
        });
        assert!(stream.is_idle());
        for round in 0..1000 {
            graph.launch(&stream);
            from.set(round);
            go.set(1);
            stream.synchronize();
            assert_eq!((to.get(), go.get()), (round + 5, 0));
        }
    });
}

#[test]
fn an_event_draws_a_stream_into_a_capture_which_it_must_rejoin() {
    on_gpu(1).run(|_| {
        user::enter(0);
        let (kernel, word) = (Kernel::load(), Word::new(primary(0)));
        let (origin, branch) = (Stream::non_blocking(), Stream::non_blocking());
        let add = Affine::add(word.address(), 1, 1);
        let fork = || {
            kernel.launch(&origin, add);
            assert_eq!((info(&origin).0, info(&branch).0), (1, 0));
            branch.wait_for(&origin);
            assert_eq!(info(&branch), info(&origin));
            kernel.launch(&branch, Affine { factor: 10, ..add });
        };
        let graph = origin.capture(|| {
            fork();
            origin.wait_for(&branch);
        });
        assert_eq!((info(&origin).0, info(&branch).0, word.get()), (0, 0, 0));
        graph.launch(&branch);
        branch.synchronize();
        assert_eq!(word.get(), 11);
        assert_eq!(origin.try_capture(fork).err(), Some(904));
    });
}

#[test]
fn waiting_for_a_capturing_stream_invalidates_the_capture() {
    on_gpu(1).run(|_| {
        user::enter(0);
        let stream = Stream::non_blocking();
        let ended = stream.try_capture(|| {
            assert_eq!(stream.try_synchronize(), 900);
            assert_eq!(info(&stream).0, 2);
        });
        assert_eq!(ended.err(), Some(901));
        stream.synchronize();
    });
}

#[test]
fn only_a_relaxed_thread_may_allocate_during_anothers_global_capture() {
    on_gpu(1).run(|_| {
        user::enter(0);
        let stream = Stream::non_blocking();
        for (mut mode, allocated, ended) in [(RELAXED, 0, None), (0, 900, Some(901))] {
            let allocate = move || {
                assert_eq!((raw::cuThreadExchangeStreamCaptureMode(&mut mode), mode), (0, 0));
                raw::cuMemAlloc_v2(&mut 0, MIB)
            };
            let result =
                stream.try_capture(|| assert_eq!(spawn(allocate).join().unwrap(), allocated));
            assert_eq!(result.err(), ended);
        }
    });
}
