//! The table of peers: each one's pair, its credit, and what it has said of its end.

use std::ops::{Index, IndexMut};
use std::sync::Arc;

use byway_base::clock::Instant;
use byway_base::error::{Error, Result};
use byway_proto::Malformed;
use byway_proto::credit::Credits;
use byway_proto::frame::{Goodbye, Header, Kind, Side};
use byway_proto::liveness::{Call, Keepalive};
use byway_transport::{Connection, Pair, Worker};

use crate::frame_reader::FrameReader;
use crate::group::CONTROL;
use crate::record::Meter;

pub(crate) struct Peer {
    pair: Pair,
    reader: FrameReader,
    credits: Credits,
    /// It is in the list of connected peers, and among the networked ones.
    is_listed: bool,
    is_networked: bool,
    /// The host route is known and the peer is there: users' messages may go.
    is_open: bool,
    /// It is open, and messages may take the fast paths.
    is_fast: bool,
    /// It is gone by its own doing, and so is no longer at work on this rank's buffers.
    has_hung_up: bool,
    /// It went while neither rank was ending in good order.
    is_lost: bool,
    goodbye: Option<Goodbye>,
    keepalive: Keepalive,
    /// What its wire had carried at the keepalive's last tick.
    progress: u64,
    meter: Meter,
}

impl Peer {
    fn new(pair: Pair) -> Self {
        Self {
            pair,
            reader: FrameReader::default(),
            credits: Credits::default(),
            is_listed: false,
            is_networked: false,
            is_open: false,
            is_fast: false,
            has_hung_up: false,
            is_lost: false,
            goodbye: None,
            keepalive: Keepalive::default(),
            progress: 0,
            meter: Meter::default(),
        }
    }

    #[inline(always)]
    pub(crate) fn pair(&mut self) -> &mut Pair {
        &mut self.pair
    }

    /// That of a peer which has sent a frame or has a move under way.
    #[inline(always)]
    pub(crate) fn connection(&mut self) -> &mut Connection {
        self.pair.connection().expect("a connection outlasts its frames, moves and fences")
    }

    #[inline(always)]
    pub(crate) fn reader(&mut self) -> (&mut FrameReader, &mut Connection) {
        (&mut self.reader, self.pair.connection().expect("only a connected peer is read"))
    }

    #[inline(always)]
    pub(crate) fn credits(&mut self) -> &mut Credits {
        &mut self.credits
    }

    #[inline(always)]
    pub(crate) fn is_open(&self) -> bool {
        self.is_open
    }

    #[inline(always)]
    pub(crate) fn is_fast(&self) -> bool {
        self.is_fast
    }

    /// Whether a message may be taken straight off its wire.
    #[inline(always)]
    pub(crate) fn is_fast_between_frames(&self) -> bool {
        self.is_fast && self.reader.is_between_frames()
    }

    #[inline(always)]
    pub(crate) fn is_dialled(&self) -> bool {
        self.pair.is_dialled()
    }

    #[inline(always)]
    pub(crate) fn gone(&self) -> Option<&Error> {
        self.pair.gone()
    }

    pub(crate) fn has_hung_up(&self) -> bool {
        self.has_hung_up
    }

    pub(crate) fn note_hangup(&mut self) {
        self.has_hung_up = true;
    }

    /// Whether a new message may yet come from it.
    #[inline]
    pub(crate) fn may_send(&self) -> bool {
        self.gone().is_none() && self.goodbye < Some(Goodbye::Closed)
    }

    /// Whether it may yet receive one.
    #[inline]
    pub(crate) fn may_receive(&self) -> bool {
        self.gone().is_none() && self.goodbye < Some(Goodbye::Closing)
    }

    /// Whether it has said that it ends in good order.
    pub(crate) fn is_orderly(&self) -> bool {
        self.goodbye.is_some_and(|said| said != Goodbye::Failed)
    }

    /// Why it is gone, if that came unannounced.
    pub(crate) fn loss(&self) -> Option<&Error> {
        self.gone().filter(|_| self.is_lost)
    }

    /// Whether nothing but credit keeps a message of this length from going eagerly.
    #[inline]
    pub(crate) fn lacks_credit_for(&mut self, len: usize) -> bool {
        !self.credits.covers(len)
            && self.pair.connection().is_some_and(|it| len <= it.eager_limit())
    }

    /// Fits the window of credit to the wire, and returns it.
    fn fit_window(&mut self) -> usize {
        let window = self.pair.connection().map_or(0, |it| it.window());
        self.credits.set_window(window);
        window
    }

    /// Books an eager message as it arrives.
    #[inline(always)]
    pub(crate) fn admit(&mut self, context: u32, len: usize) -> Result<(), Malformed> {
        if context == CONTROL { self.credits.admit_proof(len) } else { self.credits.admit(len) }
    }

    /// Books it as received.
    #[inline(always)]
    pub(crate) fn return_credit(&mut self, context: u32, len: usize) {
        if context == CONTROL {
            self.credits.release_proof(len);
        } else if let Some(connection) = self.pair.connection()
            && let Some(amount) = self.credits.release(len)
        {
            connection.send(Header::new(Kind::Credit).with_value(amount), &[]);
        }
    }

    /// It has been waited for during a tick of the keepalive. Now and then that asks it whether it runs.
    /// The question also shows a dead link.
    pub(crate) fn keep_alive(&mut self) {
        let Some(progress) = self.connection().progress() else { return };
        if std::mem::replace(&mut self.progress, progress) != progress {
            self.keepalive.excuse();
        }
        match self.keepalive.tick() {
            Some(Call::Ask) => self.connection().send(Header::new(Kind::Ping), &[]),
            Some(Call::Warn) => self.pair.report_silence(),
            None => {}
        }
    }

    pub(crate) fn on_pong(&mut self) {
        if self.keepalive.answered() {
            self.pair.report_answer();
        }
    }

    pub(crate) fn bytes_per_second(&mut self, now: Instant) -> u64 {
        self.meter.tick(now, || bytes_of(&self.pair));
        self.meter.per_second(now, bytes_of(&self.pair))
    }

    /// Counts a message that needed no operation.
    #[inline(always)]
    pub(crate) fn count_eager(&mut self, side: Side, len: usize) {
        if let Some(path) = self.connection().carrier() {
            self.pair.count(path, side, len);
        }
    }
}

fn bytes_of(pair: &Pair) -> u64 {
    pair.counters().map(|it| it.bytes_sent + it.bytes_received).sum()
}

pub(crate) struct Peers {
    /// By rank.
    table: Vec<Peer>,
    connected: Vec<usize>,
    /// How many of those are read by a system call.
    networked: usize,
    /// How many other ranks will send nothing new.
    lost: usize,
    /// The largest window of credit that any had at the last tick of the wires.
    widest_window: usize,
    forbids_fast_paths: bool,
    /// This rank is telling its peers that it has closed, which they answer by hanging up.
    expects_hangups: bool,
    worker: Arc<Worker>,
}

impl Peers {
    pub(crate) fn new(worker: Arc<Worker>) -> Self {
        Self {
            table: Vec::new(),
            connected: Vec::new(),
            networked: 0,
            lost: 0,
            widest_window: 0,
            forbids_fast_paths: false,
            expects_hangups: false,
            worker,
        }
    }

    pub(crate) fn grow(&mut self, size: usize) {
        let ranks = self.table.len()..size;
        self.table.extend(ranks.map(|rank| Peer::new(Pair::new(&self.worker, rank))));
    }

    pub(crate) fn size(&self) -> usize {
        self.table.len()
    }

    #[inline(always)]
    pub(crate) fn worker(&self) -> &Arc<Worker> {
        &self.worker
    }

    /// The ranks that have a connection. That of a peer which is gone lasts until it is released.
    #[inline(always)]
    pub(crate) fn connected(&self) -> &[usize] {
        &self.connected
    }

    #[inline(always)]
    pub(crate) fn networked(&self) -> usize {
        self.networked
    }

    #[inline(always)]
    pub(crate) fn widest_window(&self) -> usize {
        self.widest_window
    }

    /// Ticks the wires, and fits each window of credit to what its wire has measured.
    pub(crate) fn tick_wires(&mut self) {
        self.widest_window = 0;
        for &rank in &self.connected {
            self.table[rank].pair.tick_wire();
            self.widest_window = self.widest_window.max(self.table[rank].fit_window());
        }
    }

    pub(crate) fn tick_meters(&mut self, now: Instant) {
        for &rank in &self.connected {
            let Peer { meter, pair, .. } = &mut self.table[rank];
            meter.tick(now, || bytes_of(pair));
        }
    }

    /// Whether some other rank will send nothing new.
    #[inline(always)]
    pub(crate) fn has_losses(&self) -> bool {
        self.lost > 0
    }

    /// Sees to it that a peer is, or will be, connected.
    #[inline]
    pub(crate) fn dial(&mut self, rank: usize) {
        if !self.table[rank].is_dialled() {
            self.table[rank].pair.dial();
            self.refresh(rank);
        }
    }

    /// Takes note of whatever has changed in a pair.
    pub(crate) fn refresh(&mut self, rank: usize) {
        let peer = &mut self.table[rank];
        if peer.is_listed != peer.pair.is_connected() {
            peer.is_listed = !peer.is_listed;
            self.connected.retain(|&other| other != rank);
            self.connected.extend(peer.is_listed.then_some(rank));
        }
        self.widest_window = self.widest_window.max(peer.fit_window());
        let is_networked = peer.pair.connection().is_some_and(|it| it.is_networked());
        self.networked =
            self.networked + usize::from(is_networked) - usize::from(peer.is_networked);
        (peer.is_networked, peer.is_open) = (is_networked, peer.pair.is_open());
        peer.is_fast = peer.is_open && peer.may_receive() && !self.forbids_fast_paths;
    }

    /// Turns the fast paths off for good, since they do not check whether the world has been aborted.
    pub(crate) fn forbid_fast_paths(&mut self) {
        self.forbids_fast_paths = true;
        self.table.iter_mut().for_each(|peer| peer.is_fast = false);
    }

    /// Returns whether it is news.
    pub(crate) fn note_goodbye(&mut self, rank: usize, goodbye: Goodbye) -> bool {
        let peer = &mut self.table[rank];
        if peer.gone().is_some() || peer.goodbye >= Some(goodbye) {
            return false;
        }
        let could_send = peer.may_send();
        peer.goodbye = Some(goodbye);
        self.lost += usize::from(could_send && !peer.may_send());
        self.refresh(rank);
        true
    }

    pub(crate) fn expect_hangups(&mut self) {
        self.expects_hangups = true;
    }

    /// For this rank's own end, which is a better account than any peer's goodbye.
    pub(crate) fn forget_goodbyes(&mut self) {
        self.table.iter_mut().for_each(|peer| peer.goodbye = None);
    }

    /// Returns the error that the peer's operations are to get, unless it was gone already.
    pub(crate) fn set_gone(&mut self, rank: usize, error: Error) -> Option<Error> {
        let peer = Some(&mut self.table[rank]).filter(|peer| peer.gone().is_none())?;
        let shown = self.worker.shown(rank);
        let error = peer.goodbye.map_or(error, |said| Error::peer_left(shown, said)).about(shown);
        self.lost += usize::from(rank != self.worker.rank() && peer.may_send());
        peer.is_lost = !peer.is_orderly() && !self.expects_hangups;
        peer.pair.set_gone(error.clone());
        self.refresh(rank);
        Some(error)
    }

    /// A peer is in a new membership. If it is gone, its error gets its new number.
    pub(crate) fn note_member(&mut self, rank: usize) {
        if self.table[rank].gone().is_some() {
            let how = "its handle is stale, since its process has ended or has been given up";
            self.table[rank].pair.set_gone(Error::peer_gone(self.worker.shown(rank), how));
        }
    }

    /// Why a peer is no longer sending or receiving.
    #[cold]
    pub(crate) fn absence(&self, rank: usize) -> Error {
        let peer = &self.table[rank];
        peer.gone().cloned().unwrap_or_else(|| {
            Error::peer_left(self.worker.shown(rank), peer.goodbye.unwrap_or(Goodbye::Closed))
        })
    }

    /// Fails if nothing more can be exchanged with a peer.
    #[inline]
    pub(crate) fn check_present(&self, rank: usize) -> Result<()> {
        self.table[rank].pair.check_present()
    }
}

impl Index<usize> for Peers {
    type Output = Peer;

    #[inline(always)]
    fn index(&self, rank: usize) -> &Peer {
        &self.table[rank]
    }
}

impl IndexMut<usize> for Peers {
    #[inline(always)]
    fn index_mut(&mut self, rank: usize) -> &mut Peer {
        &mut self.table[rank]
    }
}
