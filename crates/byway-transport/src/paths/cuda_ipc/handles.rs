//! The allocations that a pair's messages keep attached.

use byway_proto::frame::{MoveId, Side};
use byway_proto::route::{Fault, Verdict};
use byway_sys::cuda::{Context, Driver};
use serde::{Deserialize, Serialize};

use crate::gpu;
use crate::memory::ipc::{Attached, Export, Unexportable};
use crate::memory::{CopyQueue, Region, Task};
use crate::paths::Scope;
use crate::paths::kit::gpu_failure;

type Imported = Result<PeerBuffer, (Scope, Fault)>;

/// The most allocations that one peer keeps attached.
const CAPACITY: usize = 256;

/// A buffer in an exported allocation.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Place {
    allocation: Export,
    offset: u64,
}

/// What the peer may have attached, least recently used first.
#[derive(Default)]
pub(super) struct Exports(Vec<(Export, &'static Driver)>);

impl Exports {
    /// Exports the allocation that holds `region`. Calls `forget` with ids that the peer must let go of.
    pub(super) fn export(
        &mut self,
        region: Region,
        mut forget: impl FnMut(u64),
    ) -> Result<Place, Unexportable> {
        let context = region.gpu().ok_or(Unexportable::Kind)?;
        let found =
            gpu::allocation_at(context.driver(), region.address()).ok_or(Unexportable::Kind)?;
        let allocation = match self.0.iter().rposition(|(known, _)| known.id() == found.id) {
            Some(at) => self.0.remove(at).0,
            None => {
                let new = Export::new(context, &found)?;
                self.sweep(&mut forget);
                if self.0.len() == CAPACITY {
                    forget(self.0.remove(0).0.id());
                }
                new
            }
        };
        self.0.push((allocation, context.driver()));
        Ok(Place { allocation, offset: region.address() - allocation.base() })
    }

    /// Drops the allocations that have been freed.
    pub(super) fn sweep(&mut self, forget: impl FnMut(u64)) {
        self.0
            .extract_if(.., |(known, driver)| !known.is_live(driver))
            .map(|it| it.0.id())
            .for_each(forget);
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// A move that waits for the peer's buffer to be attached, with what is to be done then.
struct Waiting<T> {
    side: Side,
    id: MoveId,
    context: &'static Context,
    place: Place,
    task: Task<Result<Attached, (Scope, Fault)>>,
    is_forgotten: bool,
    then: T,
}

/// The peer's buffer as it appears here, for as long as the allocation stays attached.
pub(super) struct PeerBuffer {
    address: u64,
    context: &'static Context,
    _attached: Attached,
}

impl PeerBuffer {
    fn new(context: &'static Context, place: Place, attached: Attached) -> Self {
        Self {
            address: attached.address().wrapping_add(place.offset),
            context,
            _attached: attached,
        }
    }

    /// # Safety
    /// This outlasts the region, which is only handed to the driver. That checks it against the mapping.
    pub(super) unsafe fn lend(&self, len: usize) -> Region {
        // SAFETY: the caller's promise.
        unsafe { Region::new(self.address, len, Some(self.context)) }
    }
}

/// The peer's allocations, by id and by the context that has attached them.
pub(super) struct Imports<T> {
    kept: Vec<(u64, &'static Context, Attached)>,
    waiting: Vec<Waiting<T>>,
    copies: CopyQueue,
}

impl<T> Imports<T> {
    pub(super) fn new(copies: &CopyQueue) -> Self {
        Self { kept: Vec::new(), waiting: Vec::new(), copies: copies.clone() }
    }

    fn find(&self, context: &Context, place: Place) -> Option<&Attached> {
        let is_it =
            |(id, by, _): &&(u64, &Context, _)| *id == place.allocation.id() && *by == context;
        self.kept.iter().rfind(is_it).map(|(.., attached)| attached)
    }

    /// Gives the buffer if it is attached, and otherwise has [`poll`](Self::poll) give it later.
    pub(super) fn attach(
        &mut self,
        (side, id): (Side, MoveId),
        context: &'static Context,
        place: Place,
        is_users: bool,
        then: T,
    ) -> Option<(T, PeerBuffer)> {
        if let Some(attached) = self.find(context, place) {
            return Some((then, PeerBuffer::new(context, place, attached.clone())));
        }
        let task = self.copies.call(move || {
            if is_users && !Attached::has_room() {
                let fault = Fault::new(Verdict::NotTestable, "too many mappings wait to be closed");
                return Err((Scope::Buffer, fault));
            }
            Attached::new(context, &place.allocation).map_err(gpu_failure)
        });
        self.waiting.push(Waiting { side, id, context, place, task, is_forgotten: false, then });
        None
    }

    pub(super) fn poll(&mut self) -> Option<(T, Imported)> {
        let attached = self.waiting.first()?.task.take()?;
        let Waiting { context, place, is_forgotten, then, .. } = self.waiting.remove(0);
        if let (Ok(attached), false) =
            (&attached, is_forgotten || self.find(context, place).is_some())
        {
            self.kept.push((place.allocation.id(), context, attached.clone()));
        }
        Some((then, attached.map(|attached| PeerBuffer::new(context, place, attached))))
    }

    /// What is to be done with the moves that wait.
    pub(super) fn waiting(&mut self, side: Side, id: MoveId) -> impl Iterator<Item = &mut T> {
        self.waiting
            .iter_mut()
            .filter(move |it| (it.side, it.id) == (side, id))
            .map(|it| &mut it.then)
    }

    pub(super) fn is_waiting(&self) -> bool {
        !self.waiting.is_empty()
    }

    pub(super) fn stop(&mut self, side: Side, message: u64) {
        self.waiting.retain(|it| it.side != side || it.id.message != message);
    }

    pub(super) fn forget(&mut self, id: u64) {
        self.kept.retain(|(known, ..)| *known != id);
        self.waiting.iter_mut().for_each(|it| it.is_forgotten |= it.place.allocation.id() == id);
    }
}
