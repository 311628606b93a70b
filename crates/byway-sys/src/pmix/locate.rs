//! Where libpmix may be.

use std::path::PathBuf;
use std::{env, fs};

const NAME: &str = "libpmix.so.2";

/// How many ancestors are looked at. Wrapper scripts stand between a rank and its launcher.
const GENERATIONS: usize = 8;

/// Best first. A copy that this process has loaded must be shared, because a rank can be only one
/// client. The launcher's own copy comes next: it matches the server, and an MPI that is loaded
/// later will want the same.
pub(super) fn candidates() -> Vec<PathBuf> {
    let family = std::iter::successors(Some(std::process::id()), |&pid| parent(pid));
    let mapped = family.take(1 + GENERATIONS).find_map(mapped_in);
    let open_mpi = env::var_os("OMPI_LIBDIR_LOC").map(|dir| PathBuf::from(dir).join(NAME));
    let open_mpi = open_mpi.filter(|path| path.is_absolute());
    [mapped, open_mpi, Some(NAME.into())].into_iter().flatten().collect()
}

fn parent(pid: u32) -> Option<u32> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    status.lines().find_map(|line| line.strip_prefix("PPid:"))?.trim().parse().ok()
}

fn mapped_in(pid: u32) -> Option<PathBuf> {
    let maps = fs::read(format!("/proc/{pid}/maps")).ok()?;
    let maps = String::from_utf8_lossy(&maps);
    let mut paths = maps.lines().filter_map(|line| Some(&line[line.find('/')?..]));
    paths.find(|path| path.rsplit('/').next().is_some_and(|n| n.starts_with(NAME))).map(Into::into)
}
