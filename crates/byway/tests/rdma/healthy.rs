//! `rdma` with nothing wrong.

use std::process::Command;
use std::time::Duration;

use byway::{ErrorKind, Path, Verdict, World};
use byway_harness::{End, Job, fork, full, wait_until};

use crate::conformance::Setup;
use crate::guest::*;
use crate::support::tensor::{Place::Host, Tensor};
use crate::support::*;
use crate::wrapper::{self, wrapped};

#[test]
fn it_conforms() {
    const SETUP: Setup =
        Setup { paths: "rdma", places: [Host; 2], path: Path::Rdma, wire: Path::Rdma };
    let job = pair().deadline(Duration::from_secs(1500));
    assert_no_warning(&job.run(|rank| SETUP.run_cases(&join(), rank)));
}

#[test]
fn every_collective_is_right() {
    let outcome = apart(Job::new(3), 3).run(|_| {
        let world = join();
        for count in if full() { &[0, 1, 1001, 70_001][..] } else { &[1, 30_001] } {
            [false, true]
                .into_iter()
                .for_each(|uneven| crate::every_shape::check_all(&world, *count, uneven));
        }
        assert!(counted(&world, Path::Rdma)[0] > 0);
        assert_eq!(counted(&world, Path::Tcp), [0; 2]);
    });
    assert_no_warning(&outcome);
}

#[test]
fn the_benchmark_runs_over_it() {
    for operation in ["ping-pong", "all-reduce"] {
        let mut bench = Command::new(byway_harness::program().unwrap());
        let output = bench
            .args(["bench", operation, "--sizes", "8,256K", "--json"])
            .env("BYWAY_PATHS", "rdma")
            .output()
            .unwrap();
        let json = String::from_utf8(output.stdout).unwrap().replace([' ', '\n'], "");
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        assert_eq!(
            [r#""path":"rdma""#, r#""verified":true"#].map(|it| json.matches(it).count()),
            [2; 2],
            "{json}"
        );
    }
}

#[test]
fn a_large_message_takes_no_copy_and_one_round_trip() {
    const LEN: usize = 3 * MIB;
    wrapped(pair()).run(|rank| {
        let (world, tensor) = (join(), Tensor::filled(Host, 1, LEN));
        assert_moves_by(&world, Path::Rdma);
        rank.publish("address", tensor.address());
        wrapper::set("exposed peak", 0);
        let before = ["sent", "written"].map(wrapper::get);
        // A question whether the peer lives may fall into any one transfer.
        let sends = (0..5).map(|_| {
            rank.barrier();
            let before = wrapper::get("frames");
            match rank.index() {
                0 => world.send(&tensor.raw(), 1, 0).unwrap(),
                _ => world.recv(&mut tensor.raw(), 0, 0).unwrap(),
            };
            wrapper::get("frames") - before
        });
        let fewest = sends.min().unwrap();
        assert!(wrapper::get("sent") - before[0] < 16 * KIB);
        if rank.index() == 0 {
            assert_eq!(
                (fewest, wrapper::get("written") - before[1]),
                (1, 5 * LEN),
                "only the offer is sent"
            );
            let ends = [0, 1].map(|other| rank.fetch::<usize>(other, "address"));
            assert_eq!(["written from", "written to"].map(wrapper::get), ends);
        }
        assert_eq!(["exposed", "exposed peak"].map(wrapper::get), [0, rank.index() * LEN]);
    });
}

#[test]
fn no_write_is_longer_than_a_port_allows() {
    wrapped(pair()).run(|_| {
        wrapper::set("max_msg_sz", 100_000);
        assert_moves_by(&join(), Path::Rdma);
    });
}

/// Soft-RoCE does not always survive timeouts this short, so the rail may be lost.
#[test]
fn packets_that_are_sent_twice_change_no_byte() {
    const LEN: usize = 1000 * KIB;
    let duplicates = || {
        ["rxe0", "rxe1"].map(|device| {
            let counter =
                format!("/sys/class/infiniband/{device}/ports/1/hw_counters/duplicate_request");
            std::fs::read_to_string(counter).unwrap()
        })
    };
    let before = duplicates();
    wrapped(pair()).run(|rank| {
        wrapper::set("hasty", 1);
        let (world, peer) = (join(), 1 - rank.index());
        let (out, into) = (Tensor::blank(Host, LEN), Tensor::blank(Host, LEN));
        for seed in 0..if full() { 150 } else { 20 } {
            out.fill(seed);
            for mut request in [world.irecv(into.raw(), peer, 0), world.isend(out.raw(), peer, 0)] {
                request.wait().unwrap();
            }
            into.check(seed);
        }
        assert!(wrapper::get("written") >= LEN);
        assert_eq!(wrapper::get("written with a completion"), 0, "memory may go while it is sent");
        rank.barrier();
    });
    assert_ne!(duplicates(), before, "no packet arrived twice");
}

#[test]
fn an_idle_pair_sleeps_on_its_channels() {
    wrapped(pair()).run(|rank| {
        let world = join();
        assert_moves_by(&world, Path::Rdma);
        wait_until("a second without a poll", || {
            let polls = wrapper::get("ibv_poll_cq");
            std::thread::sleep(Duration::from_secs(1));
            polls == wrapper::get("ibv_poll_cq")
        });
        rank.barrier();
        // Only a signal can tell the receiver, whose own thread stays out of byway.
        let (tensor, signals) = (Tensor::filled(Host, 1, AMPLE), wrapper::get("ibv_get_cq_event"));
        let request = (rank.index() == 1).then(|| world.irecv(tensor.raw(), 0, 0));
        rank.barrier();
        if rank.index() == 0 {
            world.send(&tensor.raw(), 1, 0).unwrap();
        }
        rank.barrier();
        if let Some(mut request) = request {
            assert_eq!(request.wait().unwrap().path, Some(Path::Rdma));
            assert!(wrapper::get("ibv_get_cq_event") > signals);
        }
    });
}

#[test]
fn a_fork_harms_no_transfer() {
    for old_kernel in 0..2 {
        let outcome = wrapped(pair()).run(|rank| {
            wrapper::set("old kernel", old_kernel);
            let (world, peer) = (join(), 1 - rank.index());
            assert_moves_by(&world, Path::Rdma);
            let (out, into) = (Tensor::filled(Host, 7, LARGE), Tensor::blank(Host, LARGE));
            let mut requests = [world.irecv(into.raw(), peer, 0), world.isend(out.raw(), peer, 0)];
            let child = fork(|| {
                let open = byway_harness::usage::descriptors();
                assert!(!open.iter().any(|name| name.contains("infiniband")), "{open:?}");
            });
            requests
                .iter_mut()
                .for_each(|it| assert_eq!(it.wait().unwrap().path, Some(Path::Rdma)));
            child.join();
            into.check(7);
            assert_moves_by(&world, Path::Rdma);
            assert_eq!(wrapper::get("ibv_fork_init"), old_kernel);
        });
        assert_no_warning(&outcome);
    }
}

#[test]
fn a_stopped_sender_never_writes_into_a_buffer_that_was_handed_back() {
    wrapped(pair()).run(|rank| {
        let world = World::builder()
            .timeout(Duration::from_secs(if rank.index() == 0 { 120 } else { 8 }))
            .build()
            .unwrap();
        assert_moves_by(&world, Path::Rdma);
        if rank.index() == 0 {
            let tensor = Tensor::filled(Host, 3, AMPLE);
            let mut request = world.isend(tensor.raw(), 1, 0);
            rank.fetch::<String>(1, "resumed");
            request.wait().unwrap();
            return;
        }
        world.probe(0, 0).unwrap();
        rank.stop(0);
        let [first, second] = [(); 2].map(|()| Tensor::blank(Host, AMPLE));
        assert_blames(world.recv(&mut first.raw(), 0, 0), ErrorKind::Timeout, 0);
        assert_eq!(wrapper::get("exposed"), 0);
        rank.resume(0);
        rank.publish("resumed", "");
        world.recv(&mut second.raw(), 0, 0).unwrap();
        second.check(3);
        first.assert_blank();
    });
}

#[test]
fn a_killed_peer_is_an_error_that_names_it() {
    pair().expect_end(1, End::Killed).run(|rank| {
        let (world, tensor) = (join(), Tensor::blank(Host, 64 * MIB));
        assert_moves_by(&world, Path::Rdma);
        if rank.index() == 0 {
            return assert_blames(world.recv(&mut tensor.raw(), 1, 0), ErrorKind::PeerGone, 1);
        }
        let (goal, _request) = (bytes_sent(1) + MIB, world.isend(tensor.raw(), 0, 0));
        wait_until("the transfer to be under way", || bytes_sent(1) > goal);
        rank.kill(1);
    });
}

#[test]
fn ranks_that_share_memory_open_no_device() {
    let outcome = wrapped(Job::new(2)).run(|_| {
        let world = join();
        exchange(&world, 1 - world.rank(), Host, AMPLE);
        assert_eq!(refusal(&host_route(&world), Path::Rdma).verdict, Verdict::Absent);
        assert_eq!(wrapper::get("ibv_get_device_list"), 0);
    });
    assert_no_warning(&outcome);
}
