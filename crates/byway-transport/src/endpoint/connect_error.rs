//! A connection that failed, and what that says about the peer.

use byway_causes::Cause;
use byway_proto::route::{Fault, Verdict};
use byway_sys::os::Error;
use rustix::io::Errno;

use crate::fault::os_fault;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ConnectErrorKind {
    /// Nobody listens there, or somebody else: the peer is dead, or a firewall rejects the dial.
    Refused,
    /// Nothing gets through.
    Unreachable,
    /// It was hung up on or crowded out, and another try may well work.
    Interrupted,
    /// One of the two processes has no descriptor to spare.
    Starved,
    /// The peer lives, and will dial once it has this rank's handle.
    Early,
}

impl ConnectErrorKind {
    /// Whether it says nothing against the peer or the way there.
    pub(super) fn is_transient(self) -> bool {
        matches!(self, Self::Interrupted | Self::Starved | Self::Early)
    }
}

#[derive(Clone)]
pub(super) struct ConnectError {
    pub kind: ConnectErrorKind,
    pub fault: Fault,
}

impl ConnectError {
    pub(super) fn new(kind: ConnectErrorKind, fault: Fault) -> Self {
        Self { kind, fault }
    }

    pub(super) fn of(target: &str, error: Error) -> Self {
        let kind = match error.errno {
            Errno::CONNREFUSED => ConnectErrorKind::Refused,
            Errno::CONNRESET | Errno::CONNABORTED | Errno::PIPE | Errno::AGAIN => {
                ConnectErrorKind::Interrupted
            }
            Errno::MFILE | Errno::NFILE => {
                return Self::new(ConnectErrorKind::Starved, os_fault(error));
            }
            _ => ConnectErrorKind::Unreachable,
        };
        let evidence = format!("{} to {target} failed: {}", error.call, error.errno);
        let verdict =
            if error.errno == Errno::TIMEDOUT { Verdict::TimedOut } else { Verdict::Failed };
        Self::new(kind, Fault::new(verdict, evidence))
    }
}

/// One fault for all the attempts on one kind of socket.
pub(super) fn sum_up<'a>(errors: impl Iterator<Item = &'a ConnectError>) -> Fault {
    const SHOWN: usize = 8;
    let errors: Vec<_> = errors.collect();
    let Some(first) = errors.first() else {
        return Fault::new(
            Verdict::Failed,
            "the peer has no address that can be reached from here",
        );
    };
    let mut evidence: Vec<_> =
        errors.iter().take(SHOWN).map(|error| &*error.fault.evidence).collect();
    evidence.dedup();
    let rejected = errors
        .iter()
        .any(|error| error.kind == ConnectErrorKind::Refused)
        .then_some(Cause::Firewall);
    let cause = errors.iter().find_map(|error| error.fault.cause).or(rejected);
    Fault::new(first.fault.verdict, evidence.join(", ")).because(cause)
}
