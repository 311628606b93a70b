//! Where the ranks' heaps are, and how this one reaches each.

use std::sync::atomic::AtomicU64;
use std::sync::{Mutex, OnceLock};
use std::thread::Thread;
use std::time::Duration;

use byway_proto::path::{Memory as Kind, Path};
use byway_proto::route::Fault;
use byway_sys::cuda::{self, Context, GpuMemory, Stream};
use byway_sys::os::Mapping;
use zerocopy::IntoBytes;

use super::Options;
use super::layout::{Atomics, PATIENCE, PAYLOAD_LEN, RESERVED, State, TEAMS};
use super::ring::Ring;
use crate::collectives::Collective;
use crate::error::{Error, ErrorKind, Result};
use crate::group::Group;
use crate::kernels::HeapKernel;
use crate::streams::{ALIGNMENT, Circle, Page, Users, Wish};

/// Tells the messages of its circle from those of the group's own.
const PURPOSE: u64 = u64::from_be_bytes(*b"the heap");
/// Every rank's heap begins at a multiple of this, within a window that is this much longer.
pub(super) const MOST_ALIGNMENT: usize = 2 << 20;
const HOST_PAYLOAD_LEN: usize = 64 << 10;
const LINE: usize = 64;

/// Dropping it waits for every stream.
pub(super) struct Memory {
    pub context: &'static Context,
    pub state: State,
    /// By rank: the device address of its heap, or 0 if it is not mapped.
    pub peers: Vec<u64>,
    /// By rank: its heap, if that is mapped and in host memory.
    pub views: Vec<Option<Mapping>>,
    pub desk: Page,
    pub kernels_ring: Ring,
    pub hosts_ring: Ring,
    pub hosts_tickets: AtomicU64,
    pub agent: OnceLock<Thread>,
    pub kernel: HeapKernel,
    /// For the host's calls. The lock is for those that use the desk's result.
    pub stream: Stream,
    pub result: Mutex<()>,
    /// The first rank known to have exited without closing its heap.
    pub leaver: OnceLock<usize>,
    pub timeout: Duration,
    tables: GpuMemory,
    backing: Backing,
}

enum Backing {
    Shared(Box<Circle>),
    Private { _page: Page },
}

pub(super) fn driver_error(error: cuda::Error) -> Error {
    Error::new(ErrorKind::Gpu, format!("cannot use the symmetric heap: {error}"))
}

fn cannot_pin(len: usize) -> impl Fn(Fault) -> Error {
    move |fault| {
        let text = format!("cannot pin {len} bytes for the symmetric heap: {}", fault.evidence);
        Error::new(ErrorKind::Gpu, text)
    }
}

impl Memory {
    /// It is a collective of all ranks.
    pub(super) fn open(all: &Group, context: &'static Context, options: &Options) -> Result<Self> {
        let (own, size, roll) = (all.rank(), all.size(), &all.roll.members);
        let len = (RESERVED + options.len).next_multiple_of(ALIGNMENT);
        let window = len + MOST_ALIGNMENT;
        let kernel = HeapKernel::load(context).map_err(driver_error)?;
        all.open_streams(context)?;

        let is_near = |&it: &usize| it == own || (options.maps && roll[it].host == roll[own].host);
        let near: Vec<_> = (0..size).filter(is_near).collect();
        let wish = Wish {
            purpose: PURPOSE,
            page_len: (1 + TEAMS) * near.len() * LINE,
            window_lens: [window; 2],
            users: Users::Heap { on_gpus: near.len() == size },
        };
        let (mut peers, mut views) = (vec![0; size], vec![None; size]);
        let backing = match Circle::form(all.streams(context)?, &near, &wish)? {
            Some(circle) => {
                for (at, &rank) in near.iter().enumerate() {
                    peers[rank] = circle.windows[at];
                    views[rank] =
                        circle.pinned.as_ref().map(|it| it.mapping().part(at * window, window));
                }
                Backing::Shared(Box::new(circle))
            }
            None => {
                let page = Page::private(context, window).map_err(cannot_pin(window))?;
                (peers[own], views[own]) = (page.address(0), Some(page.mapping().clone()));
                Backing::Private { _page: page }
            }
        };

        let has_atomics = |circle: &Circle| {
            circle.cards.iter().all(|card| context.has_atomics_with(card.gpu) == Ok(true))
        };
        let is_native = matches!(&backing, Backing::Shared(circle) if has_atomics(circle));
        let mut told = vec![0; 2 * size];
        let tell = [is_native.into(), peers[own].wrapping_neg()];
        all.run(Collective::AllGather { counts: None }, &tell, &mut told)?;
        let told: &[[u64; 2]] = told.as_chunks().0;
        for rank in near.into_iter().filter(|&rank| peers[rank] != 0).collect::<Vec<_>>() {
            let start = told[rank][1] as usize % MOST_ALIGNMENT;
            peers[rank] += start as u64;
            views[rank] = views[rank].as_ref().map(|window| window.part(start, len));
        }
        let atomics = match told.iter().all(|&[is_native, _]| is_native == 1) {
            _ if views[own].is_some() => Atomics::ByAgent,
            true => Atomics::Native,
            false => Atomics::Locked,
        };

        // The peers, the two counters, and the teams.
        let mut table = [peers.as_bytes(), &[0; 16]].concat();
        let teams = table.len();
        table.resize(teams + 4 * TEAMS * (size + 2), 0);
        let tables = context.alloc(table.len()).map_err(driver_error)?;
        tables.write(0, &table).map_err(driver_error)?;
        let desk_len = Ring::len(PAYLOAD_LEN);
        let desk = Page::private(context, desk_len).map_err(cannot_pin(desk_len))?;
        desk.set(PATIENCE, all.timeout.as_nanos() as u64);
        let state = State {
            base: peers[own],
            len: len as u64,
            peers: tables.address(),
            teams: tables.address() + teams as u64,
            counters: tables.address() + 8 * size as u64,
            desk: desk.address(0),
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
            kernels_ring: Ring::new(desk.mapping().clone(), PAYLOAD_LEN),
            desk,
            hosts_ring: Ring::new(Mapping::private(Ring::len(HOST_PAYLOAD_LEN))?, HOST_PAYLOAD_LEN),
            hosts_tickets: AtomicU64::new(0),
            agent: OnceLock::new(),
            kernel,
            stream: context.stream().map_err(driver_error)?,
            result: Mutex::default(),
            leaver: OnceLock::new(),
            timeout: all.timeout,
            tables,
            backing,
        };
        memory.warn(all, options);
        Ok(memory)
    }

    fn warn(&self, all: &Group, options: &Options) {
        if self.own_view().is_none() {
            return;
        }
        let (own, mut engine) = (all.rank(), all.shared().peek());
        let is_indirect = |route: &crate::Route| {
            route.memory == Kind::Gpu && route.paths.first() != Some(&Path::CudaIpc)
        };
        let indirect = engine.routes().into_iter().find(is_indirect).map(|route| route.ranks[1]);
        let why = match indirect.or(self.peers.iter().position(|&heap| heap == 0)) {
            _ if !options.maps => "mapping peers has been turned off".into(),
            Some(rank) if indirect.is_some() => {
                format!("ranks {own} and {rank} have no direct path between their GPUs")
            }
            Some(rank) => {
                format!("ranks {own} and {rank} have no direct path between their memories")
            }
            None => "a GPU has no room for it, or two other ranks have no direct path".into(),
        };
        engine.report_heap_in_host_memory(&why);
    }

    pub(super) fn rank(&self) -> usize {
        self.state.rank as usize
    }

    pub(super) fn own_view(&self) -> Option<&Mapping> {
        self.views[self.rank()].as_ref()
    }

    /// The page that all ranks share, if every heap is mapped.
    pub(super) fn commons(&self) -> Option<&Page> {
        match &self.backing {
            Backing::Shared(circle) if self.state.has_unmapped == 0 => Some(&circle.page),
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

    /// Tells device code of a team, or with no members that it is gone.
    pub(super) fn list_team(&self, team: usize, members: &[usize]) -> Result<()> {
        let place = members.iter().position(|&it| it == self.rank()).unwrap_or_default();
        let row: Vec<_> =
            [members.len(), place].iter().chain(members).map(|&it| it as u32).collect();
        let start = (self.state.teams - self.tables.address()) as usize;
        let offset = start + 4 * team * (self.peers.len() + 2);
        self.tables.write(offset, row.as_bytes()).map_err(driver_error)
    }

    /// Fills a range of this rank's heap with zeroes.
    pub(super) fn zero(&self, offset: usize, len: usize) -> Result<()> {
        let zeroes = vec![0_u8; len.min(4 << 20)];
        (0..len).step_by(zeroes.len().max(1)).try_for_each(|done| {
            let to = self.state.base + (offset + done) as u64;
            // SAFETY: the range is the heap's, and the zeroes outlive the copy.
            unsafe { self.stream.copy(to, zeroes.as_ptr() as u64, zeroes.len().min(len - done)) }
                .and_then(|()| self.stream.synchronize())
                .map_err(driver_error)
        })
    }
}
