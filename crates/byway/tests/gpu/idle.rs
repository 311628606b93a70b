//! What GPU messages leave running.

use byway::Path;
use byway_harness::{usage, wait_for, wait_until};

use crate::support::tensor::{Place::Gpu, Tensor};
use crate::support::*;

/// A caller that only tests its request leaves the copy to that thread.
#[test]
fn the_thread_that_copies_falls_asleep() {
    gpu_job(2).run(|rank| {
        let world = join();
        if rank.index() == 0 {
            let into = Tensor::blank(Gpu(0), LARGE);
            let mut request = world.irecv(into.raw(), 1, 0);
            let status = wait_for("the message", || request.test().unwrap());
            assert_eq!(status.path, Some(Path::CudaIpc));
            into.check(1);
            wait_until("its sleep", || usage::thread_state("byway-copy") == Some('S'));
        } else {
            world.send(&Tensor::filled(Gpu(0), 1, LARGE).raw(), 0, 0).unwrap();
        }
        world.barrier().unwrap();
    });
}
