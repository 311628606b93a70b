//! A connection that failed, and what that says about the peer.

use byway_causes::Cause;
use byway_proto::route::{Fault, Verdict};
use byway_sys::os::Error;
use rustix::io::Errno;

use crate::paths::os_fault;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Sense {
    /// Nobody listens there, or somebody else: the peer is dead, or a firewall rejects the dial.
    Refused,
    /// Nothing gets through.
    Unreachable,
    /// It was hung up on or crowded out, and another try may well work.
    Interrupted,
    /// One of the two processes has no descriptor to spare.
    Starved,
}

impl Sense {
    /// Whether it says nothing of the peer or of the way there.
    pub(super) fn may_pass(self) -> bool {
        matches!(self, Self::Interrupted | Self::Starved)
    }
}

#[derive(Clone)]
pub(super) struct Miss {
    pub sense: Sense,
    pub fault: Fault,
}

impl Miss {
    pub(super) fn new(sense: Sense, fault: Fault) -> Self {
        Self { sense, fault }
    }

    pub(super) fn of(target: &str, error: Error) -> Self {
        let sense = match error.errno {
            Errno::CONNREFUSED => Sense::Refused,
            Errno::CONNRESET | Errno::CONNABORTED | Errno::PIPE | Errno::AGAIN => {
                Sense::Interrupted
            }
            Errno::MFILE | Errno::NFILE => return Self::new(Sense::Starved, os_fault(error)),
            _ => Sense::Unreachable,
        };
        let evidence = format!("{} to {target} failed: {}", error.call, error.errno);
        let verdict =
            if error.errno == Errno::TIMEDOUT { Verdict::TimedOut } else { Verdict::Failed };
        Self::new(sense, Fault::new(verdict, evidence))
    }
}

/// One fault for all the attempts on a medium.
pub(super) fn sum_up<'a>(misses: impl Iterator<Item = &'a Miss>) -> Fault {
    const SHOWN: usize = 8;
    let misses: Vec<_> = misses.collect();
    let Some(first) = misses.first() else {
        return Fault::new(
            Verdict::Failed,
            "the peer has no address that can be reached from here",
        );
    };
    let mut evidence: Vec<_> =
        misses.iter().take(SHOWN).map(|miss| &*miss.fault.evidence).collect();
    evidence.dedup();
    let rejected =
        misses.iter().any(|miss| miss.sense == Sense::Refused).then_some(Cause::Firewall);
    let cause = misses.iter().find_map(|miss| miss.fault.cause).or(rejected);
    Fault::new(first.fault.verdict, evidence.join(", ")).because(cause)
}
