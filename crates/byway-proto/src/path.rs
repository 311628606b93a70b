//! The names of the paths, and sets of them.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// Where a buffer lives.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[repr(usize)]
pub enum Memory {
    /// Ordinary memory.
    Host,
    /// Memory of a GPU.
    Gpu,
}

impl fmt::Display for Memory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Host => "host",
            Self::Gpu => "gpu",
        })
    }
}

/// One way to move bytes between two ranks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
// A whole word, so that a `Status` has no padding to be copied in odd pieces.
#[repr(usize)]
pub enum Path {
    /// Rings in memory that both ranks map.
    Shm,
    /// The kernel copies straight between the two processes.
    Cma,
    /// Reliable connections between RDMA ports: InfiniBand, RoCE or Omni-Path.
    Rdma,
    /// A TCP connection.
    Tcp,
    /// The peer's GPU memory, mapped here.
    CudaIpc,
    /// GPU memory registered with an RDMA device.
    GpuDirect,
    /// GPU memory pipelined through pinned host memory.
    Staged,
}

/// What route choice needs to know about a path.
#[derive(Clone, Copy, Debug)]
pub struct Facts {
    /// The path described.
    pub path: Path,
    /// Its name in settings and reports.
    pub name: &'static str,
    /// The memory it moves.
    pub memory: Memory,
    /// It carries frames, so it can be a pair's only host path.
    pub wire: bool,
    /// It is the last resort, so losing it slows nothing down.
    pub floor: bool,
    /// A shorter part is not worth registering, and takes another path if there is one.
    pub least: usize,
}

/// Every path, best first within each kind of memory, in the order of [`Path`]'s variants.
#[rustfmt::skip]
pub const PATHS: [Facts; 7] = [
    Facts { path: Path::Shm,       name: "shm",       memory: Memory::Host, wire: true,  floor: false, least: 0 },
    Facts { path: Path::Cma,       name: "cma",       memory: Memory::Host, wire: false, floor: false, least: 0 },
    Facts { path: Path::Rdma,      name: "rdma",      memory: Memory::Host, wire: false, floor: false, least: 64 << 10 },
    Facts { path: Path::Tcp,       name: "tcp",       memory: Memory::Host, wire: true,  floor: true,  least: 0 },
    Facts { path: Path::CudaIpc,   name: "cuda-ipc",  memory: Memory::Gpu,  wire: false, floor: false, least: 0 },
    Facts { path: Path::GpuDirect, name: "gpudirect", memory: Memory::Gpu,  wire: false, floor: false, least: 256 << 10 },
    Facts { path: Path::Staged,    name: "staged",    memory: Memory::Gpu,  wire: false, floor: true,  least: 0 },
];

/// The facts about `path`.
pub fn facts(path: Path) -> &'static Facts {
    &PATHS[path as usize]
}

impl Path {
    /// The name used in settings and reports, such as `cuda-ipc`.
    pub fn name(self) -> &'static str {
        facts(self).name
    }
}

impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// A set of paths.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PathSet(u8);

impl PathSet {
    /// Every path.
    pub const ALL: Self = Self((1 << PATHS.len()) - 1);

    /// Whether `path` is in the set.
    #[inline]
    pub fn contains(self, path: Path) -> bool {
        self.0 & 1 << path as u8 != 0
    }

    /// The set with `path` added.
    #[inline]
    #[must_use]
    pub fn with(self, path: Path) -> Self {
        Self(self.0 | 1 << path as u8)
    }

    /// The set with `path` taken out.
    #[inline]
    #[must_use]
    pub fn without(self, path: Path) -> Self {
        Self(self.0 & !(1 << path as u8))
    }

    /// The paths in the set, best first.
    #[inline]
    pub fn iter(self) -> impl Iterator<Item = Path> {
        let mut left = self.0;
        std::iter::from_fn(move || {
            let facts = PATHS.get(left.trailing_zeros() as usize)?;
            left &= left - 1;
            Some(facts.path)
        })
    }

    fn any(self, wanted: impl Fn(&Facts) -> bool) -> bool {
        PATHS.iter().any(|f| self.contains(f.path) && wanted(f))
    }

    fn with_all(self, wanted: impl Fn(&Facts) -> bool) -> Self {
        let paths = PATHS.iter().filter(|f| wanted(f));
        paths.fold(self, |set, f| set.with(f.path))
    }
}

/// Why a list of paths was not understood.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum PathListError {
    /// A name is not a path's.
    #[error("{:?} is not a path; the paths are {}", .0, PATHS.map(|f| f.name).join(", "))]
    Unknown(String),
    /// A `^` stands in a list that does not begin with one.
    #[error("a list either names the paths to use, or begins with ^ and names those to avoid")]
    Mixed,
    /// Nothing is left to carry frames.
    #[error("it leaves neither shm nor tcp, and ranks need one of them to talk")]
    NoWire,
}

/// Reads `shm,tcp` (only these) or `^cma,tcp` (all but these).
///
/// A list of paths to use is completed where it would leave a job unable to run: with no host
/// path named all of them are allowed, with no GPU path named `staged` is, `cma` alone brings `shm`
/// for its small messages, `gpudirect` brings `rdma`, and `rdma` brings `tcp`, over which it is set up.
/// Avoiding `rdma` avoids `gpudirect` too.
impl FromStr for PathSet {
    type Err = PathListError;

    fn from_str(list: &str) -> Result<Self, PathListError> {
        let exclude = list.trim_start().starts_with('^');
        let mut named = Self::default();
        for item in list.split(',').map(str::trim).filter(|s| !s.is_empty()) {
            let name = match item.strip_prefix('^') {
                Some(_) if !exclude => return Err(PathListError::Mixed),
                Some(rest) => rest.trim_start(),
                None => item,
            };
            let found = PATHS.iter().find(|f| f.name.eq_ignore_ascii_case(name));
            named = named.with(found.ok_or(PathListError::Unknown(name.into()))?.path);
        }
        if exclude || named == Self::default() {
            if named.contains(Path::Rdma) {
                named = named.with(Path::GpuDirect);
            }
            let left = Self(Self::ALL.0 & !named.0);
            return left.any(|f| f.wire).then_some(left).ok_or(PathListError::NoWire);
        }
        if !named.any(|f| f.memory == Memory::Host) {
            named = named.with_all(|f| f.memory == Memory::Host);
        }
        if !named.any(|f| f.memory == Memory::Gpu) {
            named = named.with(Path::Staged);
        }
        for (path, needed) in [(Path::GpuDirect, Path::Rdma), (Path::Rdma, Path::Tcp)] {
            if named.contains(path) {
                named = named.with(needed);
            }
        }
        if !named.any(|f| f.wire) {
            named = named.with(Path::Shm);
        }
        Ok(named)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names(list: &str) -> String {
        let set: PathSet = list.parse().unwrap();
        let kept = PATHS.iter().filter(|f| set.contains(f.path));
        kept.map(|f| f.name).collect::<Vec<_>>().join(",")
    }

    #[test]
    fn the_table_is_in_the_order_of_the_variants() {
        for (index, facts) in PATHS.iter().enumerate() {
            assert_eq!(facts.path as usize, index);
        }
    }

    #[test]
    fn lists_keep_or_exclude() {
        assert_eq!(names(""), "shm,cma,rdma,tcp,cuda-ipc,gpudirect,staged");
        assert_eq!(names(" TCP , shm,"), "shm,tcp,staged");
        assert_eq!(names("^cma"), "shm,rdma,tcp,cuda-ipc,gpudirect,staged");
        assert_eq!(names("^rdma"), "shm,cma,tcp,cuda-ipc,staged");
        assert_eq!(names("rdma"), "rdma,tcp,staged");
        assert_eq!(names("shm,gpudirect"), "shm,rdma,tcp,gpudirect");
        assert_eq!(names("^cma,^shm"), names("^cma,shm"));
        assert_eq!(names("cma"), "shm,cma,staged");
        assert_eq!(names("cuda-ipc"), "shm,cma,rdma,tcp,cuda-ipc");
    }

    #[test]
    fn bad_lists_say_why() {
        let error = |list: &str| list.parse::<PathSet>().unwrap_err();
        assert_eq!(error("shm,tpc"), PathListError::Unknown("tpc".into()));
        assert_eq!(error("shm,^tcp"), PathListError::Mixed);
        assert_eq!(error("^shm,tcp"), PathListError::NoWire);
    }
}
