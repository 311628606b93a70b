//! Finds this user's listening sockets through `/proc`, for when a full backlog rules out `SO_PEERCRED`.

use std::collections::BTreeSet;
use std::fs::{self, DirEntry};
use std::os::unix::fs::MetadataExt;

use super::socket::Name;

/// The inodes of the sockets that this user's processes hold, as far as those can be seen from here.
fn own_sockets() -> BTreeSet<String> {
    let entries = |folder| fs::read_dir(folder).into_iter().flatten().flatten();
    let user = rustix::process::geteuid().as_raw();
    let is_own = |process: &DirEntry| process.metadata().is_ok_and(|it| it.uid() == user);
    let inode = |file: DirEntry| {
        let target = fs::read_link(file.path()).ok()?;
        Some(target.to_str()?.strip_prefix("socket:[")?.strip_suffix(']')?.to_owned())
    };
    let processes = entries("/proc".into()).filter(is_own);
    processes.flat_map(|it| entries(it.path().join("fd"))).filter_map(inode).collect()
}

/// The names in `table`, the text of `/proc/net/unix`, whose sockets are this user's.
pub(super) fn own_names(table: &str) -> BTreeSet<Name> {
    let own = own_sockets();
    let is_own = |line: &&str| line.split_whitespace().nth(6).is_some_and(|it| own.contains(it));
    table.lines().filter(is_own).filter_map(Name::find_in).collect()
}
