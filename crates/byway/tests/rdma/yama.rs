//! `cma` between an ordinary user's ranks under Yama, which the guest's kernel has.

use byway::Path;
use byway_harness::{Job, Outcome};

use crate::guest::*;
use crate::support::tensor::Place::Host;
use crate::support::*;

const SCOPE: &str = "/proc/sys/kernel/yama/ptrace_scope";

fn with_scope(scope: u8, path: Path) -> Outcome {
    let _mend = Afterwards(format!("echo 0 >{SCOPE}"));
    Job::new(2).run(|rank| {
        std::fs::write(SCOPE, scope.to_string()).unwrap();
        become_nobody(rank);
        let world = join();
        assert_eq!(
            exchange(&world, 1 - rank.index(), Host, LARGE),
            [path; 2],
            "{}",
            host_route(&world)
        );
        if path != Path::Cma {
            assert_degraded(&host_route(&world), Path::Cma, Some("ptrace-denied"), "process_vm_");
        }
    })
}

#[test]
fn scope_1_allows_cma() {
    assert_no_warning(&with_scope(1, Path::Cma));
}

#[test]
fn scope_2_leaves_shm() {
    assert_one_warning(&with_scope(2, Path::Shm), "ptrace-denied");
}
