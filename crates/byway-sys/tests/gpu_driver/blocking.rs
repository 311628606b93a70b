//! Which calls wait for a stream that does not move.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread;

use byway_harness::{cuda as user, pattern, wait_until};
use byway_sys::cuda::Pointer;

use crate::common::*;

fn assert_drop_waits_for_a_parked_stream(resource: impl Send + 'static) {
    let parked = Parked::new();
    let dropper = thread::spawn(move || drop(resource));
    linger();
    assert!(!dropper.is_finished());
    parked.release();
    dropper.join().unwrap();
}

#[test]
fn freeing_waits() {
    on_gpu(1).run(|_| assert_drop_waits_for_a_parked_stream(primary(0).alloc(4 * MIB).unwrap()));
}

#[test]
fn unregistering_waits() {
    on_gpu(1)
        .run(|_| assert_drop_waits_for_a_parked_stream(pin(primary(0), pages(MIB), MIB).unwrap()));
}

#[test]
fn freeing_host_memory_and_loading_a_module_wait() {
    on_gpu(1).run(|_| {
        user::enter(0);
        let host = user::alloc_host(MIB);
        // SAFETY: nothing else has the address.
        let free: fn(u64) = |host| unsafe { user::free_host(host) };
        for call in [free, |_| _ = user::Kernel::load()] {
            let parked = Parked::new();
            let caller = spawn(move || call(host));
            linger();
            assert!(!caller.is_finished());
            parked.finish();
            caller.join().unwrap();
        }
    });
}

#[test]
fn closing_a_mapping_waits() {
    on_gpu(2).run(|rank| {
        let (gpu, own) = (primary(0), primary(0).alloc(4 * MIB).unwrap());
        if rank.index() == 0 {
            publish_handle(rank, "handle", gpu.export(own.address()).unwrap());
        } else {
            assert_drop_waits_for_a_parked_stream(
                gpu.import(&fetch_handle(rank, 0, "handle")).unwrap(),
            );
        }
        rank.barrier();
    });
}

#[test]
fn a_waiting_free_holds_up_other_threads_copies() {
    on_gpu(1).run(|_| {
        let gpu = primary(0);
        let [doomed, to, from] = [(); 3].map(|()| gpu.alloc(4 * MIB).unwrap());
        let (stream, copies, stop) =
            (gpu.stream().unwrap(), AtomicUsize::new(0), AtomicBool::new(false));
        let parked = Parked::new();
        thread::scope(|scope| {
            scope.spawn(|| {
                while !stop.load(Ordering::SeqCst) {
                    enqueue(&stream, to.address(), from.address(), 4096).unwrap();
                    stream.synchronize().unwrap();
                    copies.fetch_add(1, Ordering::SeqCst);
                }
            });
            let count = || copies.load(Ordering::SeqCst);
            wait_until("copies beside the parked stream", || count() > 10);

            scope.spawn(|| drop(doomed));
            let mut stalled_at = 0;
            wait_until("the copies to stall", || {
                stalled_at = count();
                linger();
                count() == stalled_at
            });
            parked.release();
            wait_until("the copies to go on", || count() > stalled_at);
            stop.store(true, Ordering::SeqCst);
        });
    });
}

#[test]
fn a_wedged_process_goes_on_working_and_leaks() {
    on_gpu(1).run(|_| {
        let (gpu, host) = (primary(0), pages(MIB));
        let parked = Parked::new();
        assert!(!gpu.is_wedged());
        gpu.wedge();
        let (memory, pinned) = (filled(gpu, 1, MIB), pin(gpu, host, MIB).unwrap());
        pattern::check(1, &contents(&memory));
        let address = memory.address();
        drop((memory, pinned, gpu.stream().unwrap(), gpu.event().unwrap()));
        assert_eq!(allocation(address).len, MIB);
        assert_eq!(classify(host as u64), Pointer::Host);
        assert_eq!(raw::cuStreamQuery(parked.stream), 600);
        parked.finish();
    });
}
