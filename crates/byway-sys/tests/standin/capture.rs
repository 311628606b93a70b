//! What a capture forbids. The real driver forbids no more, and may forbid less.

use byway_harness::cuda::{self as user, Affine, Kernel, Stream};

use crate::common::*;

#[test]
fn an_unsafe_call_from_any_thread_invalidates_a_global_capture() {
    scripted(1, "").run(|_| {
        user::enter(0);
        let stream = Stream::non_blocking();
        let calls: [fn() -> i32; 5] = [
            || raw::cuMemFree_v2(0),
            || raw::cuMemHostRegister_v2(pages(4096) as u64, 4096, 0),
            || raw::cuStreamSynchronize(raw::stream()),
            || raw::cuEventQuery(raw::event()),
            raw::cuCtxSynchronize,
        ];
        for call in calls {
            let own = stream.try_capture(|| assert_eq!(call(), 900));
            let other = stream.try_capture(|| assert_eq!(spawn(call).join().unwrap(), 900));
            assert_eq!((own.err(), other.err(), call()), (Some(901), Some(901), 0));
        }
        // byway's own calls are made in relaxed mode.
        stream.capture(|| assert_eq!(code(pin(primary(0), pages(4096), 4096)), 0));
    });
}

#[test]
fn captured_and_other_work_cannot_wait_for_each_other() {
    scripted(1, "").run(|_| {
        user::enter(0);
        let (stream, event, memory) = (Stream::blocking(), raw::event(), user::alloc(8));
        let handle = stream.handle();
        let refused = |code, call: &dyn Fn() -> i32| {
            assert_eq!(stream.try_capture(|| assert_eq!(call(), code)).err(), Some(901));
        };
        assert_eq!(raw::cuEventRecord(event, handle), 0);
        refused(905, &|| raw::cuStreamWaitEvent(handle, event, 0));
        refused(906, &|| raw::cuMemcpyAsync(memory, memory + 4, 4, 0));
        refused(900, &|| raw::cuMemcpyAsync(memory, pages(4096) as u64, 4, handle));
        stream.capture(|| assert_eq!(raw::cuEventRecord(event, handle), 0));
        assert_eq!((raw::cuEventQuery(event), raw::cuStreamWaitEvent(handle, event, 0)), (907, 1));
    });
}

#[test]
fn a_replay_faults_on_memory_freed_since_the_capture() {
    scripted(1, "").run(|_| {
        user::enter(0);
        let (kernel, stream, memory) = (Kernel::load(), Stream::non_blocking(), user::alloc(4));
        let graph = stream.capture(|| kernel.launch(&stream, Affine::add(memory, 1, 1)));
        graph.launch(&stream);
        user::free(memory);
        graph.launch(&stream);
        assert_eq!(stream.try_synchronize(), 700);
    });
}
