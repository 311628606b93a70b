//! The catalogue of reasons why a path fails. Routes, `byway doctor` and `byway explain` share it.
//!
//! ```
//! use byway_causes::Cause;
//!
//! assert_eq!(Cause::from_id("p2p-refused"), Some(Cause::P2pRefused));
//! ```

#![forbid(unsafe_code)]

mod catalogue;
pub mod signs;

pub use catalogue::Cause;

/// A communication library.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Library {
    /// This one.
    Byway,
    /// NCCL, and PyTorch's backend over it.
    Nccl,
    /// TensorPipe, under PyTorch's RPC.
    TensorPipe,
    /// NVSHMEM.
    Nvshmem,
    /// Open MPI.
    OpenMpi,
    /// UCX.
    Ucx,
    /// Gloo.
    Gloo,
    /// PyTorch's store, launcher and allocator.
    PyTorch,
    /// MPICH, and the libraries derived from it, such as Intel MPI.
    Mpich,
    /// vLLM.
    Vllm,
    /// SGLang.
    Sglang,
    /// Horovod.
    Horovod,
    /// Ray.
    Ray,
    /// libfabric, and the PSM libraries under it.
    Libfabric,
}

impl Library {
    /// Its name as its makers spell it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Byway => "byway",
            Self::Nccl => "NCCL",
            Self::TensorPipe => "TensorPipe",
            Self::Nvshmem => "NVSHMEM",
            Self::OpenMpi => "Open MPI",
            Self::Ucx => "UCX",
            Self::Gloo => "Gloo",
            Self::PyTorch => "PyTorch",
            Self::Mpich => "MPICH",
            Self::Vllm => "vLLM",
            Self::Sglang => "SGLang",
            Self::Horovod => "Horovod",
            Self::Ray => "Ray",
            Self::Libfabric => "libfabric",
        }
    }
}

/// Something a user can do about a cause.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fix {
    /// What to do.
    pub text: &'static str,
    /// It takes root, or control of the container, the firmware or the network.
    pub needs_root: bool,
    /// The only library that it helps, if there is just one.
    pub library: Option<Library>,
}

impl Cause {
    /// The cause with this stable name.
    pub fn from_id(id: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|cause| cause.id() == id)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_are_distinct_and_fixes_without_root_come_first() {
        for &cause in Cause::ALL {
            assert_eq!(Cause::from_id(cause.id()), Some(cause));
            assert!(cause.fixes().iter().any(|fix| fix.library.is_none()), "{cause:?}");
            assert!(cause.fixes().is_sorted_by_key(|fix| fix.needs_root), "{cause:?}");
        }
    }
}
