//! Sets of paths, and the lists in which users name them.

use std::str::FromStr;

use byway_proto::route::Memory;
use serde::{Deserialize, Serialize};

use super::{PATH_COUNT, Path};

/// A set of paths.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PathSet(u64);

impl PathSet {
    /// Every path.
    pub fn all() -> Self {
        (0..PATH_COUNT as u8).filter_map(Path::numbered).collect()
    }

    #[inline]
    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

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
            let path = Path::numbered(left.trailing_zeros() as u8)?;
            left &= left - 1;
            Some(path)
        })
    }

    fn of(memory: Memory) -> impl Iterator<Item = Path> {
        Self::all().iter().filter(move |path| path.provider().memory == memory)
    }
}

impl FromIterator<Path> for PathSet {
    fn from_iter<I: IntoIterator<Item = Path>>(paths: I) -> Self {
        paths.into_iter().fold(Self::default(), Self::with)
    }
}

/// Why a list of paths was not understood.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum PathListError {
    /// A name is not a path's.
    #[error("{:?} is not a path; the paths are {}", .0, Vec::from_iter(PathSet::all().iter().map(Path::name)).join(", "))]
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
            let found = Self::all().iter().find(|path| path.name().eq_ignore_ascii_case(name));
            named = named.with(found.ok_or(PathListError::Unknown(name.into()))?);
        }
        let needs = |path: &Path| path.provider().needs;
        if exclude || named.is_empty() {
            // A path that has only lost its wire stays, and is then refused with that reason.
            let is_avoided = |path: &Path| {
                named.contains(*path)
                    || needs(path).is_some_and(|it| named.contains(it) && !it.carries_frames())
            };
            let left: Self = Self::all().iter().filter(|path| !is_avoided(path)).collect();
            return left
                .iter()
                .any(Path::carries_frames)
                .then_some(left)
                .ok_or(PathListError::NoWire);
        }
        if !Self::of(Memory::Host).any(|path| named.contains(path)) {
            named = named.iter().chain(Self::of(Memory::Host)).collect();
        }
        if !Self::of(Memory::Gpu).any(|path| named.contains(path)) {
            named = named.with(Path::Staged);
        }
        named = named.iter().flat_map(|path| std::iter::successors(Some(path), needs)).collect();
        Ok(if named.iter().any(Path::carries_frames) { named } else { named.with(Path::Shm) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names(list: &str) -> String {
        let set: PathSet = list.parse().unwrap();
        set.iter().map(Path::name).collect::<Vec<_>>().join(",")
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
