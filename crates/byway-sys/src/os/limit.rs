//! The limits on open files and on locked memory.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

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
