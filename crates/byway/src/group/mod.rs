//! Some of a world's ranks, with their own numbering and message space.

mod batch;
mod collective;
mod exchange;
mod forming;
mod on_gpu;
mod on_stream;

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

pub use batch::Batch;
pub(crate) use on_gpu::OnGpu;
pub use on_stream::{OnStream, StreamBatch};

use crate::engine::{GroupId, Roll, Shared};
use crate::error::{Error, ErrorKind, Result};
use crate::message::Status;
use crate::paths::Janitor;
use crate::streams::{Fatal, Streams};

/// Ranks that send to each other and run collectives together. A [`World`](crate::World) is the
/// group of all, and the others share its connections.
///
/// Any number of threads may use it at once. Its calls number the ranks by their place in it, but
/// errors and routes by their place in the world. Dropping it discards its unreceived messages, and
/// waits for nobody, except up to five seconds for work that it has put on GPU streams.
pub struct Group {
    shared: Arc<Shared>,
    id: GroupId,
    pub(crate) roll: Arc<Roll>,
    /// The ranks below this can take the short cuts: all of the world's, and none of another group's.
    direct: usize,
    pub(crate) timeout: Duration,
    /// Whether the process ends rather than keep a failed output that could pass for a result.
    pub(crate) guarded: bool,
    /// What is called, in place of releasing streams, when the group fails.
    pub(crate) fatal: Option<Fatal>,
    pub(crate) janitor: Janitor,
    /// Made by the first collective on GPU memory, or the first call on a stream, under `opening`.
    pub(crate) streams: OnceLock<Box<Streams>>,
    opening: Mutex<()>,
    separate: AtomicBool,
}

impl Group {
    /// Opens a group whose id has been reserved.
    pub(crate) fn open(
        shared: Arc<Shared>,
        id: GroupId,
        roll: Roll,
        timeout: Duration,
        janitor: Janitor,
    ) -> Self {
        let (direct, roll) =
            (if id == GroupId::WORLD { roll.members.len() } else { 0 }, Arc::new(roll));
        shared.peek().open_group(id, roll.clone());
        let (guarded, fatal, streams, opening, separate) = Default::default();
        Self {
            shared,
            id,
            roll,
            direct,
            timeout,
            guarded,
            fatal,
            janitor,
            streams,
            opening,
            separate,
        }
    }

    /// This rank's number, from 0.
    #[inline]
    pub fn rank(&self) -> usize {
        self.roll.own
    }

    /// The number of ranks.
    #[inline]
    pub fn size(&self) -> usize {
        self.roll.members.len()
    }

    /// Each rank's number in the world.
    pub fn world_ranks(&self) -> Vec<usize> {
        self.roll.members.iter().map(|member| member.rank).collect()
    }

    /// Ends the group's operations with an error of kind `Aborted`, now and from now on, here and on
    /// the other members. Any thread may call it, and it waits for nobody.
    pub fn abort(&self) {
        self.abort_with(None);
    }

    pub(crate) fn abort_with(&self, cause: Option<Error>) {
        if self.shared.is_own() {
            self.shared.lock().abort_group(self.id, cause);
            self.streams.get().into_iter().for_each(|streams| streams.summon_steward());
        }
    }

    #[inline(always)]
    fn is_direct(&self, rank: usize) -> bool {
        rank < self.direct && self.shared.is_own()
    }

    /// Fails unless this process may name `rank` in a call.
    #[inline]
    pub(crate) fn check_rank(&self, rank: usize) -> Result<()> {
        if rank < self.size() && self.shared.is_own() {
            Ok(())
        } else {
            Err(self.cannot_name(rank))
        }
    }

    #[cold]
    fn cannot_name(&self, rank: usize) -> Error {
        if !self.shared.is_own() {
            return Error::forked();
        }
        let (what, size) = (if self.id == GroupId::WORLD { "world" } else { "group" }, self.size());
        let text = format!(
            "there is no rank {rank}: this {what} has {size} ranks, from 0 to {}",
            size - 1
        );
        Error::new(ErrorKind::NoSuchRank, text).about(rank)
    }

    /// The group's number for a rank of the world.
    #[inline]
    pub(crate) fn place_of(&self, rank: usize) -> usize {
        if self.direct > 0 { rank } else { self.roll.place_of(rank).unwrap_or(rank) }
    }

    /// A status from the engine, in the group's numbering.
    #[inline]
    pub(crate) fn renumber(&self, status: Status) -> Status {
        Status { peer: self.place_of(status.peer), ..status }
    }

    pub(crate) fn id(&self) -> GroupId {
        self.id
    }

    #[inline(always)]
    pub(crate) fn shared(&self) -> &Shared {
        &self.shared
    }

    #[inline(always)]
    pub(crate) fn timeout(&self) -> Duration {
        self.timeout
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        let streams = self.streams.take();
        if !self.shared.is_own() {
            // Its threads and its pinned memory are the parent's.
            return std::mem::forget(streams);
        }
        drop(streams);
        if self.id != GroupId::WORLD {
            self.shared.lock().destroy_group(self.id);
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
