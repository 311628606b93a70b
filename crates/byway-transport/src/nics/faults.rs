//! What a failed call on a device says.

use std::sync::LazyLock;

use byway_causes::Cause;
use byway_proto::route::Fault;
use byway_sys::os;
use rustix::io::Errno;

use crate::fault::os_fault;

/// This process's limit, after raising it as far as it may.
pub(crate) fn locked_memory_limit() -> Option<u64> {
    static LIMIT: LazyLock<Option<u64>> = LazyLock::new(byway_sys::os::raise_locked_memory_limit);
    *LIMIT
}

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
