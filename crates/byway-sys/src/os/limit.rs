//! The limits on open files and on locked memory.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::thread::{CapabilitySet, capabilities};

/// Raises the process's soft limit on open files to the hard one. Says whether it rose, and so
/// whether a call that failed with `EMFILE` is worth another try.
pub fn raise_open_file_limit() -> bool {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    current != maximum && setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).is_ok()
}

/// Raises the soft limit on locked memory to the hard one. Returns it, in bytes, if there is one.
pub fn raise_locked_memory_limit() -> Option<u64> {
    let Rlimit { maximum, .. } = getrlimit(Resource::Memlock);
    let _ = setrlimit(Resource::Memlock, Rlimit { current: maximum, maximum });
    getrlimit(Resource::Memlock).current
}

/// Whether that limit does not bind this process. In a user namespace no capability lifts it.
pub fn may_lock_all() -> bool {
    let is_outermost = |map: String| map.trim_end().ends_with(&u32::MAX.to_string());
    // A kernel without such namespaces has no such file.
    std::fs::read_to_string("/proc/self/uid_map").map_or(true, is_outermost)
        && capabilities(None).is_ok_and(|sets| sets.effective.contains(CapabilitySet::IPC_LOCK))
}
