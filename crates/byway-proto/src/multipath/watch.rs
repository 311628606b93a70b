//! What a multipath stream does by the clock: late acknowledgements, and finding the links that are dead.
//!
//! Time is counted in ticks, so a rank that was itself stopped holds nothing against its links.

use super::link::Standing;
use super::send::seconds_for;
use super::{Cut, Multipath, Pipe};

/// A link is dead when its other host has not answered for this many ticks running,
const UNEASY: u8 = 7;
/// and for this many has missed more than one retry. Only the peer's kernel need answer, so a rank
/// that is stopped or busy keeps its links.
const ALARMED: u8 = 2;
/// While there is traffic, every link is tried once in this many ticks.
const ROUND: u64 = 10;
/// The stream is stalled when no byte has left for this many ticks.
const STALLED: u32 = 20;

#[derive(Default)]
pub(super) struct Watch {
    pub ticks: u64,
    /// Something was sent, and may not have reached the other host.
    stirred: bool,
    /// The two streams' lengths at the last round.
    progress: (u64, u64),
    /// They had grown, so memory may have been taken that a quiet round will give back.
    busy: bool,
    /// How much had departed at the last tick, and for how many ticks more had been waiting to.
    stall: (u64, u32),
}

impl Watch {
    #[inline]
    pub(super) fn stir(&mut self) {
        self.stirred = true;
    }
}

impl<P: Pipe, L: AsRef<[u8]>> Multipath<P, L> {
    /// False once a multipath stream has come to rest. It then needs no tick until bytes are written or read.
    #[inline]
    pub fn needs_ticks(&self) -> bool {
        let Watch { stirred, busy, progress, .. } = self.watch;
        stirred || busy || progress != (self.log.end, self.received)
    }

    /// Whether the stream has been stuck for a while at what has `departed`: the links are out, or the
    /// peer is stopped.
    #[inline]
    pub fn is_stalled_at(&self, departed: u64) -> bool {
        self.watch.stall.1 >= STALLED && self.watch.stall.0 == departed
    }

    /// One [`TICK`](super::TICK) has passed.
    pub fn tick(&mut self) {
        self.watch.ticks += 1;
        self.watch.stirred = false;
        if self.told < self.received {
            (self.owed, self.restless) = (Some(self.received), true);
        }
        if self.watch.ticks.is_multiple_of(ROUND) {
            self.end_round();
        }
        let ((before, ticks), departed) = (self.watch.stall, self.departed());
        let is_stuck = departed == before && departed < self.log.end;
        self.watch.stall = (departed, if is_stuck { ticks.saturating_add(1) } else { 0 });
        self.judge_links();
        self.push();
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
        let (mut quickest, mut doubted) = ((f64::INFINITY, 0), false);
        for at in 0..self.links.len() {
            let link = &mut self.links[at];
            let gauge = link.pipe.gauge();
            let count = |ticks: u8, least| {
                if gauge.timeouts >= least { ticks.saturating_add(1) } else { 0 }
            };
            (link.uneasy, link.alarmed) = (count(link.uneasy, 1), count(link.alarmed, 2));
            if link.uneasy >= UNEASY && link.alarmed >= ALARMED {
                self.cut(at, Cut::Silent);
                return self.watch.stir();
            }
            doubted |= link.uneasy == 1;
            self.watch.stirred |= gauge.queued > 0;
            // The link in use is given the benefit of the doubt, since changing costs the reader.
            let seconds = seconds_for(self.limits.small, &super::Gauge { queued: 0, ..gauge });
            let seconds =
                seconds * if at == self.quickest { 0.5 } else { 1.0 } + f64::from(link.uneasy);
            let seconds = match link.standing {
                Standing::Plain => seconds,
                Standing::Unheard => f64::MAX,
                Standing::Favoured => -1.0,
            };
            if seconds < quickest.0 {
                quickest = (seconds, at);
            }
        }
        self.quickest = quickest.1;
        if doubted {
            self.poke();
        }
    }
}
