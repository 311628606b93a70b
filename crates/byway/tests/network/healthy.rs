//! Hosts with nothing wrong.

use byway::Path;
use byway_harness::hosts::{Family, Hosts, Network};
use byway_harness::{Job, pattern};

use crate::conformance::Setup;
use crate::job;
use crate::support::tensor::Place::Host;
use crate::support::*;

#[test]
fn two_links_conform() {
    let setup = Setup { paths: "", places: [Host; 2], path: Path::Tcp, wire: Path::Tcp };
    let outcome = job(2, Hosts::new(2, 2)).run(|rank| setup.run_cases(&join(), rank));
    assert_no_warning(&outcome);
}

#[test]
fn only_ranks_on_different_hosts_use_the_network() {
    let hosts = Hosts::new(2, 1).families(&[Family::V4, Family::V6]);
    let outcome = job(4, hosts).run(|rank| {
        let (world, own, network) = (join(), rank.index(), Network::of(rank));
        assert_eq!(exchange(&world, own ^ 2, Host, LARGE), [Path::Cma; 2]);
        assert!(network.bytes_sent(own % 2, 0) < MIB as u64);
        rank.barrier();
        assert_eq!(exchange(&world, own ^ 1, Host, LARGE), [Path::Tcp; 2]);
        assert!(network.bytes_sent(own % 2, 0) > LARGE as u64);
        assert!(world.routes().iter().all(|route| !route.degraded));
    });
    assert_no_warning(&outcome);
}

#[test]
fn twelve_ranks_on_four_hosts_talk_all_to_all() {
    talk_all_to_all::<12>(Job::new(12));
}

#[test]
fn sixty_four_ranks_do() {
    if byway_harness::only_in_full() {
        talk_all_to_all::<64>(Job::new(64).alone());
    }
}

fn talk_all_to_all<const SIZE: usize>(job: Job) {
    let outcome = job.on(Hosts::new(4, 2)).run(|rank| {
        let (world, own) = (join(), rank.index());
        for (tag, len) in (0..).zip([8, 200 * KIB + 1, 3000]) {
            let seed = |from: usize, to: usize| tag << 16 | (from << 8 | to) as u64;
            let start = |to| world.isend(pattern::bytes(seed(own, to), len), to, tag);
            let sends: Vec<_> = (0..SIZE).map(start).collect();
            let (mut heard, mut into) = ([false; SIZE], vec![0u8; len]);
            for _ in 0..SIZE {
                let status = world.recv(&mut into, None, tag).unwrap();
                pattern::check(seed(status.peer, own), &into);
                assert_eq!(status.path == Some(Path::Tcp), status.peer % 4 != own % 4);
                heard[status.peer] = true;
            }
            assert_eq!(heard, [true; SIZE]);
            sends.into_iter().for_each(|mut send| _ = send.wait().unwrap());
        }
        assert_eq!(world.routes().len(), SIZE - 1);
        assert!(world.counters().iter().all(|counters| counters.failovers == 0));
    });
    // So many ranks on a few cores may be slow to answer, and that is truly said.
    let warnings = outcome.warnings();
    assert!(warnings.iter().all(|line| line.contains("starved of CPU")), "{warnings:#?}");
}
