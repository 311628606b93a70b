//! The loop of a thread that waits: it polls, spins, yields, and then sleeps on the wires.

use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::Duration;

use byway_base::clock::{Instant, LONGEST_SLEEP};
use byway_base::error::Result;
use byway_base::wait::{NAP, Pace, Step};
use byway_status::Hold;
use byway_transport::paths::Activity;

use super::{Guard, SharedEngine};
use crate::engine::Engine;
use crate::group::Space;
use crate::message::Status;
use crate::op::{GiveUp, Op, OpId, Owner};
use crate::record::Subject;
use crate::waiters::Interest;

/// How long a caller stays awake with nothing to do. Waking costs tens of microseconds.
pub(super) const CALLER_AWAKE: Duration = Duration::from_millis(1);
/// The same for the background thread, which takes its time from a rank that computes.
const BACKGROUND_AWAKE: Duration = Duration::from_micros(100);
/// The background thread takes over after one whole period in which no caller polled.
const TAKEOVER: Duration = Duration::from_millis(1);

impl SharedEngine {
    /// Waits for an operation, and gives it up at the timeout.
    #[inline(always)]
    pub fn finish<'a>(
        &'a self,
        mut engine: Guard<'a>,
        id: OpId,
        timeout: Duration,
    ) -> Result<Status> {
        if !engine.has_ended(id) {
            engine = self.await_or_give_up(engine, id, timeout);
        }
        engine.take_result(id)
    }

    #[inline(never)]
    fn await_or_give_up<'a>(&'a self, engine: Guard<'a>, id: OpId, timeout: Duration) -> Guard<'a> {
        let (mut engine, has_ended) = self.await_op(engine, id, timeout);
        if has_ended {
            return engine;
        }
        self.wake_sleeper(&mut engine);
        engine.give_up(id, GiveUp::TimedOut(timeout));
        self.await_or_give_up(engine, id, Duration::MAX)
    }

    /// Returns whether it has ended within the timeout.
    #[inline(always)]
    pub(super) fn await_op<'a>(
        &'a self,
        mut engine: Guard<'a>,
        id: OpId,
        timeout: Duration,
    ) -> (Guard<'a>, bool) {
        let (focus, pace) =
            (engine.tables().ops[id].transfer.peer(), &mut Pace::new(timeout, CALLER_AWAKE));
        let (engine, ended) = self.drive(engine, Interest::Op(id), focus, pace, |engine| {
            engine.has_ended(id).then_some(())
        });
        (engine, ended.is_some())
    }

    /// Waits until `check` has an answer that no operation's end brings, or until the timeout.
    pub fn wait<T>(
        &self,
        engine: Guard,
        focus: Option<usize>,
        timeout: Duration,
        check: impl FnMut(&mut Engine) -> Option<T>,
    ) -> Option<T> {
        self.drive(engine, Interest::News, focus, &mut Pace::new(timeout, CALLER_AWAKE), check).1
    }

    #[inline(always)]
    pub(super) fn drive<'a, T>(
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
            let (waiters, mut moved) = (&engine.tables().waiters, false);
            for _ in 0..if waiters.has_poller() { 0 } else { waiters.neighbours().burst() } {
                moved = engine.poll(focus, Instant::now) == Activity::Moved;
                if moved || self.copies.has_work() {
                    break;
                }
            }
            if let Some(answer) = check(&mut engine) {
                break Some(answer);
            }
            let is_late;
            (engine, is_late) = self.pause(engine, pace, moved, interest);
            if let Some(answer) = check(&mut engine) {
                break Some(answer);
            } else if is_late {
                break None;
            }
        };
        engine.tables().waiters.hand_over();
        self.delegate_copies();
        (engine, answer)
    }

    /// What a caller does between polls. Returns whether its time was up.
    #[inline(never)]
    fn pause<'a>(
        &'a self,
        mut engine: Guard<'a>,
        pace: &mut Pace,
        mut moved: bool,
        interest: Interest,
    ) -> (Guard<'a>, bool) {
        if self.copies.has_work() {
            let has_ended;
            (engine, has_ended) = self.run_copies(engine, interest);
            moved |= has_ended;
            // Another thread may have ended the operation meanwhile, and has told nobody.
            if matches!(interest, Interest::Op(id) if engine.is_over(id)) {
                return (engine, false);
            }
        }
        let (now, t) = (Instant::now(), engine.tables());
        let left = pace.left(now).min(LONGEST_SLEEP);
        let subject = match interest {
            Interest::Op(id) => Some(Subject::Op(id)),
            Interest::News => t.record.take_probe(),
            Interest::Everything => None,
        };
        if let Some((subject, began)) = subject.zip(pace.began()) {
            t.record.note_wait(subject, Hold::Blocked, [began, now]);
        }
        let waiters = &mut t.waiters;
        if left.is_zero() {
            return (engine, true);
        }
        let step = pace.step(now, moved, waiters.neighbours());
        if waiters.has_poller() || (waiters.has_sleeper() && step == Step::Sleep) {
            waiters.add(interest);
            self.delegate_copies();
            drop(engine);
            thread::park_timeout(left);
            engine = self.peek();
            engine.tables().waiters.remove();
            if !engine.tables().waiters.has_poller() {
                self.wake_sleeper(&mut engine);
            }
        } else if step == Step::Sleep {
            engine = self.sleep(engine, pace, left);
        } else {
            engine.tick(now);
            engine.tables().waiters.set_polling(true);
            engine = self.give_way(engine, step);
            engine.tables().waiters.set_polling(false);
            return (engine, false);
        }
        let t = engine.tables();
        let is_message = |subject| match subject {
            Subject::Op(id) => {
                t.ops.get(id).is_some_and(|op| op.transfer.space() == Some(Space::Messages))
            }
            Subject::Probe(..) => true,
        };
        if subject.is_some_and(is_message) {
            t.record.note_sleep([pace.began().unwrap_or(now), now, Instant::now()]);
        }
        (engine, false)
    }

    /// The driver can hold up the calls of GPU messages. A caller that waits for GPU memory anyway makes
    /// them itself, which is quickest, if that leaves no other caller waiting. It lets go of the engine
    /// meanwhile. Returns whether any copy has ended.
    #[cold]
    fn run_copies<'a>(&'a self, mut engine: Guard<'a>, interest: Interest) -> (Guard<'a>, bool) {
        let t = engine.tables();
        let is_on_gpu = |op: &Op| op.owner == Owner::Caller && op.transfer.has_gpu_parts();
        if t.waiters.has_other_callers()
            || !matches!(interest, Interest::Op(id) if t.ops.get(id).is_some_and(is_on_gpu))
        {
            self.copies.delegate();
            return (engine, false);
        }
        t.waiters.hand_over();
        drop(engine);
        let has_ended = self.copies.run();
        // Another caller may have fallen asleep meanwhile, and would miss what this one reads for it.
        (self.lock(), has_ended)
    }

    /// Lets go of the lock if it is wanted, or of the core too if `step` says so.
    fn give_way<'a>(&'a self, mut engine: Guard<'a>, step: Step) -> Guard<'a> {
        if step == Step::Spin && !self.engine.is_wanted() {
            return engine;
        }
        let neighbours = engine.tables().waiters.neighbours();
        drop(engine);
        let neighbours = neighbours.yield_now();
        // The lock is not fair, so give a thread that was woken for it time to arrive.
        for _ in (0..200).take_while(|_| self.engine.is_wanted()) {
            thread::yield_now();
        }
        let mut engine = self.peek();
        engine.tables().waiters.set_neighbours(neighbours);
        engine
    }

    /// Sleeps until a wire or the doorbell signals, unless there is work.
    fn sleep<'a>(&'a self, mut engine: Guard<'a>, pace: &mut Pace, limit: Duration) -> Guard<'a> {
        // The first sleep is a nap, since arming can miss what a peer writes at that instant.
        for longest in [limit.min(NAP), limit.saturating_sub(NAP)] {
            let Some(safe) = engine.arm(Instant::now()) else {
                pace.refresh();
                break;
            };
            self.delegate_copies();
            engine.tables().waiters.begin_sleep();
            drop(engine);
            let signals = self.worker.poller().wait(safe.min(longest));
            engine = self.peek();
            let has_rung = engine.tables().waiters.end_sleep() || signals.has_rung;
            if has_rung {
                self.worker.poller().doorbell().clear();
            }
            engine.on_signals(&signals.peers);
            engine.tick(Instant::now());
            if has_rung || !signals.peers.is_empty() {
                break;
            }
        }
        engine.disarm();
        engine
    }

    /// The background thread. It returns when the engine is closed.
    pub fn run_background(&self) {
        let mut seen = self.activity.load(Relaxed);
        loop {
            thread::park_timeout(TAKEOVER);
            if std::mem::replace(&mut seen, self.activity.load(Relaxed)) != seen {
                continue;
            }
            let (mut engine, mut pace) = (self.peek(), Pace::new(Duration::MAX, BACKGROUND_AWAKE));
            while !engine.is_closed()
                && !engine.tables().waiters.has_driver()
                && self.activity.load(Relaxed) == seen
            {
                let (moved, now) =
                    (engine.poll(None, Instant::now) == Activity::Moved, Instant::now());
                engine.tick(now);
                self.delegate_copies();
                engine = match pace.step(now, moved, engine.tables().waiters.neighbours()) {
                    Step::Sleep => self.sleep(engine, &mut pace, Duration::MAX),
                    step => self.give_way(engine, step),
                };
            }
            if engine.is_closed() {
                return;
            }
            let waiters = &mut engine.tables().waiters;
            waiters.hand_over();
            if waiters.has_sleeper() {
                waiters.rest_background();
                drop(engine);
                thread::park();
            }
        }
    }
}
