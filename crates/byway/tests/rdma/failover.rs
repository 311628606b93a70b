//! RDMA links that fail under traffic, and come back.

use byway::{Path, Reduction, Verdict, World};
use byway_harness::{Job, Rank, wait_until};

use crate::guest::*;
use crate::support::tensor::{Place::Host, Tensor};
use crate::support::traffic::Traffic;
use crate::support::*;
use crate::wrapper::{self, wrapped};

/// Has rank 0 cut the link once `work` is well under way. The guest can take longer over that than over
/// the work, which so goes on until it says that it has met the cut.
fn under_a_cut(rank: &Rank, cut: Cut, mut work: impl FnMut() -> bool) {
    rank.barrier();
    let goal = bytes_sent(0) + MIB;
    std::thread::scope(|scope| {
        if rank.index() == 0 {
            scope.spawn(|| {
                wait_until("the link to carry it", || bytes_sent(0) > goal);
                cut.strike(1);
            });
        }
        while !work() {}
    });
}

/// Keeps small messages going until `rdma` is back on every route.
pub fn await_return(world: &World) {
    wait_until("rdma to be back", || {
        let mut whole = [u8::from(world.routes().iter().all(|route| !route.degraded))];
        world.all_reduce(&mut whole, Reduction::Min).unwrap();
        whole == [1]
    });
}

fn cut_a_transfer(cut: Cut, cause: &str) {
    let _mend = cut.mended_afterwards(1);
    let outcome = pair().run(|rank| {
        let (world, peer) = (join(), 1 - rank.index());
        assert_moves_by(&world, Path::Rdma);
        let out = Tensor::filled(Host, 5, 48 * MIB);
        under_a_cut(rank, cut, || {
            let into = Tensor::blank(Host, 48 * MIB);
            let mut send = world.isend(out.raw(), peer, 1);
            let mut small: Vec<_> =
                (0..100_u8).map(|number| world.isend(vec![number], peer, 2)).collect();
            let received = world.recv(&mut into.raw(), peer, 1).unwrap();
            small.iter_mut().for_each(|it| assert_eq!(it.wait().unwrap().len, 1));
            let paths = [send.wait().unwrap().path, received.path];
            into.check(5);
            for number in 0..100 {
                let mut byte = [0_u8];
                world.recv(&mut byte, peer, 2).unwrap();
                assert_eq!(byte, [number]);
            }
            paths == [Some(Path::Tcp); 2]
        });
        assert_moves_by(&world, Path::Tcp);
        assert_degraded(&host_route(&world), Path::Rdma, Some(cause), "rxe");
        assert_eq!(refusal(&host_route(&world), Path::Rdma).verdict, Verdict::Died);
        rank.barrier();
        assert!(world.try_probe(None, None).unwrap().is_none(), "a message came twice");
        if rank.index() == 0 {
            cut.mend(1);
        }
        rank.barrier();
        await_return(&world);
        assert_moves_by(&world, Path::Rdma);
        assert_eq!(counted(&world, Path::Rdma)[1], 1);
    });
    assert_one_warning(&outcome, "by `tcp`, not `rdma`");
}

#[test]
fn a_link_goes_down_in_a_transfer() {
    cut_a_transfer(Cut::Down, "rdma-port-down");
}

#[test]
fn a_link_drops_every_packet_in_a_transfer() {
    cut_a_transfer(Cut::Drop, "rdma-path-unreachable");
}

fn cut_an_all_reduce(cut: Cut) {
    let _mend = cut.mended_afterwards(1);
    apart(Job::new(3), 3).run(|rank| {
        let world = join();
        let sum = |count: u32| {
            let mut words: Vec<u32> = (0..count).map(|at| at * (1 + rank.index() as u32)).collect();
            world.all_reduce(&mut words, Reduction::Sum).unwrap();
            assert!(words.into_iter().eq((0..count).map(|at| at * 6)));
        };
        sum(300_000);
        under_a_cut(rank, cut, || {
            sum(8 << 20);
            let mut over_tcp = [counted(&world, Path::Tcp)[0]];
            world.all_reduce(&mut over_tcp, Reduction::Sum).unwrap();
            over_tcp[0] > MIB as u64
        });
        assert!(total(rank, "failovers", counted(&world, Path::Rdma)[1] as usize) >= 2);
        if rank.index() == 0 {
            cut.mend(1);
        }
        rank.barrier();
        wait_until("an all-reduce without tcp", || {
            let before = counted(&world, Path::Tcp)[0];
            sum(300_000);
            let mut over_tcp = [counted(&world, Path::Tcp)[0] - before];
            world.all_reduce(&mut over_tcp, Reduction::Sum).unwrap();
            over_tcp == [0]
        });
    });
}

#[test]
fn a_link_goes_down_in_an_all_reduce() {
    cut_an_all_reduce(Cut::Down);
}

#[test]
fn a_link_drops_every_packet_in_an_all_reduce() {
    cut_an_all_reduce(Cut::Drop);
}

#[test]
fn two_links_share_the_load_and_stand_in_for_each_other() {
    let _mend = [Cut::Down.mended_afterwards(1), Cut::Drop.mended_afterwards(3)];
    let job =
        pair().rank_env(0, "NCCL_IB_HCA", "rxe0,rxe2").rank_env(1, "NCCL_IB_HCA", "^rxe0,rxe2");
    let outcome = job.run(|rank| {
        let (world, peer) = (join(), 1 - rank.index());
        assert_moves_by(&world, Path::Rdma);
        let before = [0, 2].map(bytes_sent);
        rank.barrier();
        exchange(&world, peer, Host, 2 * MIB);
        assert!(bytes_sent(0) > before[0] + MIB / 2 && bytes_sent(2) > before[1] + MIB / 2);
        let ports = || {
            let mut ports: Vec<_> =
                host_route(&world).nics.into_iter().map(|[_, peer]| peer).collect();
            ports.sort();
            ports
        };
        Traffic::new(&world, peer, Host).run(rank, |traffic| {
            for (cut, end, other) in [(Cut::Down, 1, "rxe3:1"), (Cut::Drop, 3, "rxe1:1")]
                .into_iter()
                .filter(|_| rank.index() == 0)
            {
                cut.strike(end);
                wait_until("the rail to be given up", || ports() == [other]);
                traffic.flow();
                cut.mend(end);
                wait_until("the rail to be back", || ports() == ["rxe1:1", "rxe3:1"]);
                assert!(!host_route(&world).degraded);
            }
        });
        // Small messages take `tcp` until the rail is back. They are an 80th of the traffic's bytes.
        let ([by_tcp, _], [by_rdma, failovers]) =
            (counted(&world, Path::Tcp), counted(&world, Path::Rdma));
        assert!(by_tcp < by_rdma / 75, "a large message took tcp: {by_tcp} bytes to {by_rdma}");
        assert_eq!(failovers, 2);
    });
    assert_one_warning(&outcome, "lost one of its `rdma` connections");
}

#[test]
fn slow_ports_stand_in_only_until_the_fast_ones_are_up() {
    let _mend = Cut::Down.mended_afterwards(1);
    let job = wrapped(pair()).rank_env(0, "NCCL_IB_HCA", "rxe0,rxe2").rank_env(
        1,
        "NCCL_IB_HCA",
        "rxe1,rxe3",
    );
    let outcome = job.run(|rank| {
        wrapper::set("slow", 1);
        if rank.index() == 0 {
            Cut::Down.strike(1);
        }
        rank.barrier();
        let world = join();
        let uses = |device: usize| {
            exchange(&world, 1 - rank.index(), Host, 100 * KIB);
            let ports = host_route(&world).nics.into_iter().map(|[own, _]| own);
            let mut only = [u8::from(ports.eq([format!("rxe{}:1", device + rank.index())]))];
            let status = exchange(&world, 1 - rank.index(), Host, 8);
            only[0] &= u8::from(status == [Path::Rdma; 2]);
            world.all_reduce(&mut only, Reduction::Min).unwrap();
            only == [1]
        };
        assert!(uses(2));
        if rank.index() == 0 {
            Cut::Down.mend(1);
        }
        wait_until("the fast ports to take over", || uses(0));
        assert_eq!(counted(&world, Path::Rdma)[1], 0);
    });
    assert_no_warning(&outcome);
}

#[test]
fn a_nic_that_answers_and_completes_nothing_is_given_up() {
    wrapped(pair()).run(|rank| {
        let world = join();
        assert_moves_by(&world, Path::Rdma);
        rank.barrier();
        wrapper::set("deaf", rank.index());
        rank.barrier();
        assert_eq!(exchange(&world, 1 - rank.index(), Host, AMPLE), [Path::Tcp; 2]);
        assert_degraded(
            &host_route(&world),
            Path::Rdma,
            None,
            "completed no request in 30 s on rank 1",
        );
    });
}
