//! A transfer that is given up while the driver holds one of its copies back.
//!
//! Both ranks use one GPU, so by `cuda-ipc` rank 0 copies in both directions. Freeing waits for a
//! held copy, so none is held before the proof's buffers are gone.

use std::time::Duration;

use byway::{ErrorKind, Memory, Path, RawBuffer, Request};
use byway_harness::standin::{counters, hold_copy, release_copy};
use byway_harness::wait_until;

use crate::support::tensor::Place::{self, Gpu, Host, Pool};
use crate::support::tensor::Tensor;
use crate::support::*;

const TAG: u64 = 1;
const SEED: u64 = 5;

fn wait_until_held() {
    wait_until("a copy to be held", || counters().stuck_copies == 1);
}

#[track_caller]
fn give_up(mut request: Request<'_, RawBuffer>, kind: ErrorKind, peer: usize) {
    assert_blames(request.wait_timeout(Duration::ZERO), kind, peer);
}

/// Rank 0's copy into its buffer is held for good. Its next receive gets the message by `next`.
fn receivers_copy_never_ends(paths: &str, source: Place, len: usize, next: Path) {
    standin_job(2, "").env("BYWAY_PATHS", paths).run(|rank| {
        let world = join_and_prove(rank);
        if rank.index() == 1 {
            let data = Tensor::filled(source, SEED, len);
            assert_eq!(world.send(&data.raw(), 0, TAG).unwrap().path, Some(next));
            return rank.barrier();
        }
        let [lost, second, spare] = [(); 3].map(|()| Tensor::blank(Gpu(0), len));
        hold_copy(0);
        let receive = world.irecv(lost.raw(), 1, TAG);
        wait_until_held();
        give_up(receive, ErrorKind::BufferLost, 1);

        assert_eq!(world.recv(&mut second.raw(), 1, TAG).unwrap().path, Some(next));
        second.check(SEED);
        rank.barrier();
        // Neither may wait for the held copy.
        drop((spare, world));
    });
}

#[test]
fn a_stuck_pull_loses_its_buffer_and_the_message_is_staged() {
    receivers_copy_never_ends("", Gpu(0), LARGE, Path::Staged);
}

#[test]
fn a_stuck_copy_from_a_bounce_buffer_loses_only_its_buffer() {
    receivers_copy_never_ends("", Pool(0), LARGE, Path::CudaIpc);
}

#[test]
fn a_stuck_copy_from_a_staging_ring_loses_only_its_buffer() {
    receivers_copy_never_ends("shm", Gpu(0), LARGE, Path::Staged);
}

#[test]
fn a_stuck_copy_of_a_small_host_message_loses_only_its_buffer() {
    receivers_copy_never_ends("", Host, 100, Path::Shm);
}

#[test]
fn a_stuck_push_loses_both_buffers_and_later_messages_are_staged() {
    standin_job(2, "").run(|rank| {
        let (world, peer) = (join_and_prove(rank), 1 - rank.index());
        let [lost, out, into] = [(); 3].map(|()| Tensor::blank(Gpu(0), LARGE));
        if rank.index() == 0 {
            hold_copy(0);
            let send = world.isend(lost.raw(), peer, TAG);
            wait_until_held();
            give_up(send, ErrorKind::BufferLost, peer);
        } else {
            assert_blames(world.recv(&mut lost.raw(), peer, TAG), ErrorKind::BufferLost, peer);
        }
        rank.barrier();
        assert_eq!(exchange_between(&world, peer, &out, &into), [Path::Staged; 2]);
        assert_degraded(&route(&world, peer, Memory::Gpu), Path::CudaIpc, None, "never");
        rank.barrier();
    });
}

#[test]
fn a_stuck_copy_into_a_bounce_buffer_cannot_spoil_a_later_message() {
    standin_job(2, "").run(|rank| {
        let (world, peer) = (join_and_prove(rank), 1 - rank.index());
        let [lost, tensor] = [(); 2].map(|()| Tensor::blank(Pool(0), LARGE));
        if rank.index() == 1 {
            assert_eq!(world.recv(&mut tensor.raw(), peer, TAG).unwrap().path, Some(Path::CudaIpc));
            tensor.check(SEED);
            return rank.barrier();
        }
        tensor.fill(SEED);
        hold_copy(0);
        let send = world.isend(lost.raw(), peer, TAG);
        wait_until_held();
        give_up(send, ErrorKind::BufferLost, peer);
        let before = counters().live_allocations;
        world.send(&tensor.raw(), peer, TAG).unwrap();
        assert_eq!(counters().live_allocations, before + 1, "it needs a new bounce buffer");
        rank.barrier();
    });
}

/// The held copy could overwrite any later chunk, so the ring is lost with the buffer.
#[test]
fn a_stuck_copy_into_a_staging_ring_costs_that_path() {
    standin_job(2, "").env("BYWAY_PATHS", "shm").run(|rank| {
        let (world, peer) = (join_and_prove(rank), 1 - rank.index());
        let [lost, tensor] = [(); 2].map(|()| Tensor::blank(Gpu(0), LARGE));
        let result = if rank.index() == 0 {
            hold_copy(0);
            let send = world.isend(lost.raw(), peer, TAG);
            wait_until_held();
            give_up(send, ErrorKind::BufferLost, peer);
            world.send(&tensor.raw(), peer, TAG)
        } else {
            world.recv(&mut tensor.raw(), peer, TAG)
        };
        assert_mentions(&assert_fails(result, ErrorKind::NoPath), "never finished");
        tensor.assert_blank();
        exchange(&world, peer, Host, LARGE);
    });
}

#[test]
fn a_stuck_copy_to_oneself_loses_only_its_buffer() {
    standin_job(1, "").run(|_| {
        let (world, data) = (join(), Tensor::filled(Gpu(0), SEED, MIB));
        let [lost, second] = [(); 2].map(|()| Tensor::blank(Gpu(0), MIB));
        hold_copy(0);
        let mut send = world.isend(data.raw(), 0, TAG);
        let receive = world.irecv(lost.raw(), 0, TAG);
        wait_until_held();
        give_up(receive, ErrorKind::BufferLost, 0);
        world.recv(&mut second.raw(), 0, TAG).unwrap();
        send.wait().unwrap();
        second.check(SEED);
    });
}

/// Rank 0 is stopped with a copy in flight, after `copies` that ran. Rank 1 gives its receive up,
/// which ends as `verdict`, and then resumes rank 0 and receives again.
fn stop_the_sender_mid_copy(paths: &str, place: Place, copies: u64, verdict: ErrorKind) {
    let outcome = standin_job(2, "").env("BYWAY_PATHS", paths).run(|rank| {
        let world = join_and_prove(rank);
        let [first, second] = [(); 2].map(|()| Tensor::blank(place, LARGE));
        if rank.index() == 0 {
            first.fill(SEED);
            hold_copy(copies);
            let mut send = world.isend(first.raw(), 1, TAG);
            wait_until_held();
            rank.stop_self();
            release_copy();
            send.wait().unwrap();
            return rank.barrier();
        }
        let receive = world.irecv(first.raw(), 0, TAG);
        wait_until("the sender to stop", || rank.is_stopped(0));
        give_up(receive, verdict, 0);
        first.clear();
        rank.resume(0);
        world.recv(&mut second.raw(), 0, TAG).unwrap();
        rank.barrier();
        second.check(SEED);
        match verdict {
            ErrorKind::BufferLost => first.check(SEED),
            _ => first.assert_blank(),
        }
    });
    assert_no_warning(&outcome);
}

#[test]
fn a_sender_resumed_mid_copy_never_touches_a_buffer_that_was_handed_back() {
    for (paths, place, copies) in [("", Pool(0), 0), ("shm", Gpu(0), 2), ("tcp", Gpu(0), 2)] {
        stop_the_sender_mid_copy(paths, place, copies, ErrorKind::Timeout);
    }
}

/// A copy that the GPU has been given cannot be recalled, and does land.
#[test]
fn a_buffer_that_a_stopped_sender_may_yet_write_is_not_handed_back() {
    stop_the_sender_mid_copy("", Gpu(0), 0, ErrorKind::BufferLost);
}
