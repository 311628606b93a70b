//! The state of one rank: its parts, and the calls that need more than one of them.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::time::Duration;

use byway_base::clock::Instant;
use byway_base::error::{Error, ErrorKind, Result};
use byway_base::wait::NAP;
use byway_proto::frame::Side;
use byway_proto::liveness::KEEPALIVE_TICK;
use byway_proto::matching::Key;
use byway_status::Report;
use byway_transport::paths::Activity;
use byway_transport::{PeerEvent, Worker};

use crate::any_source::{AnySource, OnDeath};
use crate::closing::Closing;
use crate::collective::{Call, Signature};
use crate::fast_path::FastPath;
use crate::group::{GroupId, RankMap, USER};
use crate::keepalive::Keepalive;
use crate::message::Envelope;
use crate::messenger::{Messenger, Tell};
use crate::op::{GiveUp, MessageId, OpId, State};
use crate::report;
use crate::runner::{Arrivals, Collectives};
use crate::stream_record::StreamRecord;

/// The descriptors, and so a peer's death, are looked at this often while nobody sleeps on them.
const TICK: Duration = Duration::from_millis(1);

/// One rank's state. It derefs to its [`Messenger`], which has the sends and receives.
pub struct Engine {
    messenger: Messenger,
    fast_path: FastPath,
    collectives: Collectives,
    keepalive: Keepalive,
    any_source: AnySource,
    closing: Closing,
    next_tick: Instant,
    next_keepalive: Instant,
}

impl Deref for Engine {
    type Target = Messenger;

    #[inline(always)]
    fn deref(&self) -> &Messenger {
        &self.messenger
    }
}

impl DerefMut for Engine {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut Messenger {
        &mut self.messenger
    }
}

impl Engine {
    pub(crate) fn new(worker: Arc<Worker>, size: usize) -> Self {
        let (collectives, keepalive, any_source, closing, next_tick, next_keepalive) =
            Default::default();
        let (messenger, fast_path) = (Messenger::new(worker, size), FastPath::new());
        Self {
            messenger,
            fast_path,
            collectives,
            keepalive,
            any_source,
            closing,
            next_tick,
            next_keepalive,
        }
    }

    #[inline(always)]
    pub(crate) fn fast_path(&mut self) -> (&mut FastPath, &mut Messenger) {
        (&mut self.fast_path, &mut self.messenger)
    }

    pub(crate) fn closing(&mut self) -> (&mut Closing, &mut Messenger) {
        (&mut self.closing, &mut self.messenger)
    }

    /// What is known of the other members' calls, in a group that has not been dropped.
    pub fn arrivals(&mut self, id: GroupId) -> (&mut Arrivals, &mut Messenger) {
        (self.collectives.arrivals(id).expect("its caller has the group"), &mut self.messenger)
    }

    /// One step on behalf of a caller that waits for `focus`, or for anyone. It seldom reads the clock.
    #[inline]
    pub fn poll(&mut self, focus: Option<usize>, clock: impl FnOnce() -> Instant) -> Activity {
        if let Some(rank) = self.messenger.next_turn(focus) {
            return self.messenger.poll_peer(rank, true);
        } else if self.messenger.is_clock_due() {
            self.tick(clock());
        }
        self.poll_all()
    }

    fn poll_all(&mut self) -> Activity {
        let activity = self.messenger.poll_peers();
        self.collectives.watch_flags(&mut self.messenger);
        let t = self.messenger.tables();
        if !t.groups.has_work() && !t.ops.has_unclaimed_results() {
            return activity;
        }
        self.collectives.poll(&mut self.messenger);
        Activity::Moved
    }

    /// Does the work that is due by the clock.
    pub(crate) fn tick(&mut self, now: Instant) {
        if now < self.next_tick {
            return;
        }
        self.next_tick = now + TICK;
        self.messenger.tables().record.tick(now);
        self.collectives.time(now);
        self.messenger.tick(now);
        // Once this rank has closed, every peer seems dead.
        if now >= self.next_keepalive && !self.is_closed() {
            self.next_keepalive = now + KEEPALIVE_TICK;
            self.collectives.awaited().for_each(|rank| self.keepalive.note_wait(Some(rank)));
            self.keepalive.tick(&mut self.messenger, &mut self.any_source);
            self.collectives.tick(&mut self.messenger);
            let t = self.messenger.tables();
            t.peers.tick_meters(now);
            let waited = report::longest_wait(t, &self.collectives, now);
            if let Some(observer) = t.peers.worker().observer().filter(|_| !waited.is_zero()) {
                observer.on_wait(waited);
            }
        }
    }

    pub(crate) fn report(
        &mut self,
        streams: &[Arc<StreamRecord>],
        salt: u64,
        now: Instant,
    ) -> Report {
        self.messenger.tables().record.tick(now);
        report::report(self.messenger.tables(), &self.collectives, streams, salt, now)
    }

    /// What `byway status` is to call a group.
    pub fn name_group(&mut self, id: GroupId, name: &str) {
        self.messenger.tables().groups.set_name(id, name);
    }

    /// A collective has been put on a stream.
    #[inline]
    pub fn note_stream_collective(&mut self, id: GroupId, call: &Signature) {
        self.collectives.note_on_stream(id, call);
        self.messenger.tables().record.note_collective(id);
    }

    /// A send or a receive has been put on a stream.
    #[inline]
    pub fn note_stream_message(&mut self, peer: usize, side: Side) {
        self.messenger.tables().record.note_message(USER, peer, side);
    }

    /// Takes a last step and arms every wire. Returns how long it is safe to sleep for a signal,
    /// or `None` if there is work now. Either way [`Messenger::disarm`] must follow.
    pub(crate) fn arm(&mut self, now: Instant) -> Option<Duration> {
        self.messenger.arm_movers();
        let longest = match self.poll_all() {
            Activity::Moved => return None,
            Activity::Waiting => self.messenger.arm_wires(now)?.min(NAP),
            Activity::Idle | Activity::Expecting => self.messenger.arm_wires(now)?,
        };
        // A flag that was raised before the wires were armed has woken nobody.
        self.collectives.watch_flags(&mut self.messenger);
        if self.messenger.tables().groups.has_work() {
            return None;
        }
        let is_waiting = self.keepalive.has_probes()
            || !self.messenger.tables().ops.is_empty()
            || self.fast_path.has_noted();
        Some(if is_waiting {
            longest.min(self.next_keepalive.max(self.next_tick) - now)
        } else {
            longest
        })
    }

    pub(crate) fn on_peer_event(&mut self, rank: usize, event: PeerEvent) {
        match event {
            PeerEvent::Wanted => self.messenger.dial(rank),
            PeerEvent::Goodbye(goodbye) => self.messenger.on_goodbye(rank, goodbye),
            PeerEvent::GoodbyeSaid => self.closing.on_goodbye_said(rank),
            PeerEvent::Unreachable { error, is_dead } => {
                self.messenger.on_unreachable(rank, error, is_dead)
            }
            PeerEvent::Failed(error) => self.messenger.lose(rank, error),
        }
    }

    /// Describes the message that a receive for `key` would get, and claims it if asked to.
    pub fn probe(
        &mut self,
        group: GroupId,
        key: &Key,
        claims: bool,
    ) -> Result<Option<(MessageId, Envelope)>> {
        let found = self.messenger.find_held(key, claims);
        self.messenger.tables().record.note_probe(group, *key, found.is_some());
        if found.is_some() {
            return Ok(found);
        }
        let source = key.source.map(|rank| rank as usize);
        self.keepalive.note_wait(source);
        match source {
            Some(source) => self.messenger.dial(source),
            None => self.any_source.note_probe(group)?,
        }
        self.messenger.tables().check_source(group, key).map(|()| None)
    }

    /// Something that is no operation waits for a rank.
    pub fn note_awaited(&mut self, rank: usize) {
        self.keepalive.note_wait(Some(rank));
    }

    pub fn set_on_death(&mut self, on_death: OnDeath) {
        self.any_source.set_on_death(on_death);
    }

    /// Brings an operation to an end. It may yet succeed.
    pub fn give_up(&mut self, id: OpId, why: GiveUp) {
        match self.messenger.tables().ops[id].state {
            State::Collective => self.give_up_collective(id, why),
            _ => self.messenger.give_up_transfer(id, why),
        }
    }

    /// The same for a collective, even one whose operation has ended.
    pub fn give_up_collective(&mut self, id: OpId, why: GiveUp) {
        self.collectives.give_up(&mut self.messenger, id, why);
    }

    /// Queues a collective, and runs it as far as it goes without waiting.
    #[inline]
    pub fn post_collective(&mut self, id: GroupId, call: Call) -> OpId {
        self.collectives.post(&mut self.messenger, id, call, false).expect("it does not block")
    }

    /// The same for a caller that waits. A call that ends well at once leaves no operation.
    #[inline(always)]
    pub(crate) fn run_collective(&mut self, id: GroupId, call: Call) -> Option<OpId> {
        self.collectives.post(&mut self.messenger, id, call, true)
    }

    /// Sets message spaces aside for a group that is being made. The first is the world.
    pub fn reserve_group(&mut self) -> Result<GroupId> {
        self.messenger.tables().groups.reserve().inspect(|&id| self.collectives.add_group(id))
    }

    pub fn open_group(&mut self, id: GroupId, rank_map: Arc<RankMap>) {
        if let Some((error, aborts)) = self.messenger.tables().groups.open(id, rank_map) {
            self.messenger.spread_failure(id, &error, aborts, Tell::Dialled);
        }
    }

    /// Forgets a group and its unreceived messages, once its leaked operations have ended.
    pub fn destroy_group(&mut self, id: GroupId) {
        let (is_running, own) =
            (self.collectives.is_running(id), self.messenger.tables().shown_own());
        self.messenger.tables().groups.destroy(id, is_running);
        let error =
            Error::new(ErrorKind::Aborted, format!("rank {own} dropped the group")).about(own);
        self.messenger.break_group(
            id,
            error,
            true,
            if is_running { Tell::Dialled } else { Tell::Nobody },
        );
    }
}
