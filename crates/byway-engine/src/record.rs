//! What a rank remembers of its calls and its waits, for `byway status`.
//!
//! A call that ends at once stores a few words here, and reads no clock. Times come from the engine's ticks,
//! and from threads that have waited for long.

use std::time::Duration;

use byway_base::clock::{Instant, LONGEST_SLEEP};
use byway_base::thread::is_server;
use byway_proto::frame::Side;
use byway_proto::matching::Key;
use byway_status::{History, Hold, LongestWaits, Partners, Second};
use rustix::thread::{Pid, gettid};

use crate::collective::Signature;
use crate::group::{GroupId, Space};
use crate::op::{Op, OpId, Ops};

/// The `no-record` feature leaves out the notes of calls that end at once, to measure their cost.
const IS_KEPT: bool = !cfg!(feature = "no-record");
/// A shorter wait is not listed.
const NOTABLE: Duration = Duration::from_millis(100);
/// A thread that waits says so at least twice in this time.
const STALE: Duration = LONGEST_SLEEP.saturating_mul(3);

#[derive(Clone, Copy)]
pub(crate) enum Last {
    Collective(GroupId),
    Message(usize, Side),
}

/// What a thread waits for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Subject {
    Op(OpId),
    Probe(GroupId, Key),
}

#[derive(Clone, Copy)]
pub(crate) struct ThreadWait {
    pub subject: Subject,
    pub thread: Pid,
    pub hold: Hold,
    pub since: Instant,
    seen: Instant,
}

#[derive(Default)]
pub(crate) struct Record {
    last: Option<Last>,
    partners: Partners,
    /// A call has begun or ended since the last tick.
    is_active: bool,
    active_at: Instant,
    /// What the probe that has just found nothing had asked for.
    probed: Option<Subject>,
    waits: Vec<ThreadWait>,
    longest: LongestWaits,
    messages: History,
}

impl Record {
    pub(crate) fn new() -> Self {
        Self { waits: Vec::with_capacity(16), ..Self::default() }
    }

    #[inline(always)]
    pub(crate) fn note_collective(&mut self, group: GroupId) {
        if IS_KEPT {
            (self.last, self.is_active) = (Some(Last::Collective(group)), true);
        }
    }

    /// A send or a receive has ended well. Only the program's own count.
    #[inline(always)]
    pub(crate) fn note_message(&mut self, context: u32, peer: usize, side: Side) {
        if IS_KEPT && Space::of(context) == Some(Space::Messages) {
            (self.last, self.is_active) = (Some(Last::Message(peer, side)), true);
            self.partners = self.partners.and(peer);
        }
    }

    /// A collective that had to wait has ended.
    #[inline]
    pub(crate) fn note_progress(&mut self) {
        if IS_KEPT {
            self.is_active = true;
        }
    }

    #[inline]
    pub(crate) fn note_probe(&mut self, group: GroupId, key: Key, has_found: bool) {
        let subject = Subject::Probe(group, key);
        self.probed = (!has_found).then_some(subject);
        if has_found {
            self.end_waits(|wait| wait.subject == subject);
        }
    }

    pub(crate) fn take_probe(&mut self) -> Option<Subject> {
        self.probed.take()
    }

    /// The calling thread has waited for something since `since`, and goes on waiting.
    #[inline]
    pub(crate) fn note_wait(&mut self, subject: Subject, hold: Hold, [since, now]: [Instant; 2]) {
        if now - since >= NOTABLE && !is_server() {
            self.list(ThreadWait { subject, thread: gettid(), hold, since, seen: now });
        }
    }

    #[cold]
    fn list(&mut self, wait: ThreadWait) {
        match self
            .waits
            .iter_mut()
            .find(|it| (it.subject, it.thread) == (wait.subject, wait.thread))
        {
            Some(known) => (known.seen, known.hold) = (wait.seen, wait.hold),
            None => self.waits.push(wait),
        }
    }

    /// A thread has slept between `from` and `now`, in a wait for a message that began at `since`.
    pub(crate) fn note_sleep(&mut self, [since, from, now]: [Instant; 3]) {
        if !is_server() {
            self.messages.add(since.since_origin(), from.since_origin(), now.since_origin());
        }
    }

    #[inline]
    pub(crate) fn tick(&mut self, now: Instant) {
        if std::mem::take(&mut self.is_active) {
            self.active_at = now;
        }
    }

    fn end_waits(&mut self, has_ended: impl Fn(&ThreadWait) -> bool) {
        for wait in self.waits.extract_if(.., |wait| has_ended(wait)) {
            self.longest.add(wait.seen - wait.since);
        }
    }

    /// Forgets the waits that have ended, and returns the rest.
    pub(crate) fn waits(&mut self, ops: &Ops, now: Instant) -> &[ThreadWait] {
        self.end_waits(|wait| {
            let is_over =
                matches!(wait.subject, Subject::Op(id) if ops.get(id).is_none_or(Op::has_ended));
            is_over || now - wait.seen > STALE
        });
        &self.waits
    }

    pub(crate) fn last(&self) -> Option<Last> {
        self.last
    }

    pub(crate) fn partners(&self) -> Partners {
        self.partners
    }

    pub(crate) fn quiet(&self, now: Instant) -> Duration {
        if self.is_active { Duration::ZERO } else { now - self.active_at }
    }

    pub(crate) fn usual_wait(&self) -> Duration {
        self.longest.usual()
    }

    pub(crate) fn message_history(&self, now: Instant) -> Vec<Second> {
        self.messages.seconds(now.since_origin())
    }
}

/// What a rank remembers of one group's collectives.
#[derive(Default)]
pub(crate) struct GroupRecord {
    last: Option<Signature>,
    stream_calls: u64,
    /// When a tick first saw the running call, and when one last did.
    running: Option<[Instant; 2]>,
    history: History,
}

impl GroupRecord {
    #[inline(always)]
    pub(crate) fn note_call(&mut self, call: &Signature, is_on_stream: bool) {
        if IS_KEPT {
            self.last = Some(*call);
            self.stream_calls += u64::from(is_on_stream);
        }
    }

    #[inline]
    pub(crate) fn note_end(&mut self) {
        if IS_KEPT {
            self.running = None;
        }
    }

    /// A tick has found a call running.
    pub(crate) fn tick(&mut self, now: Instant) {
        let [since, seen] = self.running.unwrap_or([now; 2]);
        self.history.add(since.since_origin(), seen.since_origin(), now.since_origin());
        self.running = Some([since, now]);
    }

    /// How long the running call has run.
    pub(crate) fn waited(&self, now: Instant) -> Duration {
        self.running.map_or(Duration::ZERO, |[since, _]| now - since)
    }

    pub(crate) fn last_call(&self) -> Option<String> {
        self.last.map(|call| call.to_string())
    }

    pub(crate) fn stream_calls(&self) -> u64 {
        self.stream_calls
    }

    pub(crate) fn history(&self, now: Instant) -> Vec<Second> {
        self.history.seconds(now.since_origin())
    }
}

/// Two recent samples of a pair's byte count, from which its rate follows.
#[derive(Default)]
pub(crate) struct Meter([(Instant, u64); 2]);

impl Meter {
    const PERIOD: Duration = Duration::from_secs(5);

    pub(crate) fn tick(&mut self, now: Instant, bytes: impl FnOnce() -> u64) {
        if now - self.0[1].0 >= Self::PERIOD {
            self.0 = [self.0[1], (now, bytes())];
        }
    }

    pub(crate) fn per_second(&self, now: Instant, bytes: u64) -> u64 {
        let (since, before) = self.0[0];
        ((bytes - before) as f64 / (now - since).as_secs_f64().max(1e-3)) as u64
    }
}
