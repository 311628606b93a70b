//! The ways to move bytes between two ranks, a folder each. A path states what it can do, in its
//! [`Provider`], and moves bytes. It never decides when it is used.
//!
//! `shm` and `tcp` are *wires*, which carry a pair's frames. Every other path is a [`Mover`], which moves
//! the parts of offered messages. To add one, give it a folder and a line in the table below.

pub(crate) mod cma;
mod cuda_ipc;
mod kit;
pub(crate) mod local;
mod mover;
mod provider;
mod rdma;
pub(crate) mod segment;
mod set;
pub(crate) mod shm;
mod staged;
pub(crate) mod streamed;
pub(crate) mod tcp;

use std::fmt;
use std::sync::OnceLock;

use byway_proto::route::Memory;

pub use mover::{Activity, Event, Hold, Job, Mover, MoverContext, Origin, Scope};
pub(crate) use mover::{Frames, Landing, Loss, MoverQueues, Rails};
pub use provider::{Access, Ends, PairConfig, PathProof, Provider, Transfers};
pub(crate) use provider::{EagerLink, Nonce, ProofHost};
pub use set::{PathListError, PathSet};
pub use shm::{FrameView, Prefetch, ShmWire as InPlace};

macro_rules! paths {
    ($($(#[$doc:meta])* $path:ident => $provider:expr,)*) => {
        /// One way to move bytes between two ranks.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
        #[non_exhaustive]
        // A whole word, so that a `Status` has no padding to be copied in odd pieces.
        #[repr(usize)]
        pub enum Path {
            $($(#[$doc])* $path,)*
            #[doc(hidden)]
            Registered,
        }

        const BUILT_IN: &[(Path, &Provider)] = &[$((Path::$path, &$provider)),*];
    };
}

// Best first, within each kind of memory.
paths! {
    /// Rings in memory that both ranks map.
    Shm => shm::SHM,
    /// The kernel copies straight between the two processes.
    Cma => cma::CMA,
    /// Reliable connections between RDMA ports: InfiniBand, RoCE or Omni-Path.
    Rdma => rdma::RDMA,
    /// A TCP connection.
    Tcp => tcp::TCP,
    /// The peer's GPU memory, mapped here.
    CudaIpc => cuda_ipc::CUDA_IPC,
    /// GPU memory registered with an RDMA device.
    GpuDirect => rdma::GPUDIRECT,
    /// GPU memory pipelined through pinned host memory.
    Staged => staged::STAGED,
}

pub(crate) const PATH_COUNT: usize = BUILT_IN.len() + 1;

static REGISTERED: OnceLock<&'static Provider> = OnceLock::new();

/// Adds one more line to the table, for a path outside this crate, before any endpoint is opened. Only the
/// first call counts.
pub fn register(provider: &'static Provider) -> Path {
    REGISTERED.get_or_init(|| provider);
    Path::Registered
}

impl Path {
    /// The name used in settings and reports, such as `cuda-ipc`.
    pub fn name(self) -> &'static str {
        self.provider().name
    }
}

#[doc(hidden)]
impl Path {
    /// The path with this number in a frame.
    #[inline]
    pub fn numbered(number: u8) -> Option<Self> {
        match BUILT_IN.get(usize::from(number)) {
            Some((path, _)) => Some(*path),
            None => REGISTERED.get().map(|_| Self::Registered).filter(|&it| it as u8 == number),
        }
    }

    #[inline]
    pub fn provider(self) -> &'static Provider {
        let registered = || *REGISTERED.get().expect("the path has been registered");
        BUILT_IN.get(self as usize).map_or_else(registered, |(_, provider)| provider)
    }

    /// Whether a NIC reaches GPU memory by it.
    pub fn is_gpu_by_nic(self) -> bool {
        (self.provider().access, self.provider().memory) == (Access::Nic, Memory::Gpu)
    }

    /// Whether it is a wire, and so can be a pair's only host path.
    #[inline]
    pub fn carries_frames(self) -> bool {
        self.provider().open.is_none()
    }
}

impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
