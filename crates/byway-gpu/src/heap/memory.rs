//! Where the ranks' heaps are, and how this one reaches each.

use std::sync::atomic::AtomicU64;
use std::sync::{Mutex, OnceLock};
use std::thread::Thread;
use std::time::Duration;

use byway_base::error::{Error, ErrorKind, Result};
use byway_base::log::ONCE;
use byway_engine::GroupHandle;
use byway_proto::route::{self, Fault};
use byway_sys::cuda::{self, Context, GpuMemory, Stream};
use byway_sys::os::Mapping;
use byway_transport::Route;
use byway_transport::memory::PAGE_ALIGNMENT;
use byway_transport::paths::Access;
use zerocopy::IntoBytes;

use super::fault::{self, misuse};
use super::ring::Ring;
use crate::connection::{Config, GpuConnection, Users};
use crate::kernels::HeapKernel;
use crate::kernels::heap_layout::{Atomics, PAYLOAD_LEN, RESERVED, State, TEAMS, TIMEOUT};
use crate::page::Page;
use crate::streams::Streams;

/// Tells the set-up of its GPU connection from the group's own.
const PURPOSE: u64 = u64::from_be_bytes(*b"the heap");
/// Every rank's heap begins at a multiple of this, within a buffer that is this much longer.
pub const MOST_ALIGNMENT: usize = 2 << 20;
const HOST_PAYLOAD_LEN: usize = 64 << 10;
const LINE: usize = 64;

/// Dropping it waits for every stream.
pub struct Memory {
    pub(super) context: &'static Context,
    pub(super) state: State,
    /// By rank: the device address of its heap, or 0 if it is not mapped.
    pub(super) peers: Vec<u64>,
    /// By rank: its heap, if that is mapped and in host memory.
    pub(super) views: Vec<Option<Mapping>>,
    pub(super) status: Page,
    pub(super) kernels_ring: Ring,
    pub(super) hosts_ring: Ring,
    pub(super) hosts_tickets: AtomicU64,
    pub(super) proxy: OnceLock<Thread>,
    pub(super) kernel: HeapKernel,
    /// For the host's calls. The lock is for those that use the status page's result.
    pub(super) stream: Stream,
    pub(super) result: Mutex<()>,
    /// The first rank known to have exited without closing its heap.
    pub(super) leaver: OnceLock<usize>,
    pub(super) timeout: Duration,
    /// By number: each team's ranks, and the number of its last barrier on a stream, outside graphs.
    pub(super) teams: Vec<(Mutex<Vec<usize>>, Mutex<u64>)>,
    pub(super) tables: GpuMemory,
    backing: Backing,
}

enum Backing {
    Shared(Box<GpuConnection>),
    Private { _page: Page },
}

pub fn driver_error(error: cuda::Error) -> Error {
    Error::new(ErrorKind::Gpu, format!("cannot use the symmetric heap: {error}"))
}

fn cannot_pin(len: usize) -> impl Fn(Fault) -> Error {
    move |fault| {
        let text = format!("cannot pin {len} bytes for the symmetric heap: {}", fault.evidence);
        Error::new(ErrorKind::Gpu, text)
    }
}

impl Memory {
    /// It is a collective of all ranks, whose streams have been set up. `len` bytes can be allocated, and other
    /// ranks' heaps are mapped only if it `maps`.
    pub fn open(
        streams: &Streams,
        len: usize,
        maps: bool,
        all_gather: impl FnOnce([u64; 2]) -> Result<Vec<[u64; 2]>>,
    ) -> Result<Self> {
        let (all, context) = (streams.device().group(), streams.context());
        let (own, size, members) = (all.own(), all.size(), all.rank_map().members());
        let len = (RESERVED + len).next_multiple_of(PAGE_ALIGNMENT);
        let whole = len + MOST_ALIGNMENT;
        let kernel = HeapKernel::load(context).map_err(driver_error)?;

        let near: Vec<_> = (0..size)
            .filter(|&it| it == own || (maps && members[it].host == members[own].host))
            .collect();
        let config = Config {
            purpose: PURPOSE,
            page_len: (1 + TEAMS) * near.len() * LINE,
            staging_lens: [whole; 2],
            users: Users::All { on_gpus: near.len() == size },
        };
        let (mut peers, mut views, mut is_native) = (vec![0; size], vec![None; size], false);
        let backing = match GpuConnection::open(streams.device(), &near, &config)? {
            Some(connection) => {
                for (at, &rank) in near.iter().enumerate() {
                    peers[rank] = connection.staging(at);
                    views[rank] =
                        connection.host_buffers().map(|it| it.mapping().part(at * whole, whole));
                }
                is_native = connection
                    .peers()
                    .iter()
                    .all(|peer| context.has_atomics_with(peer.gpu()) == Ok(true));
                Backing::Shared(Box::new(connection))
            }
            None => {
                let page = Page::private(context, whole).map_err(cannot_pin(whole))?;
                (peers[own], views[own]) = (page.address(0), Some(page.mapping().clone()));
                Backing::Private { _page: page }
            }
        };

        let told = all_gather([is_native.into(), peers[own].wrapping_neg()])?;
        for rank in near.into_iter().filter(|&rank| peers[rank] != 0).collect::<Vec<_>>() {
            let start = told[rank][1] as usize % MOST_ALIGNMENT;
            peers[rank] += start as u64;
            views[rank] = views[rank].as_ref().map(|view| view.part(start, len));
        }
        let atomics = match told.iter().all(|&[is_native, _]| is_native == 1) {
            _ if views[own].is_some() => Atomics::ByProxy,
            true => Atomics::Native,
            false => Atomics::Locked,
        };

        // The peers, the two counters, and the teams.
        let mut table = [peers.as_bytes(), &[0; 16]].concat();
        let teams = table.len();
        table.resize(teams + 4 * TEAMS * (size + 2), 0);
        let tables = context.alloc(table.len()).map_err(driver_error)?;
        tables.write(0, &table).map_err(driver_error)?;
        let status_len = Ring::len(PAYLOAD_LEN);
        let status = Page::private(context, status_len).map_err(cannot_pin(status_len))?;
        status.set(TIMEOUT, all.timeout().as_nanos() as u64);
        let state = State {
            base: peers[own],
            len: len as u64,
            peers: tables.address(),
            teams: tables.address() + teams as u64,
            counters: tables.address() + 8 * size as u64,
            status: status.address(0),
            rank: own as u32,
            size: size as u32,
            atomics,
            has_unmapped: peers.contains(&0).into(),
        };
        let memory = Self {
            context,
            state,
            peers,
            views,
            kernels_ring: Ring::new(status.mapping().clone(), PAYLOAD_LEN),
            status,
            hosts_ring: Ring::new(Mapping::private(Ring::len(HOST_PAYLOAD_LEN))?, HOST_PAYLOAD_LEN),
            hosts_tickets: AtomicU64::new(0),
            proxy: OnceLock::new(),
            kernel,
            stream: context.stream().map_err(driver_error)?,
            result: Mutex::default(),
            leaver: OnceLock::new(),
            timeout: all.timeout(),
            teams: (0..TEAMS).map(|_| Default::default()).collect(),
            tables,
            backing,
        };
        memory.warn(all, maps);
        Ok(memory)
    }

    fn warn(&self, all: &GroupHandle, maps: bool) {
        if self.own_view().is_none() {
            return;
        }
        let (own, mut engine) = (all.own(), all.engine().peek());
        let is_indirect = |route: &Route| {
            route.memory == route::Memory::Gpu
                && route.paths.first().is_none_or(|it| it.provider().access != Access::PeerMemory)
        };
        let indirect =
            (0..all.size()).find(|&rank| engine.pair(rank).routes().iter().any(is_indirect));
        let why = match indirect.or(self.peers.iter().position(|&heap| heap == 0)) {
            _ if !maps => "mapping peers has been turned off".into(),
            Some(rank) if indirect.is_some() => {
                format!("ranks {own} and {rank} have no direct path between their GPUs")
            }
            Some(rank) => {
                format!("ranks {own} and {rank} have no direct path between their memories")
            }
            None => "a GPU has no room for it, or two other ranks have no direct path".into(),
        };
        all.engine().worker().log().warn_of("heap", ONCE, format_args!(
            "the symmetric heap is in pinned host memory, where kernels reach it more slowly than in GPU memory: {why}."
        ));
    }

    pub fn context(&self) -> &'static Context {
        self.context
    }

    /// What device code needs.
    pub fn state(&self) -> &State {
        &self.state
    }

    /// The address of this rank's heap.
    pub fn base(&self) -> u64 {
        self.state.base
    }

    /// For the host's calls.
    pub fn stream(&self) -> &Stream {
        &self.stream
    }

    pub fn rank(&self) -> usize {
        self.state.rank as usize
    }

    /// The lowest rank whose heap this one has mapped.
    pub fn first_mapped(&self) -> Option<usize> {
        self.peers.iter().position(|&heap| heap != 0)
    }

    /// This rank's heap, if it is in host memory.
    pub fn own_view(&self) -> Option<&Mapping> {
        self.views[self.rank()].as_ref()
    }

    /// The page that all ranks share, if every heap is mapped.
    pub fn shared_page(&self) -> Option<&Page> {
        match &self.backing {
            Backing::Shared(connection) if self.state.has_unmapped == 0 => Some(connection.page()),
            _ => None,
        }
    }

    /// In that page: the lock for the atomics on a rank's heap.
    pub(super) fn lock_of(&self, rank: usize) -> usize {
        rank * LINE
    }

    /// In that page: the number of the last barrier of a team that a rank's stream has come to.
    pub(super) fn arrivals_of(&self, team: usize, rank: usize) -> usize {
        ((1 + team) * self.peers.len() + rank) * LINE
    }

    /// Fills a range of this rank's heap with zeroes.
    pub fn zero(&self, offset: usize, len: usize) -> Result<()> {
        let zeroes = vec![0_u8; len.min(4 << 20)];
        (0..len).step_by(zeroes.len().max(1)).try_for_each(|done| {
            let to = self.state.base + (offset + done) as u64;
            // SAFETY: the range is the heap's, and the zeroes outlive the copy.
            unsafe { self.stream.copy(to, zeroes.as_ptr() as u64, zeroes.len().min(len - done)) }
                .and_then(|()| self.stream.synchronize())
                .map_err(driver_error)
        })
    }

    /// Fails if a call is in another context.
    pub fn check_context(&self, context: &'static Context) -> Result<()> {
        if context == self.context {
            return Ok(());
        }
        let (rank, own, other) = (self.rank(), self.context.ordinal(), context.ordinal());
        Err(misuse(format!(
            "the symmetric heap of rank {rank} is in a context on GPU {own}, and this call is in another, on GPU {other}; choose the GPU before the start, or make no CUDA call until after it"
        )))
    }

    /// How long a wait may last.
    pub(super) fn longest_wait(&self) -> Duration {
        Duration::from_nanos(self.status.get(TIMEOUT))
    }

    /// The error of a wait that has lasted longer.
    pub(super) fn late(&self, who: &str) -> Error {
        let late = self.state.blame(who, fault::Fault::Late);
        match self.leaver.get() {
            Some(&rank) => Error::peer_gone(rank, format_args!("it has exited, and {late}")),
            None => late.reworded(format!("{late}: BYWAY_TIMEOUT is {:?}", self.timeout)),
        }
    }
}
