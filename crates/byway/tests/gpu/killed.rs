//! A peer that is killed while GPU memory moves both ways.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;

use byway::{ErrorKind, World};
use byway_harness::{End, wait_until};

use crate::support::tensor::Place::{self, Gpu, Pool};
use crate::support::tensor::Tensor;
use crate::support::*;

const LEN: usize = 16 * MIB;

/// Swaps buffers with the peer until that fails, counting the rounds.
fn swap_until_it_fails(
    world: &World,
    [out, into]: &[Tensor; 2],
    rounds: &AtomicUsize,
) -> byway::Result<()> {
    let peer = 1 - world.rank();
    loop {
        let mut send = world.isend(out.raw(), peer, 1);
        world.recv(&mut into.raw(), peer, 1)?;
        send.wait()?;
        rounds.fetch_add(1, Relaxed);
    }
}

fn kill_one(paths: &str, place: Place, victim: usize) {
    let job = gpu_job(2).env("BYWAY_PATHS", paths).expect_end(victim, End::Killed);
    let outcome = job.run(|rank| {
        let (world, own, rounds) = (join(), rank.index(), AtomicUsize::new(0));
        let tensors = [Tensor::filled(place, own as u64, LEN), Tensor::blank(place, LEN)];
        let result = thread::scope(|scope| {
            if own == victim {
                scope.spawn(|| {
                    wait_until("traffic to flow", || rounds.load(Relaxed) >= 3);
                    rank.kill(victim);
                });
            }
            swap_until_it_fails(&world, &tensors, &rounds)
        });
        assert_blames(result, ErrorKind::PeerGone, victim);

        // The survivor's buffers are its own again, and its GPU still works.
        let [out, into] = &tensors;
        into.check(victim as u64);
        into.clear();
        rank.wait_for_end(victim);
        into.assert_blank();
        let mut send = world.isend(out.raw(), own, 1);
        world.recv(&mut into.raw(), own, 1).unwrap();
        send.wait().unwrap();
        into.check(own as u64);
    });
    assert_no_warning(&outcome);
}

#[test]
fn a_killed_peer_is_named_and_the_gpu_stays_usable() {
    // On one GPU the lower rank copies both ways, so the two deaths differ.
    for (paths, place, victim) in
        [("", Gpu(0), 0), ("", Gpu(0), 1), ("", Pool(0), 0), ("shm", Gpu(0), 1)]
    {
        kill_one(paths, place, victim);
    }
}
