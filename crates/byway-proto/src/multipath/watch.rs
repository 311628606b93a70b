//! What a multipath stream does by the clock: late acknowledgements, and finding the links that are behind or dead.
//!
//! Time is counted in ticks, so a rank that was itself stopped holds nothing against its links.

use std::time::Duration;

use super::link::{Link, Standing};
use super::{Cut, Multipath, Pipe, TICK, ticks_in};

/// A link is dead when its other host has missed this many retries running, which on a LAN takes 1.4 s.
/// Only the peer's kernel need answer, so a rank that is stopped or busy keeps its links.
const RETRIES: u8 = 3;
/// The last link gets one more. Nothing can take over from it, and a crowded link loses many packets.
const LAST_LINKS_RETRIES: u8 = 4;
/// The last retry has this many ticks to be answered, and two round trips.
const ALARMED: u32 = 3;
/// A link is behind if another would deliver its bytes this many times sooner, and by a tick.
const BEHIND: f64 = 4.0;
/// While there is traffic, every link is tried once in this many ticks.
const ROUND: u64 = ticks_in(1) as u64;
/// The stream is stalled when no byte has left for this many ticks.
const STALLED: u32 = ticks_in(2);

#[derive(Default)]
pub(super) struct Watch {
    ticks: u64,
    /// Something was sent, and may not have reached the other host.
    has_sent: bool,
    /// A large segment was sent since the last tick.
    has_bulk: bool,
    /// The two streams' lengths at the last round.
    progress: (u64, u64),
    /// They had grown, so memory may have been taken that a quiet round will give back.
    busy: bool,
    /// How much had departed at the last tick, and for how many ticks more had been waiting to.
    stall: (u64, u32),
}

impl Watch {
    #[inline]
    pub(super) fn note_send(&mut self) {
        self.has_sent = true;
    }

    #[inline]
    pub(super) fn count_segment(&mut self, is_large: bool) {
        (self.has_sent, self.has_bulk) = (true, self.has_bulk | is_large);
    }
}

impl<P: Pipe, L: AsRef<[u8]>> Multipath<P, L> {
    /// False once a multipath stream has come to rest. It then needs no tick until bytes are written or read.
    #[inline]
    pub fn needs_ticks(&self) -> bool {
        let Watch { has_sent, busy, progress, .. } = self.watch;
        has_sent || busy || progress != (self.log.end, self.received)
    }

    /// Whether the stream has been stuck for a while at what has `departed`: the links are out, or the
    /// peer is stopped.
    #[inline]
    pub fn is_stalled_at(&self, departed: u64) -> bool {
        self.watch.stall.1 >= STALLED && departed <= self.watch.stall.0
    }

    /// One [`TICK`] has passed.
    pub fn tick(&mut self) {
        self.watch.ticks += 1;
        self.watch.has_sent = false;
        if self.told < self.received {
            (self.owed, self.needs_push) = (Some(self.received), true);
        }
        if self.watch.ticks.is_multiple_of(ROUND) {
            self.end_round();
        }
        let ((before, ticks), departed) = (self.watch.stall, self.departed());
        // The count errs low by the heads of what waits, so each keepalive sets it back a little.
        let is_stuck = departed <= before && departed < self.log.end;
        self.watch.stall = (departed, if is_stuck { ticks.saturating_add(1) } else { 0 });
        self.judge_links();
        if std::mem::take(&mut self.watch.has_bulk) && !self.is_eager_link {
            self.try_rested_links();
        }
        self.push();
    }

    /// The shortest round trip of its plain links, and the bytes that they carry in one.
    pub fn bandwidth_delay(&self) -> (Duration, usize) {
        let plain = || self.links.iter().filter(|link| link.standing == Standing::Plain);
        let round_trip = plain().map(|link| link.health.gauge().round_trip).min();
        (round_trip.unwrap_or_default(), plain().map(|link| link.health.bandwidth_delay()).sum())
    }

    fn end_round(&mut self) {
        let progress = (self.log.end, self.received);
        let grown = std::mem::replace(&mut self.watch.progress, progress) != progress;
        self.watch.busy = grown || !self.log.is_empty();
        if self.watch.busy {
            self.poke();
        } else {
            self.log.shrink();
            self.reorder.shrink();
        }
    }

    fn judge_links(&mut self) {
        let plain = self.links.iter().filter(|link| link.standing == Standing::Plain).count();
        let retries = if plain > 1 { RETRIES } else { LAST_LINKS_RETRIES };
        let mut has_news = false;
        for link in &mut self.links {
            let (gauge, was_silent) = (link.pipe.gauge(), link.health.is_silent());
            self.watch.has_sent |= gauge.queued > 0;
            link.alarmed = if gauge.timeouts >= retries { link.alarmed + 1 } else { 0 };
            if link.standing == Standing::Plain {
                link.health.read(gauge);
            }
            if link.health.is_silent() && !was_silent && plain > 1 {
                has_news = true;
                self.silent_links.retain(|&number| number != link.number);
                self.silent_links.push(link.number);
            }
        }
        let is_dead = |link: &Link<P>| {
            TICK * link.alarmed > TICK * ALARMED + link.health.gauge().round_trip * 2
        };
        if let Some(at) = self.links.iter().position(is_dead) {
            self.cut(at, Cut::Silent);
            self.watch.note_send();
        }
        (0..self.links.len()).for_each(|at| self.relieve(at));
        self.choose_quickest();
        if has_news {
            self.poke();
        }
    }

    /// The peer has found a link silent.
    #[cold]
    pub(super) fn on_reported_silent(&mut self, at: usize) {
        self.links[at].health.mark_silent();
        self.relieve(at);
        self.choose_quickest();
        self.poke();
    }

    /// If a link is silent or far behind, has what it has yet to deliver go again on the others.
    fn relieve(&mut self, at: usize) {
        let link = &mut self.links[at];
        let (number, gauge, unsent) = (link.number, link.pipe.gauge(), link.writer.unsent());
        let (seconds, held) = (gauge.seconds_for(unsent), gauge.queued + unsent);
        let is_silent = link.health.is_silent();
        let is_better = |other: &Link<P>| {
            let sooner = other.health.seconds_behind(held, other.health.gauge());
            let is_behind = !gauge.is_full && seconds > BEHIND * sooner + TICK.as_secs_f64();
            other.number != number && other.is_sound() && (is_silent || is_behind)
        };
        if held == 0 || self.is_eager_link || !self.links.iter().any(is_better) {
            return;
        }
        // The start of a block is of no use without its end.
        let mut left = (held + self.limits.block) as u64;
        let mut flights = self.flights.iter_mut().rev().filter(|(_, of)| *of == number);
        while let Some((range, _)) = flights.next().filter(|_| left > 0) {
            let len = left.min(range.end - range.start);
            self.retransmits.push_back(range.end - len..range.end);
            (range.end, left) = (range.end - len, left - len);
        }
        self.flights.retain(|(range, _)| !range.is_empty());
        self.retransmits.make_contiguous().sort_unstable_by_key(|range| range.start);
        self.needs_push = true;
    }

    /// Chooses the link for small segments.
    pub(super) fn choose_quickest(&mut self) {
        let seconds = |at: usize| match self.links[at].standing {
            // The link in use is given the benefit of the doubt, since changing costs the reader.
            Standing::Plain => {
                self.links[at].health.seconds_alone(self.limits.small)
                    * if at == self.quickest { 0.5 } else { 1.0 }
            }
            Standing::Unheard => f64::MAX,
            Standing::Favoured => -1.0,
        };
        let quickest = (0..self.links.len()).min_by(|&a, &b| seconds(a).total_cmp(&seconds(b)));
        self.quickest = quickest.unwrap_or(0);
    }
}
