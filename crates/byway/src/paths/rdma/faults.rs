//! What the failures of verbs say.

use byway_causes::Cause;
use byway_proto::nic::Endpoint;
use byway_proto::route::{Fault, Verdict};
use byway_sys::os;
use byway_sys::verbs::Completion;
use rustix::io::Errno;

use super::Tie;
use super::allowance::locked_memory_limit;
use crate::paths::os_fault;

/// A failed call on a device.
pub(super) fn of_call(device: &str, error: os::Error) -> Fault {
    let Fault { verdict, cause, mut evidence } = os_fault(error);
    evidence += &format!(" for {device}");
    let cause = cause.or(match error.errno {
        Errno::ACCESS | Errno::PERM | Errno::NOENT if error.call == "ibv_open_device" => {
            Some(Cause::RdmaAccessDenied)
        }
        Errno::NOMEM | Errno::PERM => locked_memory_limit().map(|limit| {
            evidence += &format!(" with locked memory limited to {} KiB", limit >> 10);
            Cause::MemlockLimit
        }),
        Errno::TIMEDOUT | Errno::NETUNREACH | Errno::HOSTUNREACH => {
            Some(Cause::RdmaPathUnreachable)
        }
        Errno::NOTSUP | Errno::NOSYS | Errno::INVAL if error.call.starts_with("ibv_create") => {
            Some(Cause::VerbsFeatureMissing)
        }
        Errno::NOTSUP | Errno::NOSYS => Some(Cause::VerbsFeatureMissing),
        _ => None,
    });
    Fault { verdict, cause, evidence }
}

/// A failed request between two ports.
pub(super) fn of_completion(tie: &Tie, completion: &Completion) -> Fault {
    let [own, peer] = &tie.ends;
    // The completion may come before the port's event.
    let is_down = tie.nic.device.port(own.port).is_ok_and(|port| !port.is_active);
    let cause = completion.is_unanswered().then_some(Cause::RdmaPathUnreachable);
    let evidence = format!("from {} to {}, {completion}", own.name(), peer.name());
    Fault::new(Verdict::Failed, evidence).because(if is_down {
        Some(Cause::RdmaPortDown)
    } else {
        cause
    })
}

/// Two ports that have never reached each other may have been given the wrong addresses.
pub(crate) fn unreachable(ends: &[Endpoint; 2], fault: Fault) -> Fault {
    match ends.iter().find(|end| end.is_forced) {
        Some(Endpoint { index, .. }) if fault.cause == Some(Cause::RdmaPathUnreachable) => {
            Fault::new(fault.verdict, format!("with NCCL_IB_GID_INDEX={index}, {}", fault.evidence))
                .because(Cause::RoceGidIndex)
        }
        _ => fault,
    }
}
