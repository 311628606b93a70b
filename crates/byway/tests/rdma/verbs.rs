//! Each call of libibverbs fails in turn.

use std::time::Duration;

use byway::{Path, World};
use byway_harness::{Rank, full, usage, wait_until};
use libc::{EINVAL, EIO, EOPNOTSUPP};

use crate::guest::*;
use crate::support::tensor::Place::Host;
use crate::support::*;
use crate::wrapper::{self, wrapped};

/// The calls that `rdma` cannot do without,
const NEEDED: [&str; 16] = [
    "ibv_get_device_list",
    "ibv_open_device",
    "ibv_query_device",
    "ibv_alloc_pd",
    "ibv_query_port",
    "ibv_query_gid",
    "ibv_create_comp_channel",
    "ibv_create_cq",
    "ibv_create_qp",
    "ibv_modify_qp",
    "ibv_reg_mr",
    "ibv_post_recv",
    "ibv_post_send",
    "ibv_poll_cq",
    "ibv_req_notify_cq",
    "ibv_get_cq_event",
];
/// and those whose failure costs nothing.
const HARMLESS: [&str; 6] = [
    "ibv_dereg_mr",
    "ibv_destroy_qp",
    "ibv_destroy_cq",
    "ibv_destroy_comp_channel",
    "ibv_dealloc_pd",
    "ibv_close_device",
];

/// Runs `body` in a world of its own, which must leave nothing behind.
#[track_caller]
fn in_a_world(rank: &Rank, body: impl FnOnce(&World)) {
    let before = usage::descriptors().len();
    let world = join();
    body(&world);
    rank.barrier();
    drop(world);
    assert_eq!(
        (wrapper::get("live"), usage::descriptors().len()),
        (0, before),
        "{:?}",
        usage::descriptors()
    );
}

/// Moves checked messages, with pauses in which the ranks sleep, until `rdma` is lost.
fn lose_rdma(world: &World) {
    wait_until("rdma to be lost", || {
        exchange(world, 1 - world.rank(), Host, 100 * KIB);
        std::thread::sleep(Duration::from_millis(20));
        let mut lost = [u8::from(host_route(world).paths == [Path::Tcp])];
        world.all_reduce(&mut lost, byway::Reduction::Min).unwrap();
        lost == [1]
    });
    assert_eq!(exchange(world, 1 - world.rank(), Host, 300 * KIB), [Path::Tcp; 2]);
}

#[test]
fn a_failing_call_costs_only_rdma_and_leaks_nothing() {
    wrapped(pair()).deadline(Duration::from_secs(900)).run(|rank| {
        for (nth, call) in NEEDED.into_iter().enumerate() {
            // A pair makes one of most things for its rail, and then one for its eager link.
            let again = match call {
                "ibv_create_comp_channel" | "ibv_create_cq" | "ibv_create_qp" => &[1][..],
                "ibv_modify_qp" => &[1, 2, 3, 4, 5],
                "ibv_reg_mr" | "ibv_post_send" => &[1, 2, 3, 4, 5, 9],
                "ibv_post_recv" => &[1, 2, 3, 40, 90],
                _ => &[],
            };
            for &after in [0].iter().chain(again.iter().filter(|_| full())) {
                eprintln!("{call} fails after {after}");
                wrapper::fail(call, after, if rank.index() == (nth + after) % 2 { EIO } else { 0 });
                in_a_world(rank, |world| {
                    if call == "ibv_reg_mr" && after > 4 {
                        // It is now a matter of each buffer.
                        return (0..4)
                            .for_each(|_| _ = exchange(world, 1 - rank.index(), Host, AMPLE));
                    }
                    lose_rdma(world);
                    assert_degraded(&host_route(world), Path::Rdma, None, call);
                });
            }
            wrapper::fail(call, 0, 0);
        }
        HARMLESS.iter().for_each(|call| wrapper::fail(call, 0, EIO));
        in_a_world(rank, |world| assert_moves_by(world, Path::Rdma));
    });
}

#[test]
fn a_library_that_cannot_prepare_for_forks_is_not_used() {
    wrapped(pair()).run(|rank| {
        wrapper::set("old kernel", 1);
        wrapper::fail("ibv_fork_init", 0, EINVAL);
        in_a_world(rank, |world| {
            assert_moves_by(world, Path::Tcp);
            assert_degraded(&host_route(world), Path::Rdma, None, "ibv_fork_init");
        });
    });
}

#[test]
fn a_device_whose_events_cannot_be_read_counts_as_removed() {
    let _mend = Cut::Down.mended_afterwards(1);
    wrapped(pair()).run(|rank| {
        in_a_world(rank, |world| {
            assert_moves_by(world, Path::Rdma);
            rank.barrier();
            wrapper::fail("ibv_get_async_event", 0, EIO);
            rank.barrier();

            if rank.index() == 0 {
                Cut::Down.strike(1);
            }
            // A request that failed first would give evidence of its own.
            wait_until("the port's event", || !host_route(world).paths.contains(&Path::Rdma));

            rank.barrier();
            lose_rdma(world);
            assert_degraded(
                &host_route(world),
                Path::Rdma,
                Some("rdma-port-down"),
                "failed or was removed",
            );
        });
    });
}

/// As on Omni-Path.
#[test]
fn a_device_without_shared_receive_queues_loses_nothing() {
    let outcome = wrapped(pair()).run(|rank| {
        wrapper::fail("ibv_create_srq", 0, EINVAL);
        in_a_world(rank, |world| assert_moves_by(world, Path::Rdma));
    });
    assert_no_warning(&outcome);
}

/// As on EFA.
#[test]
fn a_device_without_reliable_connections_loses_only_rdma() {
    let outcome = wrapped(pair()).run(|rank| {
        wrapper::fail("ibv_create_qp", 0, EOPNOTSUPP);
        in_a_world(rank, |world| {
            assert_moves_by(world, Path::Tcp);
            assert_degraded(
                &host_route(world),
                Path::Rdma,
                Some("verbs-feature-missing"),
                "ibv_create_qp",
            );
        });
    });
    assert_one_warning(&outcome, "verbs-feature-missing");
}
