//! The registration cache, which lets the worker of ranks that are all on one GPU use a rank's own buffers
//! instead of its staging buffer.
//!
//! The owner lists an allocation in the sync page when it meets it a second time. Each worker's registration
//! thread attaches it and says so, and only then do the owner's calls name it. So no call waits for a
//! mapping, and one that fails costs a copy and nothing else.

use std::sync::Mutex;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use byway_base::clock::Instant;
use byway_base::log::Level;
use byway_base::thread::Locked;
use byway_sys::cuda::{Allocation, Context};
use byway_transport::gpu;
use byway_transport::memory::Region;
use byway_transport::memory::ipc::{Attached, Export};
use rustc_hash::{FxHashMap, FxHashSet};
use zerocopy::{FromZeros, IntoBytes};

use super::sync_page::{CHANGES, SyncPage, listing, slot};
use crate::connection::Placement;
use crate::device::Device;
use crate::kernels::EXPORTS;

/// The most bytes that a rank lists. The worker's mapping keeps them from the GPU for a while after a free.
const MOST_LISTED: usize = 256 << 20;
/// How many allocations are remembered as met once.
const MET: usize = 4096;
/// How long an allocation is tried again while the mapping of a freed one is in its way.
const OBSTRUCTED: Duration = Duration::from_secs(10);

#[derive(Default)]
struct Listed {
    /// By index.
    allocations: Vec<Option<Allocation>>,
    met: FxHashSet<u64>,
}

/// An id is never used again, so it can tell a listing from the last at its index.
fn generation(allocation: &Allocation) -> u64 {
    allocation.id + 1
}

/// The owner's side.
#[derive(Default)]
pub(super) struct Exports(Mutex<Listed>);

impl Exports {
    /// What a record says of each buffer: its listing and its offset there, or 0.
    pub(super) fn entries(
        &self,
        page: &SyncPage,
        context: &Context,
        buffers: [Region; 2],
    ) -> [u64; 2] {
        if page.connection().placement() != Placement::Gpu || !page.is_follower() {
            return [0; 2];
        }
        let (mut listed, mut last) = (self.0.locked(), None::<(Allocation, Option<usize>)>);
        buffers.map(|buffer| {
            let within = |(it, _): &(Allocation, _)| {
                (it.base..it.base + it.len as u64).contains(&buffer.address())
            };
            last = last.filter(within).or_else(|| {
                let allocation = gpu::allocation_at(buffer.gpu()?.driver(), buffer.address())?;
                Some((allocation, listed.look_up(page, context, allocation)))
            });
            match last {
                Some((it, Some(index))) => (index as u64 + 1) << 48 | (buffer.address() - it.base),
                _ => 0,
            }
        })
    }

    /// Withdraws the allocations that have been freed.
    pub(super) fn sweep(&self, page: &SyncPage, context: &Context) {
        // The driver may block, and a call must not wait for that here.
        let known = self.0.locked().allocations.clone();
        for allocation in known.into_iter().flatten() {
            if gpu::allocation_at(context.driver(), allocation.base)
                .is_none_or(|now| now.id != allocation.id)
            {
                self.0.locked().withdraw(page, |it| it.id == allocation.id);
            }
        }
    }
}

impl Listed {
    fn withdraw(&mut self, page: &SyncPage, is_freed: impl Fn(&Allocation) -> bool) {
        for (index, entry) in self.allocations.iter_mut().enumerate() {
            if entry.take_if(|it| is_freed(it)).is_some() {
                page.set(listing(page.own(), index), 0);
                page.word(page.in_own_slot(CHANGES)).fetch_add(1, SeqCst);
            }
        }
    }

    /// Its index, once every worker has mapped it.
    fn look_up(
        &mut self,
        page: &SyncPage,
        context: &Context,
        allocation: Allocation,
    ) -> Option<usize> {
        if let Some(index) =
            self.allocations.iter().position(|it| it.is_some_and(|it| it.id == allocation.id))
        {
            let has_it = |worker| {
                page.get(page.mapping_of(worker, page.own(), index)[1]) == generation(&allocation)
            };
            return page.other_workers().all(has_it).then_some(index);
        } else if self.met.len() == MET {
            self.met.clear();
        }
        // What had any of its addresses has been freed, and would keep it from being mapped.
        let end = |it: &Allocation| it.base + it.len as u64;
        self.withdraw(page, |it| it.base < end(&allocation) && allocation.base < end(it));
        let listed: usize = self.allocations.iter().flatten().map(|it| it.len).sum();
        if !allocation.legacy_ipc
            || self.met.insert(allocation.id)
            || listed + allocation.len > MOST_LISTED
        {
            return None;
        }
        let index = self.allocations.iter().take_while(|it| it.is_some()).count();
        let export = (index < EXPORTS).then(|| Export::new(context, &allocation).ok())??;
        page.mapping().write(listing(page.own(), index) + 8, export.as_bytes());
        page.set(listing(page.own(), index), generation(&allocation));
        page.word(page.in_own_slot(CHANGES)).fetch_add(1, SeqCst);
        self.allocations.resize(self.allocations.len().max(index + 1), None);
        self.allocations[index] = Some(allocation);
        None
    }
}

/// It changes whenever another rank's listings do.
pub(super) fn changes(page: &SyncPage) -> u64 {
    page.others().map(|owner| page.get(slot(owner) + CHANGES)).fold(0, u64::wrapping_add)
}

/// A worker's side.
#[derive(Default)]
pub(super) struct Imports {
    /// By owner and index: the generation last seen, and its mapping.
    mapped: FxHashMap<(usize, usize), (u64, Option<Attached>)>,
    /// By owner and generation: when a mapping was first obstructed, and when it is to be tried again.
    obstructed: FxHashMap<(usize, u64), [Instant; 2]>,
}

impl Imports {
    /// Attaches what is newly listed, and lets go of what no longer is. Returns whether that is all done.
    pub(super) fn update(&mut self, page: &SyncPage, device: &Device, now: Instant) -> bool {
        self.mapped.retain(|&(owner, index), (generation, _)| {
            page.get(listing(owner, index)) == *generation
        });
        let (obstructed, mut is_done) = (std::mem::take(&mut self.obstructed), true);
        for (owner, index) in
            page.others().flat_map(|owner| (0..EXPORTS).map(move |at| (owner, at)))
        {
            let (at, mut export) = (listing(owner, index), Export::new_zeroed());
            let generation = page.get(at);
            if generation == 0
                || self.mapped.get(&(owner, index)).is_some_and(|it| it.0 == generation)
            {
                continue;
            }
            page.mapping().read(at + 8, export.as_mut_bytes());
            let [since, due] = obstructed.get(&(owner, generation)).copied().unwrap_or([now; 2]);
            if now < due {
                self.obstructed.insert((owner, generation), [since, due]);
                continue;
            } else if page.get(at) != generation || !Attached::has_room() {
                is_done = false;
                continue;
            }
            match Attached::new(device.context(), &export) {
                Ok(attached) => {
                    let [its_address, its_generation] = page.mapping_of(page.own(), owner, index);
                    page.set(its_address, attached.address());
                    page.set(its_generation, generation);
                    self.mapped.insert((owner, index), (generation, Some(attached)));
                }
                Err(error) if error.code == gpu::ALREADY_MAPPED && now < since + OBSTRUCTED => {
                    self.obstructed.insert((owner, generation), [since, now + (now - since) / 2]);
                }
                Err(error) => {
                    let group = device.group();
                    let [own, peer] = [group.own(), owner].map(|it| group.rank_of(it));
                    device.log().say(Level::Info, format_args!(
                        "rank {own} cannot map a GPU buffer of rank {peer}, so collectives copy it once more: {error}"
                    ));
                    self.mapped.insert((owner, index), (generation, None));
                }
            }
        }
        is_done && self.obstructed.is_empty()
    }
}
