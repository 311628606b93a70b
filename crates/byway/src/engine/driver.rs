//! Who drives the engine. A caller that waits does so itself, and a background thread takes over
//! when nobody has for a moment.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, TryLockError};
use std::thread;
use std::time::{Duration, Instant};

use super::pace::{Neighbours, Pace, Step};
use super::poller::Poller;
use super::{Engine, Interest, OpId, Orders, Patience};
use crate::error::Result;
use crate::message::Status;
use crate::paths::Activity;
use crate::report::Reporter;

/// How long a caller stays awake with nothing to do. Waking costs tens of microseconds.
const CALLER_STAMINA: Duration = Duration::from_millis(1);
/// The same for the background thread, which takes its time from a rank that computes.
const BACKGROUND_STAMINA: Duration = Duration::from_micros(100);
/// The background thread takes over after one whole tick in which no caller polled.
const TICK: Duration = Duration::from_millis(1);

pub(crate) type Guard<'a> = MutexGuard<'a, Engine>;

pub(crate) struct Shared {
    engine: Mutex<Engine>,
    /// The threads blocked on the lock. Whoever polls lets go for them.
    wanting: AtomicUsize,
    /// Changes whenever a caller polls. It is written only under the lock.
    activity: AtomicU64,
    poller: Arc<Poller>,
}

impl Shared {
    pub(crate) fn new(
        rank: usize,
        size: usize,
        orders: Arc<Orders>,
        reporter: Reporter,
    ) -> Result<Self> {
        let poller = Arc::new(Poller::new()?);
        let engine = Mutex::new(Engine::new(rank, size, poller.clone(), orders, reporter));
        Ok(Self { engine, wanting: AtomicUsize::new(0), activity: AtomicU64::new(0), poller })
    }

    /// Locks the engine to change it. A thread that sleeps on the wires is woken to see the change.
    #[inline]
    pub(crate) fn lock(&self) -> Guard<'_> {
        let mut engine = self.peek();
        self.rouse(&mut engine);
        engine
    }

    /// Locks the engine for something that leaves a sleeper nothing to do.
    #[inline]
    pub(crate) fn peek(&self) -> Guard<'_> {
        match self.engine.try_lock() {
            Ok(engine) => engine,
            Err(TryLockError::Poisoned(poisoned)) => poisoned.into_inner(),
            Err(TryLockError::WouldBlock) => self.queue_for_lock(),
        }
    }

    #[cold]
    fn queue_for_lock(&self) -> Guard<'_> {
        self.wanting.fetch_add(1, Relaxed);
        let engine = self.engine.lock().unwrap_or_else(PoisonError::into_inner);
        self.wanting.fetch_sub(1, Relaxed);
        engine
    }

    #[inline]
    fn rouse(&self, engine: &mut Engine) {
        if engine.waiters.sleeping && !std::mem::replace(&mut engine.waiters.roused, true) {
            self.poller.bell.ring();
        }
    }

    #[inline]
    fn note_activity(&self) {
        self.activity.store(self.activity.load(Relaxed).wrapping_add(1), Relaxed);
    }

    /// Sends a small host message if it can go this instant. Otherwise returns the lock.
    #[inline]
    pub(crate) fn send_now(
        &self,
        dest: usize,
        tag: u64,
        bytes: &[u8],
    ) -> Result<Status, Guard<'_>> {
        let mut engine = self.peek();
        let sent = engine.send_now(dest, tag, bytes);
        // Nothing signals a message to oneself, or the rest of one that the wire took only half of.
        if engine.waiters.sleeping
            && (sent.is_none()
                || dest == engine.rank
                || !engine.peers[dest].link().outlet.is_clear())
        {
            self.rouse(&mut engine);
        }
        sent.ok_or(engine)
    }

    /// One step for a caller that does not wait.
    pub(crate) fn step(&self, engine: &mut Engine) {
        self.note_activity();
        engine.do_chores(Instant::now());
        engine.poll(None);
    }

    /// Waits for an operation, and gives it up at the timeout.
    #[inline]
    pub(crate) fn finish<'a>(
        &'a self,
        engine: Guard<'a>,
        id: OpId,
        timeout: Duration,
    ) -> Result<Status> {
        let focus = engine.peer_of(id);
        match self.wait(engine, Interest::Op(id), focus, timeout, |engine| engine.take_result(id)) {
            Ok(result) => result,
            Err(engine) => self.time_out(engine, id, timeout),
        }
    }

    #[cold]
    fn time_out<'a>(&'a self, mut engine: Guard<'a>, id: OpId, after: Duration) -> Result<Status> {
        self.rouse(&mut engine);
        engine.give_up(id, Patience::TimedOut(after));
        self.finish(engine, id, Duration::MAX)
    }

    /// Drives the engine until `check` has an answer. At the timeout, returns the lock instead.
    #[inline]
    pub(crate) fn wait<'a, T>(
        &'a self,
        mut engine: Guard<'a>,
        interest: Interest,
        focus: Option<usize>,
        timeout: Duration,
        mut check: impl FnMut(&mut Engine) -> Option<T>,
    ) -> Result<T, Guard<'a>> {
        if let Some(answer) = check(&mut engine) {
            return Ok(answer);
        }
        let mut pace = Pace::new(timeout, CALLER_STAMINA);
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
            (engine, expired) = self.pause(engine, &mut pace, moved, interest);
            if let Some(answer) = check(&mut engine) {
                break Some(answer);
            } else if expired {
                break None;
            }
        };
        engine.waiters.hand_over();
        answer.ok_or(engine)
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
        let left = pace.left(now);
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
        if step == Step::Spin && self.wanting.load(Relaxed) == 0 {
            return engine;
        }
        drop(engine);
        let neighbours = Neighbours::meet();
        // The lock is not fair, so give a thread that was woken for it time to arrive.
        for _ in (0..200).take_while(|_| self.wanting.load(Relaxed) > 0) {
            thread::yield_now();
        }
        let mut engine = self.peek();
        engine.waiters.neighbours = neighbours;
        engine
    }

    /// Sleeps until a wire or the bell signals, unless there is work.
    fn sleep<'a>(&'a self, mut engine: Guard<'a>, pace: &mut Pace, limit: Duration) -> Guard<'a> {
        match engine.arm() {
            Some(patience) => {
                engine.waiters.sleeping = true;
                drop(engine);
                let signalled = self.poller.wait(patience.min(limit));
                engine = self.peek();
                engine.waiters.sleeping = false;
                if std::mem::take(&mut engine.waiters.roused) {
                    self.poller.bell.silence();
                }
                engine.on_signals(&signalled);
                engine.do_chores(Instant::now());
            }
            None => pace.refresh(),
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
