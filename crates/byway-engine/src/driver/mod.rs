//! Who drives the engine. A caller that waits does so itself, and a background thread takes over
//! when nobody has for a moment. `wait` has the loop that both run.

mod end;
mod handler;
mod slices;
mod wait;

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use byway_base::clock::Instant;
use byway_base::error::Result;
use byway_base::thread::Locked;
use byway_proto::matching::Key;
use byway_status::Report;
use byway_sys::os::{self, Lineage, Lock};
use byway_transport::Worker;
use byway_transport::memory::{CopyQueue, Region};
use byway_transport::paths::Activity;

pub use slices::Unfinished;

use crate::collective::Call;
use crate::engine::Engine;
use crate::fast_path::{FastReceive, FastRequest};
use crate::group::{GroupId, Space};
use crate::message::Status;
use crate::messenger::Sent;
use crate::op::OpId;
use crate::stream_record::StreamRecord;

pub type Guard<'a> = os::Guard<'a, Engine>;

pub struct SharedEngine {
    /// Whoever polls lets go of it when it is wanted.
    engine: Lock<Engine>,
    /// Changes whenever a caller polls. It is written only under the lock.
    activity: AtomicU64,
    worker: Arc<Worker>,
    copies: CopyQueue,
    lineage: Lineage,
    streams: Mutex<Vec<Weak<StreamRecord>>>,
}

impl SharedEngine {
    /// The world's group is reserved, and has yet to be opened.
    pub fn new(worker: Arc<Worker>, size: usize) -> Result<Self> {
        let (mut engine, copies) = (Engine::new(worker.clone(), size), worker.copies().clone());
        engine.reserve_group()?;
        Ok(Self {
            engine: Lock::new(engine),
            activity: AtomicU64::new(0),
            worker,
            copies,
            lineage: Lineage::own(),
            streams: Mutex::default(),
        })
    }

    /// False in a forked child, where nothing else here may be called.
    #[inline(always)]
    pub fn is_own(&self) -> bool {
        self.lineage.is_own()
    }

    pub fn worker(&self) -> &Arc<Worker> {
        &self.worker
    }

    /// Where to say what a group's streams wait for.
    pub fn stream_record(&self, group: GroupId) -> Arc<StreamRecord> {
        let (record, mut all) =
            (Arc::new(StreamRecord::new(group, self.worker.clone())), self.streams.locked());
        all.retain(|known| known.strong_count() > 0);
        all.push(Arc::downgrade(&record));
        record
    }

    /// What this rank has called and waits for. `salt` is the same on all ranks of a world, and on no others.
    /// `None` once it has closed.
    pub fn report(&self, salt: u64) -> Option<Report> {
        let streams: Vec<_> = self.streams.locked().iter().filter_map(Weak::upgrade).collect();
        let mut engine = self.lock();
        (!engine.is_closed()).then(|| engine.report(&streams, salt, Instant::now()))
    }

    /// Locks the engine to change it. A thread that sleeps on the wires is woken to see the change.
    #[inline(always)]
    pub fn lock(&self) -> Guard<'_> {
        let mut engine = self.peek();
        self.wake_sleeper(&mut engine);
        engine
    }

    /// Locks the engine for something that leaves a sleeper nothing to do.
    #[inline(always)]
    pub fn peek(&self) -> Guard<'_> {
        let mut engine = self.engine.lock();
        let (fast_path, messenger) = engine.fast_path();
        if fast_path.has_noted() {
            fast_path.post_noted(messenger);
        }
        engine
    }

    #[inline]
    pub fn wake_sleeper(&self, engine: &mut Engine) {
        if engine.tables().waiters.must_ring() {
            self.worker.poller().doorbell().ring();
        }
    }

    /// Keeps the background thread out of the way for another moment. The caller has the lock.
    #[inline]
    pub fn note_activity(&self) {
        self.activity.store(self.activity.load(Relaxed).wrapping_add(1), Relaxed);
    }

    /// Sends a small host message if it can go this instant. `ids` are the group's, here and at `dest`.
    #[inline(never)]
    pub fn send_now(&self, ids: (GroupId, GroupId), dest: usize, tag: u64, bytes: &[u8]) -> Sent {
        let (mut engine, context) = (self.engine.lock(), ids.1.context(Space::Messages));
        if engine.tables().groups.is_aborted(ids.0) {
            return Sent::No;
        }
        let key = Key { context, source: Some(dest as u32), tag: Some(tag) };
        let sent = engine.send_now(ids.0, key, bytes, false);
        if engine.tables().waiters.has_sleeper()
            && !matches!(sent, Sent::No)
            && engine.needs_a_driver(dest)
        {
            self.wake_sleeper(&mut engine);
        }
        sent
    }

    /// Receives by the fast path if it can, and waits.
    #[inline(always)]
    pub fn receive(&self, receive: FastReceive, timeout: Duration) -> Result<Status> {
        let mut engine = self.peek();
        self.note_activity();
        let (fast_path, messenger) = engine.fast_path();
        if let Some(status) = fast_path.receive(messenger, receive) {
            return Ok(status);
        }
        let id = self.post_slowly(
            &mut engine,
            (receive.group, receive.source),
            receive.tag,
            receive.region,
        );
        self.finish(engine, id, timeout)
    }

    /// Notes a receive for the fast path, or else posts it.
    #[inline(always)]
    pub fn start_receive(&self, receive: FastReceive) -> Result<FastRequest, OpId> {
        let mut engine = self.engine.lock();
        let (fast_path, messenger) = engine.fast_path();
        let noted = fast_path.note(messenger, receive);
        noted.ok_or_else(|| {
            self.post_slowly(
                &mut engine,
                (receive.group, receive.source),
                receive.tag,
                receive.region,
            )
        })
    }

    #[inline(never)]
    fn post_slowly(
        &self,
        engine: &mut Engine,
        (group, source): (GroupId, usize),
        tag: Option<u64>,
        region: Region,
    ) -> OpId {
        let (fast_path, messenger) = engine.fast_path();
        fast_path.post_noted(messenger);
        self.wake_sleeper(engine);
        engine.post_receive(FastReceive { group, source, tag, region }.transfer())
    }

    /// Ends a noted receive if its message comes at once. Otherwise returns the operation that it has become.
    #[inline(always)]
    pub fn complete(&self, request: FastRequest) -> Result<Status, OpId> {
        let mut engine = self.engine.lock();
        self.note_activity();
        let (fast_path, messenger) = engine.fast_path();
        fast_path.complete(messenger, request)
    }

    /// The same without a look at the wire.
    pub fn release(&self, request: FastRequest) -> Result<Status, OpId> {
        let mut engine = self.peek();
        let (fast_path, messenger) = engine.fast_path();
        fast_path.release(messenger, request)
    }

    /// Runs a collective, and waits.
    #[inline(always)]
    pub fn collective(&self, group: GroupId, call: Call, timeout: Duration) -> Result<()> {
        let mut engine = self.lock();
        self.note_activity();
        let Some(id) = engine.run_collective(group, call) else { return Ok(()) };
        self.finish(engine, id, timeout).map(drop)
    }

    /// One step for a caller that does not wait.
    pub fn step(&self, engine: &mut Engine) -> Activity {
        self.poll_once(engine, None)
    }

    /// The same for one that cares about one peer. The others are polled now and then.
    pub fn step_for(&self, engine: &mut Engine, peer: usize) -> Activity {
        self.poll_once(engine, Some(peer))
    }

    #[inline(always)]
    fn poll_once(&self, engine: &mut Engine, focus: Option<usize>) -> Activity {
        self.note_activity();
        engine.tick(Instant::now());
        let activity = engine.poll(focus, Instant::now);
        self.delegate_copies();
        activity
    }

    /// Leaves the driver calls of GPU messages to their own thread.
    #[inline]
    fn delegate_copies(&self) {
        if self.copies.has_work() {
            self.copies.delegate();
        }
    }
}
