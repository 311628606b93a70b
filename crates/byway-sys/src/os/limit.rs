//! The limits on open files and on memory.

use std::fs::File;
use std::io::Read;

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

/// How many more bytes the limits on address space and on data let this process map, if either is set.
pub fn mappable_bytes() -> Option<u64> {
    let limits = [Resource::As, Resource::Data].map(|resource| getrlimit(resource).current);
    limits.iter().flatten().next()?;
    // Nothing is allocated here, since there may be no room.
    let mut text = [0; 256];
    let len = File::open("/proc/self/statm").and_then(|mut file| file.read(&mut text)).ok()?;
    let mut pages =
        std::str::from_utf8(&text[..len]).ok()?.split(' ').map(|it| it.parse::<u64>().ok());
    let used =
        [pages.next()??, pages.nth(4)??].map(|pages| pages * rustix::param::page_size() as u64);
    limits.into_iter().zip(used).filter_map(|(limit, used)| Some(limit?.saturating_sub(used))).min()
}
