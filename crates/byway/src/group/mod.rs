//! Some of a world's ranks, with their own numbering and message space.

mod agreement;
mod batch;
mod collective;
mod exchange;
mod forming;
mod on_gpu;
mod on_stream;
mod request;

use std::sync::{Mutex, OnceLock};
use std::time::Duration;

use byway_base::error::{Error, ErrorKind, Result};
use byway_base::thread::Locked;
use byway_engine::{GroupHandle, GroupId, SharedEngine, Status};
use byway_gpu::{Options, Streams};

pub use batch::Batch;
pub use collective::{run_for, start_for};
pub use forming::Reservation;
pub(crate) use forming::form_anew;
pub use on_stream::{OnStream, StreamBatch};
pub use request::front::{Begun, Claim, Pending, begin_receive, resume, try_end};
pub use request::{Claimed, Request};

/// Ranks that send to each other and run collectives together. A [`World`](crate::World) is the
/// group of all, and the others share its connections.
///
/// Any number of threads may use it at once. Its calls number the ranks by their place in it, but
/// errors and routes by their place in the world. Dropping it discards its unreceived messages, and
/// waits for nobody, except up to five seconds for work that it has put on GPU streams.
pub struct Group {
    handle: GroupHandle,
    /// The ranks below this need no renumbering: all of the world's, and none of another group's.
    direct: usize,
    /// Made by the first collective on GPU memory, or the first call on a stream, under the options' lock.
    streams: OnceLock<Box<Streams>>,
    stream_options: Mutex<Options>,
}

impl Group {
    pub(crate) fn new(handle: GroupHandle) -> Self {
        let direct = if handle.id() == GroupId::WORLD { handle.size() } else { 0 };
        Self { handle, direct, streams: OnceLock::new(), stream_options: Mutex::default() }
    }

    /// This rank's number, from 0.
    #[inline]
    pub fn rank(&self) -> usize {
        self.handle.own()
    }

    /// The number of ranks.
    #[inline]
    pub fn size(&self) -> usize {
        self.handle.size()
    }

    /// Each rank's number in the world, or in the list that the world has last [formed](crate::World::form) a
    /// group from.
    pub fn world_ranks(&self) -> Vec<usize> {
        // A fork may have left the numbering locked.
        let of = if self.shared().is_own() { GroupHandle::rank_of } else { GroupHandle::index_of };
        (0..self.size()).map(|member| of(&self.handle, member)).collect()
    }

    /// Gives the name by which `byway status` calls the group. It is enough that one member does. Only the
    /// first 100 characters are kept.
    pub fn set_name(&self, name: &str) {
        if self.shared().is_own() {
            self.shared().peek().name_group(self.id(), name);
        }
    }

    /// Ends the group's operations with an error of kind `Aborted`, now and from now on, here and on
    /// the other members. Any thread may call it, and it waits for nobody.
    pub fn abort(&self) {
        self.abort_with(None);
    }

    pub(crate) fn abort_with(&self, cause: Option<Error>) {
        if self.shared().is_own() {
            self.shared().lock().abort_group(self.id(), cause);
            self.streams.get().into_iter().for_each(|streams| streams.request_check());
        }
    }

    /// For the fast paths: a member's rank in the world, and its id for the group.
    #[inline(always)]
    fn address_of(&self, rank: usize) -> Option<(usize, GroupId)> {
        match self.shared().is_own() {
            true if rank < self.direct => Some((rank, GroupId::WORLD)),
            true => self.handle.rank_map().members().get(rank).map(|it| (it.rank, it.id)),
            false => None,
        }
    }

    /// Fails unless this process may name `rank` in a call.
    #[inline]
    pub(crate) fn check_rank(&self, rank: usize) -> Result<()> {
        if rank < self.size() && self.shared().is_own() {
            Ok(())
        } else {
            Err(self.cannot_name(rank))
        }
    }

    #[cold]
    fn cannot_name(&self, rank: usize) -> Error {
        if !self.shared().is_own() {
            return Error::forked();
        }
        let (what, size) =
            (if self.id() == GroupId::WORLD { "world" } else { "group" }, self.size());
        let text = format!(
            "there is no rank {rank}: this {what} has {size} ranks, from 0 to {}",
            size - 1
        );
        Error::new(ErrorKind::NoSuchRank, text).about(rank)
    }

    /// The group's number for a rank of the world.
    #[inline]
    pub(crate) fn place_of(&self, rank: usize) -> usize {
        if self.direct > 0 { rank } else { self.handle.rank_map().place_of(rank).unwrap_or(rank) }
    }

    /// A status from the engine, in the group's numbering.
    #[inline]
    pub(crate) fn renumber(&self, status: Status) -> Status {
        Status::new(self.place_of(status.peer), status.tag, status.len, status.path)
    }

    #[inline(always)]
    pub(crate) fn handle(&self) -> &GroupHandle {
        &self.handle
    }

    #[inline(always)]
    pub(crate) fn id(&self) -> GroupId {
        self.handle.id()
    }

    #[inline(always)]
    pub(crate) fn shared(&self) -> &SharedEngine {
        self.handle.engine()
    }

    #[inline(always)]
    pub(crate) fn timeout(&self) -> Duration {
        self.handle.timeout()
    }

    /// It must come before any call on a GPU, and so must [`configure_streams`](Self::configure_streams).
    pub(crate) fn set_timeout(&mut self, timeout: Duration) {
        self.handle.set_timeout(timeout);
    }

    pub(crate) fn configure_streams(&self, change: impl FnOnce(&mut Options)) {
        change(&mut self.stream_options.locked());
    }

    pub(crate) fn stream_options(&self) -> Options {
        *self.stream_options.locked()
    }

    /// `None` until a call has used a GPU, and in a forked child.
    pub(crate) fn open_streams(&self) -> Option<&Streams> {
        self.streams.get().filter(|_| self.shared().is_own()).map(|streams| &**streams)
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        let streams = self.streams.take();
        if !self.shared().is_own() {
            // Its threads and its pinned memory are the parent's.
            return std::mem::forget(streams);
        }
        drop(streams);
        if self.id() != GroupId::WORLD {
            self.shared().lock().destroy_group(self.id());
        }
    }
}

impl std::fmt::Debug for Group {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Group")
            .field("rank", &self.rank())
            .field("size", &self.size())
            .finish_non_exhaustive()
    }
}
