//! Jobs in the guest, and what can be done to its links and users.

use std::process::Command;

use byway::{Memory, Path, Route, World};
use byway_harness::{Job, Rank};
use rustix::process::{DumpableBehavior, set_dumpable_behavior};

use crate::support::tensor::Place;
use crate::support::*;

/// It is offered and is odd, and takes the guest little time.
pub const AMPLE: usize = MIB + 3;

/// Puts the even ranks on `rxe0` and the odd on `rxe1`, with no memory in common. Their `tcp` goes
/// by loopback, and so outlives the links.
pub fn apart(job: Job, size: usize) -> Job {
    let job = job.env("BYWAY_PATHS", "rdma,gpudirect,staged").env("BYWAY_INTERFACES", "lo");
    (0..size).fold(job.env("BYWAY_TIMEOUT", "120"), |job, rank| {
        job.rank_env(rank, "NCCL_IB_HCA", format!("rxe{}", rank % 2))
    })
}

pub fn pair() -> Job {
    apart(Job::new(2), 2)
}

#[track_caller]
pub fn shell(command: &str) {
    let mut shell = Command::new("sh");
    let status = shell
        .args(["-ec", command])
        .env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin")
        .env_remove("LD_PRELOAD")
        .status();
    assert!(status.unwrap().success(), "{command}");
}

/// Runs a command when the test ends, however it does. Ranks exit without dropping it.
pub struct Afterwards(pub String);

impl Drop for Afterwards {
    fn drop(&mut self) {
        shell(&self.0);
    }
}

/// A way to cut the link of `veth1`, or of `veth3`.
#[derive(Clone, Copy, PartialEq)]
pub enum Cut {
    Down,
    Drop,
}

impl Cut {
    pub fn strike(self, end: usize) {
        shell(&match self {
            Self::Down => format!("ip link set veth{end} down"),
            Self::Drop => format!(
                "for end in {} {end}; do tc qdisc add dev veth$end root netem loss 100%; done",
                end - 1
            ),
        });
    }

    fn cure(self, end: usize) -> String {
        match self {
            Self::Down => format!(
                "ip link set veth{end} up; until rdma link show rxe{}/1 | grep -q ACTIVE; do sleep 0.1; done",
                end - 1
            ),
            Self::Drop => format!(
                "for end in {} {end}; do tc qdisc del dev veth$end root 2>&- || :; done",
                end - 1
            ),
        }
    }

    pub fn mend(self, end: usize) {
        shell(&self.cure(end));
    }

    pub fn mended_afterwards(self, end: usize) -> Afterwards {
        Afterwards(self.cure(end))
    }
}

/// The bytes that have left by an interface.
pub fn bytes_sent(end: usize) -> usize {
    let count = std::fs::read_to_string(format!("/sys/class/net/veth{end}/statistics/tx_bytes"));
    count.unwrap().trim().parse().unwrap()
}

pub fn become_nobody(rank: &Rank) {
    const NOBODY: u32 = 65534;
    std::os::unix::fs::chown(rank.dir(), Some(NOBODY), Some(NOBODY)).unwrap();
    // SAFETY: neither call has preconditions.
    assert_eq!(unsafe { [libc::setgid(NOBODY), libc::setuid(NOBODY)] }, [0; 2]);
    set_dumpable_behavior(DumpableBehavior::Dumpable).unwrap();
}

pub fn host_route(world: &World) -> Route {
    route(world, 1 - world.rank(), Memory::Host)
}

/// Asserts that small and large messages between a pair arrive intact, and by `path`.
#[track_caller]
pub fn assert_moves_by(world: &World, path: Path) {
    for len in [AMPLE, 8] {
        assert_eq!(
            exchange(world, 1 - world.rank(), Place::Host, len),
            [path; 2],
            "{}",
            host_route(world)
        );
    }
}

/// The bytes sent by a path to all peers, and its failovers.
pub fn counted(world: &World, path: Path) -> [u64; 2] {
    let counters = world.counters().into_iter().filter(|it| it.path == path);
    counters
        .fold([0; 2], |[bytes, failovers], it| [bytes + it.bytes_sent, failovers + it.failovers])
}
