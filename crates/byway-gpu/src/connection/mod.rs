//! A *GPU connection* joins some ranks whose streams are to wait for each other. Each rank has a *staging
//! buffer* that the others' kernels can reach, and all have a page for flags.
//!
//! Its set-up blocks until all have come. `placement` tries the places for the staging buffers, best
//! first, and keeps the first that `proof` passes. A [`MeshConnection`] has a placement for each pair.

mod exchange;
mod mesh;
mod placement;
mod proof;

use std::sync::Arc;

use byway_base::error::Result;
use byway_transport::gpu;
use byway_transport::memory::ipc::{Attached, process_id};
use byway_transport::memory::{NicBuffer, Region};
use byway_transport::paths::Path;
use serde::{Deserialize, Serialize};

pub(crate) use exchange::SetupExchange;
pub(crate) use mesh::MeshConnection;
pub(crate) use proof::{fill, prove_host_memory};

use crate::device::{Device, setup_error};
use crate::page::Page;

/// What a connection is to have.
pub(crate) struct Config {
    /// Tells the messages of its set-up from those of other connections.
    pub purpose: u64,
    pub page_len: usize,
    /// The length of a staging buffer on a GPU, and in host memory.
    pub staging_lens: [usize; 2],
    pub users: Users,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Users {
    /// Two ranks, which need not share memory.
    Pair,
    /// Only one rank on each GPU runs kernels on the others' staging buffers.
    OnePerGpu,
    /// Every rank does, and the buffers may be on GPUs or must not.
    All { on_gpus: bool },
}

/// Where the staging buffers are.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Placement {
    Gpu,
    /// In pinned memory that the ranks share.
    SharedHost,
    /// Each rank has pinned copies of its own, and of the page. Its proxy relays them as messages.
    PrivateHost,
    /// Likewise, but what a NIC brings lands on its GPU, in a copy of its own buffer.
    Nic,
}

/// What a rank says of itself.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Peer {
    gpu: [u8; 16],
    ordinal: u16,
    process: u64,
    /// Its GPU is to count as its own, whoever else is on it.
    is_separate: bool,
}

impl Peer {
    pub(crate) fn of(device: &Device) -> Result<Self> {
        let context = device.context();
        let gpu =
            context.driver().uuid(context.ordinal()).map_err(gpu::fault).map_err(setup_error)?;
        let (ordinal, is_separate) = (context.ordinal() as u16, device.is_separate());
        Ok(Self { gpu, ordinal, process: process_id(), is_separate })
    }

    pub(crate) fn gpu(&self) -> [u8; 16] {
        self.gpu
    }

    pub(crate) fn is_in_this_process(&self) -> bool {
        self.process == process_id()
    }
}

/// One name for each GPU that is to count as one.
pub(crate) fn gpus(peers: &[Peer]) -> Vec<([u8; 16], usize)> {
    let are_separate = peers.iter().any(|peer| peer.is_separate);
    peers
        .iter()
        .enumerate()
        .map(|(at, peer)| (peer.gpu, if are_separate { at } else { 0 }))
        .collect()
}

enum Backing {
    Gpu { _buffers: Vec<Attached> },
    Host(Page),
}

pub(crate) struct GpuConnection {
    peers: Vec<Peer>,
    own: usize,
    placement: Placement,
    path: Option<Path>,
    page: Arc<Page>,
    /// The staging buffers' addresses in this process, or 0 for those that this rank does not use.
    staging: Vec<u64>,
    staging_len: usize,
    backing: Backing,
    nic_buffer: Option<Arc<NicBuffer>>,
}

impl GpuConnection {
    pub(crate) fn peers(&self) -> &[Peer] {
        &self.peers
    }

    /// This rank's place among them.
    pub(crate) fn own(&self) -> usize {
        self.own
    }

    pub(crate) fn others(&self) -> impl Iterator<Item = usize> + use<> {
        (0..self.own).chain(self.own + 1..self.peers.len())
    }

    pub(crate) fn placement(&self) -> Placement {
        self.placement
    }

    /// The path that its bytes count as.
    pub(crate) fn path(&self) -> Path {
        self.path.expect("only a rank that is alone has none")
    }

    pub(crate) fn page(&self) -> &Page {
        &self.page
    }

    /// The address of a rank's staging buffer.
    pub(crate) fn staging(&self, at: usize) -> u64 {
        self.staging[at]
    }

    pub(crate) fn staging_len(&self) -> usize {
        self.staging_len
    }

    /// The GPU memory that this rank has allocated for it.
    pub(crate) fn gpu_bytes(&self) -> usize {
        match self.backing {
            Backing::Gpu { .. } => self.staging_len,
            Backing::Host(_) => self.nic_buffer.as_ref().map_or(0, |_| self.staging_len),
        }
    }

    /// All the staging buffers, if they are in host memory.
    pub(crate) fn host_buffers(&self) -> Option<&Page> {
        if let Backing::Host(page) = &self.backing { Some(page) } else { None }
    }

    pub(crate) fn is_relayed(&self) -> bool {
        matches!(self.placement, Placement::PrivateHost | Placement::Nic)
    }

    /// Whether all its ranks are on one GPU.
    pub(crate) fn is_on_one_gpu(&self) -> bool {
        self.peers.iter().all(|it| it.gpu == self.peers[0].gpu)
    }

    /// Whether another of its processes is on this rank's GPU.
    pub(crate) fn takes_turns(&self) -> bool {
        let own = &self.peers[self.own()];
        self.peers.iter().any(|it| it.gpu == own.gpu && !it.is_in_this_process())
    }

    /// Whether a kernel that spins would keep the other ranks from the GPU.
    pub(crate) fn shares_gpu(&self) -> bool {
        self.is_on_one_gpu() && !self.peers.iter().any(|it| it.is_separate)
    }

    /// Part of a rank's staging buffer, if they are relayed.
    ///
    /// # Safety
    /// The connection outlives the region's use, and meanwhile no stream uses those bytes.
    pub(crate) unsafe fn lend(&self, at: usize, offset: usize, len: usize) -> Region {
        let buffers = self.host_buffers().expect("they are relayed");
        // SAFETY: the caller's promise.
        unsafe {
            match self.nic_buffer.as_ref().filter(|_| at == self.own) {
                Some(buffer) => buffer.lend(offset, len),
                None => buffers.lend(at * self.staging_len + offset, len),
            }
        }
    }

    /// Where kernels find this rank's staging buffer, for bytes that have come by `path`.
    pub(crate) fn arrivals(&self, path: Option<Path>) -> u64 {
        let on_gpu = self.nic_buffer.as_ref().filter(|_| path.is_some_and(Path::is_gpu_by_nic));
        on_gpu.map_or(self.staging[self.own], |it| it.address())
    }
}
