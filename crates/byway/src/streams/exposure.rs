//! Lets the workers of a board use a rank's own buffers, instead of its window.
//!
//! The owner lists an allocation on the board when it meets it a second time. Each worker's valet maps
//! it and says so, and only then do the owner's calls name it. So no call waits for a mapping, and one
//! that fails costs a copy and nothing else.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use byway_sys::cuda::{Allocation, Context, IpcHandle, IpcMapping};
use rustc_hash::{FxHashMap, FxHashSet};

use super::Core;
use super::board::{Board, CHANGES, seat};
use super::circle::Medium;
use crate::gpu;
use crate::kernels::{EXPORTS, MEMBERS};
use crate::paths::Deferred;
use crate::region::Region;

/// A listing is its generation, which is 0 while there is none, the address and the handle.
const LISTING_LEN: usize = 80;
/// How many allocations are remembered as met once.
const MET: usize = 4096;
/// While this many mappings wait to be closed, and keep freed memory from the GPU, no more are made.
const CLOSING: usize = 8;
/// How long an allocation is tried again while the mapping of a freed one is in its way.
const OBSTRUCTED: Duration = Duration::from_secs(10);

fn listing(owner: usize, index: usize) -> usize {
    seat(MEMBERS) + (owner * EXPORTS + index) * LISTING_LEN
}

/// A worker's table of where it has mapped each listing. Another follows, of their generations.
pub(super) fn mappings(size: usize, worker: usize) -> usize {
    listing(size, 0) + worker * 2 * table_len(size)
}

fn table_len(size: usize) -> usize {
    size * EXPORTS * 8
}

/// The length of a board.
pub(super) fn end(size: usize) -> usize {
    mappings(size, size)
}

/// Where a worker says that it has mapped a listing: the address, and the generation.
fn receipt(board: &Board, worker: usize, owner: usize, index: usize) -> [usize; 2] {
    let size = board.circle.cards.len();
    let address = mappings(size, worker) + (owner * EXPORTS + index) * 8;
    [address, address + table_len(size)]
}

#[derive(Default)]
struct Listed {
    /// By index, each with its generation.
    allocations: Vec<Option<(Allocation, u64)>>,
    met: FxHashSet<u64>,
}

/// The owner's side.
#[derive(Default)]
pub(super) struct Exports(Mutex<Listed>);

impl Exports {
    fn lock(&self) -> MutexGuard<'_, Listed> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// What a record says of each buffer: its listing and its offset there, or 0.
    pub(super) fn entries(&self, board: &Board, core: &Core, buffers: [Region; 2]) -> [u64; 2] {
        if board.circle.medium != Medium::Gpu || board.other_workers().next().is_none() {
            return [0; 2];
        }
        let (mut listed, mut last) = (self.lock(), None::<(Allocation, Option<usize>)>);
        buffers.map(|buffer| {
            let within = |(it, _): &(Allocation, _)| {
                (it.base..it.base + it.len as u64).contains(&buffer.address())
            };
            let found = last.filter(within).or_else(|| {
                let allocation = gpu::allocation_at(buffer.gpu()?.driver(), buffer.address())?;
                Some((allocation, listed.look_up(board, core, allocation)))
            });
            last = found;
            match found {
                Some((it, Some(index))) => (index as u64 + 1) << 48 | (buffer.address() - it.base),
                _ => 0,
            }
        })
    }

    /// Withdraws the allocations that have been freed.
    pub(super) fn sweep(&self, board: &Board, context: &Context) {
        // The driver may block, and a call must not wait for that here.
        let known = self.lock().allocations.clone();
        for (allocation, _) in known.into_iter().flatten() {
            if gpu::allocation_at(context.driver(), allocation.base)
                .is_none_or(|now| now.id != allocation.id)
            {
                self.lock().withdraw(board, |it| it.id == allocation.id);
            }
        }
    }
}

impl Listed {
    fn withdraw(&mut self, board: &Board, is_freed: impl Fn(&Allocation) -> bool) {
        let (page, own) = (&board.circle.page, board.circle.own);
        for (index, entry) in self.allocations.iter_mut().enumerate() {
            if entry.take_if(|(it, _)| is_freed(it)).is_some() {
                page.set(listing(own, index), 0);
                page.word(seat(own) + CHANGES).fetch_add(1, SeqCst);
            }
        }
    }

    /// Its index, once every worker has mapped it.
    fn look_up(&mut self, board: &Board, core: &Core, allocation: Allocation) -> Option<usize> {
        let (page, own) = (&board.circle.page, board.circle.own);
        let mut entries =
            self.allocations.iter().enumerate().filter_map(|(at, it)| Some((at, (*it)?)));
        if let Some((index, (_, generation))) = entries.find(|(_, (it, _))| it.id == allocation.id)
        {
            let has_it = |worker| page.get(receipt(board, worker, own, index)[1]) == generation;
            return board.other_workers().all(has_it).then_some(index);
        }
        if self.met.len() == MET {
            self.met.clear();
        }
        // What had any of its addresses has been freed, and would keep it from being mapped.
        let end = |it: &Allocation| it.base + it.len as u64;
        self.withdraw(board, |it| it.base < end(&allocation) && allocation.base < end(it));
        if !allocation.legacy_ipc || self.met.insert(allocation.id) {
            return None;
        }
        let index = self.allocations.iter().take_while(|it| it.is_some()).count();
        let handle = (index < EXPORTS).then(|| core.context.export(allocation.base).ok())??;
        // An id is never used again, so it serves as the generation.
        let (at, generation) = (listing(own, index), allocation.id + 1);
        page.set(at + 8, allocation.base);
        page.mapping().write(at + 16, &handle.0);
        page.set(at, generation);
        page.word(seat(own) + CHANGES).fetch_add(1, SeqCst);
        self.allocations.resize(self.allocations.len().max(index + 1), None);
        self.allocations[index] = Some((allocation, generation));
        None
    }
}

type Import = Deferred<(IpcMapping, Arc<()>)>;

/// A worker's side.
pub(super) struct Imports {
    /// By owner and index: the generation last seen, and its mapping.
    mapped: Vec<(u64, Option<Import>)>,
    /// Each mapping has a share of it until it is closed.
    open: Arc<()>,
    /// By owner and generation: when a mapping was first obstructed, and when it is to be tried again.
    obstructed: FxHashMap<(usize, u64), [Instant; 2]>,
}

/// It changes whenever another rank's listings do.
pub(super) fn changes(board: &Board) -> u64 {
    let each = board.others().map(|owner| board.circle.page.get(seat(owner) + CHANGES));
    each.fold(0, u64::wrapping_add)
}

impl Imports {
    pub(super) fn new(board: &Board) -> Self {
        let mapped = (0..board.circle.cards.len() * EXPORTS).map(|_| (0, None)).collect();
        Self { mapped, open: Arc::default(), obstructed: FxHashMap::default() }
    }

    /// Maps what is newly listed, and lets go of what no longer is. Returns whether that is all done.
    pub(super) fn serve(&mut self, board: &Board, core: &Core) -> bool {
        let (page, mut done, now) = (&board.circle.page, true, Instant::now());
        let obstructed = std::mem::take(&mut self.obstructed);
        for (owner, index) in
            board.others().flat_map(|owner| (0..EXPORTS).map(move |at| (owner, at)))
        {
            let (at, place) = (listing(owner, index), owner * EXPORTS + index);
            let generation = page.get(at);
            if generation == self.mapped[place].0 {
                continue;
            }
            self.mapped[place] = (0, None);
            let (mut address, mut handle) = (page.get(at + 8), IpcHandle([0; 64]));
            page.mapping().read(at + 16, &mut handle.0);
            let in_use = self.mapped.iter().filter(|(_, mapping)| mapping.is_some()).count();
            let [since, due] = obstructed.get(&(owner, generation)).copied().unwrap_or([now; 2]);
            if generation == 0 {
                continue;
            } else if now < due {
                self.obstructed.insert((owner, generation), [since, due]);
                continue;
            } else if page.get(at) != generation || Arc::strong_count(&self.open) > in_use + CLOSING
            {
                done = false;
                continue;
            }
            let is_here = board.circle.cards[owner].is_here();
            match (!is_here).then(|| core.context.import(&handle)).transpose() {
                Ok(None) => self.mapped[place].0 = generation,
                Ok(Some(mapping)) => {
                    address = mapping.address();
                    let import = core.janitor.adopt((mapping, self.open.clone()));
                    self.mapped[place] = (generation, Some(import));
                }
                Err(error) if error.code == gpu::ALREADY_MAPPED && now < since + OBSTRUCTED => {
                    self.obstructed.insert((owner, generation), [since, now + (now - since) / 2]);
                    continue;
                }
                Err(error) => {
                    core.shared.peek().report_unmapped(core.roll.members[owner].rank, &error);
                    self.mapped[place].0 = generation;
                    continue;
                }
            }
            let [its_address, its_generation] = receipt(board, board.circle.own, owner, index);
            page.set(its_address, address);
            page.set(its_generation, generation);
        }
        done && self.obstructed.is_empty()
    }
}
