//! A sender that SIGSTOP freezes once it has offered GPU memory, and that wakes to find the
//! requests of a receive that has since been given up.

use std::time::Duration;

use byway::{ErrorKind, Path};

use crate::support::tensor::Place::{Gpu, Pool};
use crate::support::tensor::Tensor;
use crate::support::*;

fn stop_each_sender(paths: &str, path: Path) {
    gpu_job(2).env("BYWAY_PATHS", paths).run(|rank| {
        let (world, peer) = (join(), 1 - rank.index());
        // On one GPU the lower rank copies both ways, and pool memory goes through a bounce buffer.
        for (seed, sender, place) in [(0, 0, Gpu(0)), (1, 1, Gpu(0)), (2, 0, Pool(0))] {
            let [first, second] = [(); 2].map(|()| Tensor::blank(place, LARGE));
            assert_eq!(exchange(&world, peer, place, LARGE), [path; 2]);
            if rank.index() == sender {
                first.fill(seed);
                world.send(&first.raw(), peer, 1).unwrap();
                rank.barrier();
                continue;
            }
            world.probe(peer, 1).unwrap();
            rank.stop(peer);
            let result = world.recv_timeout(&mut first.raw(), peer, 1, Duration::from_millis(20));
            assert_blames(result, ErrorKind::Timeout, peer);
            rank.resume(peer);
            assert_eq!(world.recv(&mut second.raw(), peer, 1).unwrap().path, Some(path));
            rank.barrier();
            second.check(seed);
            first.assert_blank();
        }
    });
}

#[test]
fn a_resumed_sender_ignores_a_revoked_invitation() {
    stop_each_sender("", Path::CudaIpc);
}

#[test]
fn a_resumed_sender_stages_nothing_into_a_buffer_that_was_given_up() {
    stop_each_sender("shm", Path::Staged);
    stop_each_sender("tcp", Path::Staged);
}
