//! One rank's GPU, as a group uses it: its kernels, and its private *status page*.
//!
//! The status page has words for each *sequence*, a series of operations that run one at a time in the
//! order of their calls. A group's collectives are one, and so are its sends to a rank and its receives
//! from one.

use std::sync::{Mutex, MutexGuard};

use byway_base::error::{Error, ErrorKind, Result};
use byway_base::log::Log;
use byway_base::thread::Locked;
use byway_engine::GroupHandle;
use byway_proto::route::Fault;
use byway_sys::cuda::{self, Context, Stream};
use byway_transport::gpu;

use crate::kernels::mesh::LANES;
use crate::kernels::{Enqueuer, Kernels, SNAPSHOT_LEN, Step};
use crate::page::{Page, Scratch};

/// The sequence of collectives.
pub(crate) const COLLECTIVES: usize = 0;
/// The sequence of kernels that belong to no operation.
const SPARE: usize = 1;
/// Where a mesh leaves its evidence, which names a rank by its place in the mesh. The spare sequence's words
/// are free for that, since its own kernels leave none.
pub(crate) const MESH: usize = SPARE;

/// The sequence of the sends to a member, or of the receives from it.
pub(crate) fn messages(member: usize, sends: bool) -> usize {
    2 + 2 * member + usize::from(sends)
}

/// In the status page: the group has failed.
pub(crate) const ABORT: usize = 0;
/// The running collective's multiplier, if that was in GPU memory.
pub(crate) const MULTIPLIER: usize = 16;

/// The number of a sequence's last eager operation that has ended.
pub(crate) fn ended(sequence: usize) -> usize {
    128 * (sequence + 1)
}

/// The flag that a sequence's stream waits for between the launches of a batch.
pub(crate) fn doorbell(sequence: usize) -> usize {
    ended(sequence) + 8
}

/// One more than the member that a kernel has found to disagree, and then the two stamps.
pub(crate) fn evidence(sequence: usize) -> usize {
    ended(sequence) + 64
}

pub(crate) fn driver_error(error: cuda::Error) -> Error {
    Error::new(ErrorKind::Gpu, format!("cannot enqueue on a GPU stream: {error}"))
}

pub(crate) fn setup_error(fault: Fault) -> Error {
    Error::new(ErrorKind::Gpu, format!("cannot set up GPU streams: {}", fault.evidence))
}

pub(crate) struct Device {
    group: GroupHandle,
    context: &'static Context,
    /// Its GPU is to count as this rank's own, whoever else is on it.
    is_separate: bool,
    kernels: Kernels,
    status: Page,
    /// One for each sequence, and then the word of [`has_failed`](Self::has_failed).
    snapshots: Scratch,
    multiprocessors: usize,
    most_blocks: usize,
    /// The lock on the spare sequence, and the memory of proofs. It is kept, since a free could meet a
    /// stream that the program has parked.
    spare: Mutex<Option<Page>>,
}

impl Device {
    /// It needs no other rank.
    pub(crate) fn open(
        group: GroupHandle,
        context: &'static Context,
        is_separate: bool,
        most_blocks: Option<usize>,
    ) -> Result<Self> {
        let sequences = messages(group.size(), false);
        let kernels = Kernels::load(context).map_err(gpu::fault).map_err(setup_error)?;
        let status = Page::private(context, ended(sequences)).map_err(setup_error)?;
        let snapshots =
            Scratch::zeroed(context, sequences * SNAPSHOT_LEN + 8).map_err(setup_error)?;
        group.engine().worker().use_context(context);
        Ok(Self {
            group,
            context,
            is_separate,
            kernels,
            status,
            snapshots,
            multiprocessors: context.multiprocessors().map_err(driver_error)?,
            most_blocks: most_blocks.unwrap_or(usize::MAX),
            spare: Mutex::default(),
        })
    }

    pub(crate) fn group(&self) -> &GroupHandle {
        &self.group
    }

    pub(crate) fn log(&self) -> &Log {
        self.group.engine().worker().log()
    }

    pub(crate) fn context(&self) -> &'static Context {
        self.context
    }

    pub(crate) fn is_separate(&self) -> bool {
        self.is_separate
    }

    pub(crate) fn gpu_bytes(&self) -> usize {
        self.snapshots.gpu_bytes()
    }

    pub(crate) fn status(&self) -> &Page {
        &self.status
    }

    pub(crate) fn sequences(&self) -> usize {
        messages(self.group.size(), false)
    }

    /// A word of GPU memory that every kernel sets when it fails, so that none after it passes poison on.
    pub(crate) fn has_failed(&self) -> u64 {
        self.snapshots.address() + (self.sequences() * SNAPSHOT_LEN) as u64
    }

    /// So many, or as many as the program allows a kernel.
    pub(crate) fn blocks(&self, wanted: usize) -> usize {
        wanted.min(self.most_blocks)
    }

    /// The most blocks of a kernel that spins, if `count` such kernels are to fit on the GPU at once. A few
    /// multiprocessors are then still free for whatever those are waiting for.
    pub(crate) fn resident_blocks(&self, count: usize) -> usize {
        self.blocks(self.multiprocessors.saturating_sub(4) / count).clamp(1, LANES)
    }

    /// A step with nothing to do yet.
    pub(crate) fn step(&self, sequence: usize) -> Step {
        let mut step = Step::default();
        step.abort_flags = [self.status.address(ABORT); 2];
        step.evidence = self.status.address(evidence(sequence));
        step.snapshot = self.snapshots.address() + (sequence * SNAPSHOT_LEN) as u64;
        (step.has_failed, step.most_blocks) = (self.has_failed(), self.blocks(32));
        step
    }

    /// The same for a kernel that belongs to no operation. One of several blocks needs the [lock](Self::lock_spare).
    pub(crate) fn spare_step(&self) -> Step {
        self.step(SPARE)
    }

    pub(crate) fn lock_spare(&self) -> MutexGuard<'_, Option<Page>> {
        self.spare.locked()
    }

    /// # Safety
    /// The stream is of this context, and the rest is as for [`Enqueuer::new`].
    pub(crate) unsafe fn enqueuer<'a>(&'a self, stream: &'a Stream) -> Enqueuer<'a> {
        // SAFETY: the caller's promise.
        unsafe { Enqueuer::new(stream, &self.kernels) }
    }
}
