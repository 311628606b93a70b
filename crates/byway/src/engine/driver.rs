//! Who drives the engine. A caller that waits does so itself, and a background thread takes over
//! when nobody has for a moment.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use byway_proto::matching::Key;
use byway_sys::os::{self, Lineage, Lock};

use super::pace::{Pace, Step};
use super::progress::NAP;
use super::{Engine, GroupId, Interest, OpId, Orders, Patience, Sent, Simple, Slip, USER};
use crate::clock::LONGEST_SLEEP;
use crate::collectives::Call;
use crate::error::Result;
use crate::message::Status;
use crate::paths::Activity;
use crate::poller::{Poller, Watch};
use crate::region::Region;
use crate::report::Reporter;

/// How long a caller stays awake with nothing to do. Waking costs tens of microseconds.
pub(super) const CALLER_STAMINA: Duration = Duration::from_millis(1);
/// The same for the background thread, which takes its time from a rank that computes.
const BACKGROUND_STAMINA: Duration = Duration::from_micros(100);
/// The background thread takes over after one whole tick in which no caller polled.
const TICK: Duration = Duration::from_millis(1);

pub(crate) type Guard<'a> = os::Guard<'a, Engine>;

pub(crate) struct Shared {
    /// Whoever polls lets go of it when it is wanted.
    engine: Lock<Engine>,
    /// Changes whenever a caller polls. It is written only under the lock.
    activity: AtomicU64,
    poller: Arc<Poller>,
    lineage: Lineage,
}

impl Shared {
    pub(crate) fn new(
        rank: usize,
        size: usize,
        orders: Arc<Orders>,
        reporter: Reporter,
    ) -> Result<Self> {
        let poller = Arc::new(Poller::new()?);
        let mut engine = Engine::new(rank, size, poller.clone(), orders, reporter);
        // The first is the world's.
        engine.reserve_group()?;
        let engine = Lock::new(engine);
        Ok(Self { engine, activity: AtomicU64::new(0), poller, lineage: Lineage::own() })
    }

    /// False in a forked child, where nothing else here may be called.
    #[inline(always)]
    pub(crate) fn is_own(&self) -> bool {
        self.lineage.is_own()
    }

    pub(crate) fn watch(&self, rank: usize) -> Watch {
        Watch { poller: self.poller.clone(), rank }
    }

    /// Locks the engine to change it. A thread that sleeps on the wires is woken to see the change.
    #[inline(always)]
    pub(crate) fn lock(&self) -> Guard<'_> {
        let mut engine = self.peek();
        self.rouse(&mut engine);
        engine
    }

    /// Locks the engine for something that leaves a sleeper nothing to do.
    #[inline(always)]
    pub(crate) fn peek(&self) -> Guard<'_> {
        let mut engine = self.engine.lock();
        if engine.has_noted() {
            engine.post_noted();
        }
        engine
    }

    #[inline]
    pub(crate) fn rouse(&self, engine: &mut Engine) {
        if engine.waiters.sleeping && !std::mem::replace(&mut engine.waiters.roused, true) {
            self.poller.bell.ring();
        }
    }

    #[inline]
    pub(crate) fn note_activity(&self) {
        self.activity.store(self.activity.load(Relaxed).wrapping_add(1), Relaxed);
    }

    /// Sends a small host message if it can go this instant.
    #[inline(never)]
    pub(crate) fn send_now(&self, dest: usize, tag: u64, bytes: &[u8]) -> Sent {
        let mut engine = self.engine.lock();
        let key = Key { context: USER, source: Some(dest as u32), tag: Some(tag) };
        let sent = engine.send_now(GroupId::WORLD, key, bytes, false);
        if engine.waiters.sleeping && !matches!(sent, Sent::No) && engine.needs_a_driver(dest) {
            self.rouse(&mut engine);
        }
        sent
    }

    /// Receives by the short cut if it can, and waits.
    #[inline(always)]
    pub(crate) fn receive(&self, receive: Simple, timeout: Duration) -> Result<Status> {
        let mut engine = self.peek();
        self.note_activity();
        if let Some(status) = engine.catch(receive) {
            return Ok(status);
        }
        let id = self.post_simple(&mut engine, receive.source, receive.tag, receive.region);
        self.finish(engine, id, timeout)
    }

    /// Notes a receive for the short cut, or else posts it.
    #[inline(always)]
    pub(crate) fn start_receive(&self, receive: Simple) -> Result<Slip, OpId> {
        let mut engine = self.engine.lock();
        engine.note(receive).ok_or_else(|| {
            self.post_simple(&mut engine, receive.source, receive.tag, receive.region)
        })
    }

    #[inline(never)]
    fn post_simple(
        &self,
        engine: &mut Engine,
        source: usize,
        tag: Option<u64>,
        region: Region,
    ) -> OpId {
        engine.post_noted();
        self.rouse(engine);
        engine.post_receive(Simple { source, tag, region }.transfer())
    }

    /// Ends a noted receive if its message comes at once. Otherwise returns the operation that it has become.
    #[inline(always)]
    pub(crate) fn redeem(&self, slip: Slip) -> Result<Status, OpId> {
        let mut engine = self.engine.lock();
        self.note_activity();
        engine.redeem(slip)
    }

    /// Runs a collective, and waits.
    #[inline(always)]
    pub(crate) fn collective(&self, group: GroupId, call: Call, timeout: Duration) -> Result<()> {
        let mut engine = self.lock();
        self.note_activity();
        let Some(id) = engine.run_at_once(group, call) else { return Ok(()) };
        self.finish(engine, id, timeout).map(drop)
    }

    /// One step for a caller that does not wait.
    pub(crate) fn step(&self, engine: &mut Engine) -> Activity {
        self.note_activity();
        engine.do_chores(Instant::now());
        engine.poll(None)
    }

    /// Waits for an operation, and gives it up at the timeout.
    #[inline(always)]
    pub(crate) fn finish<'a>(
        &'a self,
        mut engine: Guard<'a>,
        id: OpId,
        timeout: Duration,
    ) -> Result<Status> {
        if !engine.has_ended(id) {
            engine = self.await_end(engine, id, timeout);
        }
        engine.take_result(id)
    }

    #[inline(never)]
    fn await_end<'a>(&'a self, engine: Guard<'a>, id: OpId, timeout: Duration) -> Guard<'a> {
        let focus = engine.peer_of(id);
        let (mut engine, ended) = self.drive(engine, Interest::Op(id), focus, timeout, |engine| {
            engine.has_ended(id).then_some(())
        });
        if ended.is_some() {
            return engine;
        }
        self.rouse(&mut engine);
        engine.give_up(id, Patience::TimedOut(timeout));
        self.await_end(engine, id, Duration::MAX)
    }

    /// Waits until `check` has an answer that no operation's end brings, or until the timeout.
    pub(crate) fn wait<T>(
        &self,
        engine: Guard,
        focus: Option<usize>,
        timeout: Duration,
        check: impl FnMut(&mut Engine) -> Option<T>,
    ) -> Option<T> {
        self.drive(engine, Interest::News, focus, timeout, check).1
    }

    #[inline(always)]
    fn drive<'a, T>(
        &'a self,
        engine: Guard<'a>,
        interest: Interest,
        focus: Option<usize>,
        timeout: Duration,
        check: impl FnMut(&mut Engine) -> Option<T>,
    ) -> (Guard<'a>, Option<T>) {
        self.drive_at(engine, interest, focus, &mut Pace::new(timeout, CALLER_STAMINA), check)
    }

    #[inline(always)]
    pub(super) fn drive_at<'a, T>(
        &'a self,
        mut engine: Guard<'a>,
        interest: Interest,
        focus: Option<usize>,
        pace: &mut Pace,
        mut check: impl FnMut(&mut Engine) -> Option<T>,
    ) -> (Guard<'a>, Option<T>) {
        if let Some(answer) = check(&mut engine) {
            return (engine, Some(answer));
        }
        let answer = loop {
            self.note_activity();
            let mut moved = false;
            if !engine.waiters.polling {
                for _ in 0..engine.waiters.neighbours.burst() {
                    moved = engine.poll(focus) == Activity::Moved;
                    if moved {
                        break;
                    }
                }
            }
            if let Some(answer) = check(&mut engine) {
                break Some(answer);
            }
            let expired;
            (engine, expired) = self.pause(engine, pace, moved, interest);
            if let Some(answer) = check(&mut engine) {
                break Some(answer);
            } else if expired {
                break None;
            }
        };
        engine.waiters.hand_over();
        (engine, answer)
    }

    /// What a caller does between polls. Returns whether its time was up.
    #[inline(never)]
    fn pause<'a>(
        &'a self,
        mut engine: Guard<'a>,
        pace: &mut Pace,
        moved: bool,
        interest: Interest,
    ) -> (Guard<'a>, bool) {
        let now = Instant::now();
        let left = pace.left(now).min(LONGEST_SLEEP);
        if left.is_zero() {
            return (engine, true);
        }
        let step = pace.step(now, moved, engine.waiters.neighbours);
        if engine.waiters.polling || (engine.waiters.sleeping && step == Step::Sleep) {
            engine.waiters.enlist(interest);
            drop(engine);
            thread::park_timeout(left);
            engine = self.peek();
            engine.waiters.delist();
            if !engine.waiters.polling {
                self.rouse(&mut engine);
            }
        } else if step == Step::Sleep {
            engine = self.sleep(engine, pace, left);
        } else {
            engine.do_chores(now);
            engine.waiters.polling = true;
            engine = self.breathe(engine, step);
            engine.waiters.polling = false;
        }
        (engine, false)
    }

    /// Lets go of the lock if it is wanted, or of the core too if `step` says so.
    fn breathe<'a>(&'a self, engine: Guard<'a>, step: Step) -> Guard<'a> {
        if step == Step::Spin && !self.engine.is_wanted() {
            return engine;
        }
        let neighbours = engine.waiters.neighbours;
        drop(engine);
        let neighbours = neighbours.meet();
        // The lock is not fair, so give a thread that was woken for it time to arrive.
        for _ in (0..200).take_while(|_| self.engine.is_wanted()) {
            thread::yield_now();
        }
        let mut engine = self.peek();
        engine.waiters.neighbours = neighbours;
        engine
    }

    /// Sleeps until a wire or the bell signals, unless there is work.
    fn sleep<'a>(&'a self, mut engine: Guard<'a>, pace: &mut Pace, limit: Duration) -> Guard<'a> {
        // The first sleep is a nap, since arming can miss what a peer writes at that instant.
        for longest in [limit.min(NAP), limit.saturating_sub(NAP)] {
            let Some(patience) = engine.arm() else {
                pace.refresh();
                break;
            };
            engine.waiters.sleeping = true;
            drop(engine);
            let signalled = self.poller.wait(patience.min(longest));
            engine = self.peek();
            engine.waiters.sleeping = false;
            engine.on_signals(&signalled);
            engine.do_chores(Instant::now());
            if std::mem::take(&mut engine.waiters.roused) {
                self.poller.bell.silence();
                break;
            } else if !signalled.is_empty() {
                break;
            }
        }
        engine.disarm();
        engine
    }

    /// The background thread. It returns when the engine is closed.
    pub(crate) fn run_background(&self) {
        let mut seen = self.activity.load(Relaxed);
        loop {
            thread::park_timeout(TICK);
            if std::mem::replace(&mut seen, self.activity.load(Relaxed)) != seen {
                continue;
            }
            let mut engine = self.peek();
            let mut pace = Pace::new(Duration::MAX, BACKGROUND_STAMINA);
            while !engine.closed
                && !engine.waiters.has_driver()
                && self.activity.load(Relaxed) == seen
            {
                let moved = engine.poll(None) == Activity::Moved;
                let now = Instant::now();
                engine.do_chores(now);
                engine = match pace.step(now, moved, engine.waiters.neighbours) {
                    Step::Sleep => self.sleep(engine, &mut pace, Duration::MAX),
                    step => self.breathe(engine, step),
                };
            }
            if engine.closed {
                return;
            }
            engine.waiters.hand_over();
            if engine.waiters.sleeping {
                engine.waiters.rest_background();
                drop(engine);
                thread::park();
            }
        }
    }
}
