//! The set-up of some ranks that are to wait for each other's streams. It blocks until all have come.
//!
//! Each gets a *window* that the others' kernels can reach, and all get the same page for flags.

use std::sync::{Arc, LazyLock, Mutex, PoisonError, Weak};

use byway_proto::path::Path;
use byway_proto::route::{Fault, Site, Sites, Verdict};
use byway_sys::cuda::{GpuMemory, IpcHandle};
use byway_sys::os::Mapping;
use serde::{Deserialize, Serialize};

use super::Core;
use super::letterbox::{self, Letterbox};
use super::memory::{ALIGNMENT, Page};
use super::parley::Parley;
use crate::error::{Error, ErrorKind, Result};
use crate::gpu;
use crate::paths::os_fault;
use crate::paths::rdma::Window;

/// Tells this process from others, whose pids may be the same in another namespace.
static PROCESS: LazyLock<u64> = LazyLock::new(|| {
    letterbox::random().map_or_else(|_| fastrand::u64(..), |it| u128::from_le_bytes(it) as u64)
});
/// The windows in GPU memory, for ranks of this process to keep each other's alive as a mapping would.
static WINDOWS: Mutex<Vec<Weak<GpuMemory>>> = Mutex::new(Vec::new());

/// What a rank says of itself.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Card {
    pub gpu: [u8; 16],
    ordinal: u16,
    process: (u64, u32),
    /// Its GPU is to count as its own, whoever else is on it.
    pub separate: bool,
    letterbox: Option<letterbox::Address>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Offer {
    shares_memory: bool,
    staged: bool,
    /// `gpudirect` is the best path to every other rank.
    by_nic: bool,
    /// Its address and handle, if `cuda-ipc` leads to every other rank.
    window: Option<(u64, [[u8; 32]; 2])>,
}

/// Where the windows are.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Medium {
    Gpu,
    /// In pinned memory that the ranks share.
    Pinned,
    /// Each rank has pinned copies of its own, and of the page.
    Apart,
    /// Likewise, but its copies of the windows are on its GPU, where a NIC reaches them.
    Remote,
}

impl Medium {
    pub(super) fn path(self) -> Path {
        match self {
            Self::Gpu => Path::CudaIpc,
            Self::Remote => Path::GpuDirect,
            Self::Pinned | Self::Apart => Path::Staged,
        }
    }
}

/// What a circle is to have.
pub(crate) struct Wish {
    /// Tells its messages from those of other circles.
    pub purpose: u64,
    pub page_len: usize,
    /// On a GPU, and in host memory.
    pub window_lens: [usize; 2],
    pub users: Users,
}

/// What a circle is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Users {
    /// Two ranks, which need not share memory.
    Pair,
    /// Only one rank on each GPU runs kernels on the others' windows.
    Board,
    /// Every rank does, and the windows may be on GPUs or must not.
    Heap { on_gpus: bool },
}

pub(crate) struct Circle {
    pub cards: Vec<Card>,
    /// This rank's place among them.
    pub own: usize,
    pub medium: Medium,
    pub page: Page,
    /// Their addresses here, or 0 for those that this rank does not use.
    pub windows: Vec<u64>,
    pub window_len: usize,
    /// All the windows, unless they are on GPUs.
    pub pinned: Option<Page>,
    /// All the windows, if they are `Remote`.
    pub remote: Option<Arc<Window>>,
    _kept: Vec<Box<dyn Send + Sync>>,
}

impl Card {
    pub(super) fn is_here(&self) -> bool {
        self.process == (*PROCESS, std::process::id())
    }

    /// Whether a kernel that spins for this rank would keep it, or its process, from the GPU.
    pub(super) fn crowds(&self, own: &Card) -> bool {
        self.gpu == own.gpu && !(self.is_here() && (self.separate || own.separate))
    }
}

/// One name for each GPU that is to count as one.
pub(super) fn gpus(cards: &[Card]) -> Vec<([u8; 16], usize)> {
    let separate = cards.iter().any(|card| card.separate);
    cards.iter().enumerate().map(|(at, card)| (card.gpu, if separate { at } else { 0 })).collect()
}

pub(super) fn failure(fault: Fault) -> Error {
    Error::new(ErrorKind::Gpu, format!("cannot set up GPU streams: {}", fault.evidence))
}

struct Setup<'a> {
    core: &'a Core,
    parley: Parley<'a>,
    wish: &'a Wish,
    cards: Vec<Card>,
}

impl Circle {
    /// `members` are places in the group, in order. `None` if the wish cannot be met.
    pub(crate) fn form(core: &Core, members: &[usize], wish: &Wish) -> Result<Option<Self>> {
        let (parley, letterbox) = (Parley::new(core, members, wish.purpose), Letterbox::open());
        let ordinal = core.context.ordinal();
        let cards = parley.swap(Card {
            gpu: core.context.driver().uuid(ordinal).map_err(gpu::fault).map_err(failure)?,
            ordinal: ordinal as u16,
            process: (*PROCESS, std::process::id()),
            separate: core.separate,
            letterbox: letterbox.as_ref().ok().map(|letterbox| letterbox.address),
        })?;
        let setup = Setup { core, parley, wish, cards };
        let (offer, window) = setup.offer()?;
        let window = window.map(|window| core.janitor.adopt(window));
        let offers = setup.parley.swap(offer)?;
        let shared = match offers.iter().all(|offer| offer.shares_memory) {
            true => setup.share(letterbox.ok())?,
            false => None,
        };
        let handles: Option<Vec<_>> = offers.iter().map(|offer| offer.window).collect();
        if let (Some(shared), Some(handles), Some(_)) = (&shared, handles, &window)
            && let Some(circle) = setup.confirm(setup.on_gpus(shared, &handles))?
        {
            return Ok(Some(circle));
        }
        // A path that has just been retired may be an error in strict mode.
        setup.routes()?;
        let staged = offers.iter().all(|offer| offer.staged);
        if let Some(shared) = shared.filter(|_| staged)
            && let Some(circle) = setup.confirm(setup.in_host_memory(&shared, Medium::Pinned))?
        {
            return Ok(Some(circle));
        } else if wish.users != Users::Pair {
            return Ok(None);
        } else if offers.iter().all(|offer| offer.by_nic)
            && let Some(circle) = setup.for_nics()?
        {
            return Ok(Some(circle));
        } else if !staged {
            let peer = setup.parley.rank_at(1 - setup.parley.own);
            let text = format!(
                "streams cannot use `cuda-ipc` with rank {peer}, nor is `staged` on the route"
            );
            return Err(Error::new(ErrorKind::NoPath, text).about(peer));
        }
        let private = Mapping::private(setup.len()).map_err(os_fault);
        private.and_then(|it| setup.in_host_memory(&it, Medium::Apart)).map(Some).map_err(failure)
    }
}

impl Setup<'_> {
    fn page_len(&self) -> usize {
        self.wish.page_len.next_multiple_of(ALIGNMENT)
    }

    /// Of the page and all the windows. What is never pinned costs nothing.
    fn len(&self) -> usize {
        self.page_len() + self.cards.len() * self.wish.window_lens[1]
    }

    fn sites(&self, at: usize) -> Sites {
        let [own, peer] = [self.parley.own, at].map(|at| usize::from(self.cards[at].ordinal));
        Sites { own: Site::gpu(own), peer: Site::gpu(peer.min(Site::MAX_GPU)) }
    }

    /// Whether a rank runs kernels on the others' windows.
    fn reaches(&self, at: usize) -> bool {
        let gpus = gpus(&self.cards);
        self.wish.users != Users::Board || !gpus[..at].contains(&gpus[at])
    }

    /// The host paths and the GPU paths to each other rank, once they are proved.
    fn routes(&self) -> Result<Vec<[Vec<Path>; 2]>> {
        let peers = || self.parley.others().map(|at| (self.parley.rank_at(at), self.sites(at)));
        // All the proofs begin before any is waited for.
        for (rank, sites) in peers() {
            self.core.shared.lock().proved_paths(rank, sites).transpose()?;
        }
        let paths = |rank, sites| self.parley.wait(rank, |engine| engine.proved_paths(rank, sites));
        peers().map(|(rank, sites)| Ok([paths(rank, Sites::HOST)?, paths(rank, sites)?])).collect()
    }

    fn offer(&self) -> Result<(Offer, Option<Arc<GpuMemory>>)> {
        let (routes, context) = (self.routes()?, self.core.context);
        let maps = routes.iter().all(|[_, gpu]| gpu.first() == Some(&Path::CudaIpc));
        let wanted = maps && self.wish.users != Users::Heap { on_gpus: false };
        let window =
            wanted.then(|| context.alloc(self.wish.window_lens[0]).map(Arc::new).ok()).flatten();
        if let Some(window) = &window {
            let mut windows = WINDOWS.lock().unwrap_or_else(PoisonError::into_inner);
            windows.retain(|window| window.strong_count() > 0);
            windows.push(Arc::downgrade(window));
        }
        let export = |window: &Arc<GpuMemory>| {
            let handle = context.export(window.address()).ok()?;
            Some((window.address(), zerocopy::transmute!(handle.0)))
        };
        let offer = Offer {
            shares_memory: maps || routes.iter().all(|[host, _]| host.contains(&Path::Shm)),
            staged: routes.iter().all(|[_, gpu]| gpu.contains(&Path::Staged)),
            by_nic: routes.iter().all(|[_, gpu]| gpu.first() == Some(&Path::GpuDirect)),
            window: window.as_ref().and_then(export),
        };
        Ok((offer, window))
    }

    /// The first rank makes the memory, and posts it to the others.
    fn share(&self, letterbox: Option<Letterbox>) -> Result<Option<Mapping>> {
        let made = (self.parley.own == 0).then(|| Mapping::create(self.len()).ok()).flatten();
        for card in &self.cards[1..] {
            if let (Some(address), Some((_, file))) = (card.letterbox, &made) {
                // Its rank finds that nothing has come.
                let _ = address.post(file);
            }
        }
        self.parley.swap(())?;
        let taken = || Mapping::open(letterbox?.take().ok()?, self.len()).ok();
        let mapping = made.map(|(mapping, _)| mapping).or_else(taken);
        let all = self.parley.swap(mapping.is_some())?;
        Ok(mapping.filter(|_| !all.contains(&false)))
    }

    fn circle(&self, whole: &Mapping, medium: Medium) -> Result<Circle, Fault> {
        Ok(Circle {
            cards: self.cards.clone(),
            own: self.parley.own,
            medium,
            page: Page::pin(self.core.context, whole, 0..self.page_len())?,
            windows: vec![0; self.cards.len()],
            window_len: self.wish.window_lens[usize::from(medium.path() == Path::Staged)],
            pinned: None,
            remote: None,
            _kept: Vec::new(),
        })
    }

    fn on_gpus(&self, shared: &Mapping, handles: &[(u64, [[u8; 32]; 2])]) -> Result<Circle, Fault> {
        let (mut circle, own) = (self.circle(shared, Medium::Gpu)?, self.parley.own);
        let mut fault = None;
        for (at, &(address, handle)) in handles.iter().enumerate() {
            if at == own || self.reaches(own) {
                match self.map(at, address, IpcHandle(zerocopy::transmute!(handle))) {
                    Ok((address, kept)) => {
                        circle.windows[at] = address;
                        circle._kept.push(kept);
                    }
                    Err(error) => fault = Some(self.retire(at, error)),
                }
            }
        }
        let Some(fault) = fault else { return Ok(circle) };
        drop(self.core.janitor.adopt(circle));
        Err(fault)
    }

    fn map(
        &self,
        at: usize,
        address: u64,
        handle: IpcHandle,
    ) -> Result<(u64, Box<dyn Send + Sync>), Fault> {
        let context = self.core.context;
        if !self.cards[at].is_here() {
            let mapping = context.import(&handle).map_err(gpu::fault)?;
            return Ok((mapping.address(), Box::new(mapping)));
        }
        let windows = WINDOWS.lock().unwrap_or_else(PoisonError::into_inner).clone();
        let mut live =
            windows.iter().filter_map(Weak::upgrade).map(|it| self.core.janitor.adopt(it));
        let gone = || Fault::new(Verdict::NotTestable, "the peer's window is gone");
        let window = live.find(|window| window.address() == address).ok_or_else(gone)?;
        context.enable_peer(window.context()).map_err(gpu::fault)?;
        Ok((address, Box::new(Arc::clone(&window))))
    }

    fn in_host_memory(&self, whole: &Mapping, medium: Medium) -> Result<Circle, Fault> {
        let (own, len) = (self.parley.own, self.wish.window_lens[1]);
        let used = if self.reaches(own) { 0..self.cards.len() } else { own..own + 1 };
        let [start, end] = [used.start, used.end].map(|at| self.page_len() + at * len);
        let mut circle = self.circle(whole, medium)?;
        let pinned = match Page::pin(self.core.context, whole, start..end) {
            Ok(pinned) => pinned,
            Err(fault) => {
                drop(self.core.janitor.adopt(circle));
                return Err(fault);
            }
        };
        used.enumerate().for_each(|(index, at)| circle.windows[at] = pinned.address(index * len));
        circle.pinned = Some(pinned);
        Ok(circle)
    }

    /// `None` unless both ranks of a pair can register their windows.
    fn for_nics(&self) -> Result<Option<Circle>> {
        let (Core { context, janitor, shared, .. }, len) = (self.core, self.wish.window_lens[0]);
        let (rank, sites) =
            (self.parley.rank_at(1 - self.parley.own), self.sites(1 - self.parley.own));
        let mut circle = None;
        if let Some(window) =
            context.alloc(2 * len).ok().and_then(|it| Window::new(janitor.adopt(it)))
            && shared.lock().hold_window(rank, sites, &window)?
            && let Ok(page) = Mapping::private(self.page_len())
            && let Ok(made) = self.circle(&page, Medium::Remote)
        {
            let windows = vec![window.address(), window.address() + len as u64];
            circle = Some(janitor.adopt(Circle { windows, remote: Some(window), ..made }));
        }
        let all_made = !self.parley.swap(circle.is_some())?.contains(&false);
        Ok(circle.filter(|_| all_made).map(|circle| circle.keep()))
    }

    /// Takes `cuda-ipc` off the route to a rank, which warns of it.
    fn retire(&self, at: usize, fault: Fault) -> Fault {
        let (rank, own) = (self.parley.rank_at(at), self.parley.rank_at(self.parley.own));
        let mut engine = self.core.shared.lock();
        if at != self.parley.own && engine.check_present(rank).is_ok() {
            engine.retire(rank, self.sites(at), Path::CudaIpc, fault.clone().on_rank(own), true);
        }
        fault
    }

    /// Gives the circle if every rank has one, and kernels move bytes through its windows unchanged.
    fn confirm(&self, circle: Result<Circle, Fault>) -> Result<Option<Circle>> {
        let circle = circle.ok().map(|circle| self.core.janitor.adopt(circle));
        let all_made = !self.parley.swap(circle.is_some())?.contains(&false);
        let Some(circle) = circle.filter(|_| all_made) else { return Ok(None) };
        let writers: Vec<_> = (0..self.cards.len()).filter(|&at| self.reaches(at)).collect();
        let faults = super::proof::prove(&self.parley, &circle, &writers)?;
        let all_passed = !self.parley.swap(faults.is_empty())?.contains(&false);
        for (at, fault) in faults.into_iter().filter(|_| circle.medium == Medium::Gpu) {
            self.retire(at, fault);
        }
        Ok(all_passed.then(|| circle.keep()))
    }
}
