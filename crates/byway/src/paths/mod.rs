//! The ways to move bytes between two ranks. A path states facts and moves bytes; it never
//! decides when it is used.
//!
//! A path is a [`Wire`], which carries a pair's frames, or a [`Mover`], which moves the parts of
//! offered messages.

mod cma;
mod cuda_ipc;
mod kit;
pub(crate) mod local;
mod mover;
mod outlet;
pub(crate) mod rdma;
pub(crate) mod shm;
mod staged;
pub(crate) mod tcp;
mod wire;

use byway_proto::path::Path;
use byway_proto::route::Fault;

pub(crate) use cma::{Nonce, allow_ptrace_by_launcher};
pub(crate) use kit::copier::{Copier, Copiers};
pub(crate) use kit::janitor::{Deferred, Janitor, Risk};
pub(crate) use kit::parking::{Parking, are_streams_parked, enqueuing};
pub(crate) use kit::socket::SocketWire;
pub(crate) use kit::{os_fault, unix_peer};
pub(crate) use mover::{
    Activity, Event, Hold, Job, Loss, Mover, Origin, Post, Scope, Side, decode,
};
pub(crate) use outlet::Outlet;
pub(crate) use wire::{Hangup, Soon, Streamed, Wanted, Wire};

/// What the two ranks of a pair have in common, for a mover to build on.
pub(crate) struct Pair {
    /// This rank is the lower of the two.
    pub leads: bool,
    pub same_process: bool,
    /// The peer as the kernel names it here.
    pub process: Result<byway_sys::os::Process, Fault>,
    /// How to recognise the peer's memory.
    pub nonce: Nonce,
    /// Memory that both map, if `shm` was proved.
    pub segments: Option<shm::Segments>,
    pub janitor: Janitor,
}

/// Makes this rank's end of a mover for one pair. It must not touch a GPU.
pub(crate) type OpenMover = fn(&Pair) -> Result<Box<dyn Mover>, Fault>;

/// Every path that is a mover.
pub(crate) const MOVERS: [(Path, OpenMover); 5] = [
    (Path::Cma, cma::open),
    (Path::Rdma, rdma::open),
    (Path::CudaIpc, cuda_ipc::open),
    (Path::GpuDirect, rdma::open),
    (Path::Staged, staged::open),
];
