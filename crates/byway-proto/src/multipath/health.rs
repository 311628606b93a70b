//! What a link's readings say of it: how soon a segment would cross it, and whether it has stopped.

use std::time::Duration;

use super::{Gauge, TICK};

/// An acknowledgement may be held back for this long.
const DELAYED: Duration = Duration::from_millis(50);
/// The decay per tick of the record of stalls and of the peak rate. They halve in 20 s.
const KEPT: f64 = 0.998;
/// The decay per tick of an unused link's lag. It halves in 2 s.
const LAG_KEPT: f64 = 0.98;
/// The kernel's round trip is an average that delayed acknowledgements and earlier queues are part of. It
/// describes small segments only after a run of this many.
const RUN: u32 = 32;
/// A link counts as having carried this many more segments, so that one that is avoided can recover.
const PRIOR: f64 = 10.0;
/// A stall holds up the segments on other links too, about this many.
const HELD_UP: f64 = 16.0;
/// The seconds that count against a link that is silent.
const OUT: f64 = 3600.0;
/// A link that is passed over gets a trial now and then, so that a rate that was measured too low is put
/// right. It spends one part in this many of its time on those,
const TRIAL_SHARE: f64 = 100.0;
/// but gets one at least once in so many seconds.
const LONGEST_REST: f64 = 10.0;
/// The first few come as soon as it is idle, since one pause of the receiver's can spoil a measurement.
const PROMPT_TRIALS: u32 = 2;

#[derive(Default)]
pub(super) struct Health {
    /// As it was at the last tick.
    gauge: Gauge,
    /// Consecutive ticks in which it had bytes to deliver, and delivered none.
    still: u32,
    is_silent: bool,
    /// The seconds for which it has been silent lately, and the segments that it has been given.
    stalls: f64,
    segments: f64,
    /// How many small segments it has been given with no large one and no idle tick between, now and at
    /// the last tick.
    run: (u32, u32),
    /// The seconds by which a round trip took longer than the shortest, in its last long run.
    lag: f64,
    peak_rate: f64,
    /// The ticks since it last had a large segment, if it has had one.
    rest: Option<u32>,
    /// The trials since it was last chosen for a large segment.
    trials: u32,
}

impl Health {
    pub(super) fn new(gauge: Gauge) -> Self {
        // The first tick may come at once, so what is queued now has not waited for a whole one.
        Self { gauge: Gauge { queued: 0, ..gauge }, ..Self::default() }
    }

    /// Takes a tick's reading.
    pub(super) fn read(&mut self, now: Gauge) {
        let before = std::mem::replace(&mut self.gauge, now);
        let is_still = before.queued > 0 && now.queued > 0 && now.delivered == before.delivered;
        self.still = if is_still && !now.is_full { self.still.saturating_add(1) } else { 0 };
        self.is_silent =
            TICK * self.still >= now.latency + DELAYED || (is_still && now.timeouts > 0);
        self.stalls = self.stalls * KEPT + if self.is_silent { TICK.as_secs_f64() } else { 0.0 };
        self.segments *= KEPT;
        self.peak_rate = (self.peak_rate * KEPT).max(now.rate as f64);
        let run = if self.run.0 == self.run.1 { 0 } else { self.run.0 };
        self.run = (run, run);
        self.lag = match run {
            RUN.. => now.latency.saturating_sub(now.round_trip).as_secs_f64(),
            _ => self.lag * LAG_KEPT,
        };
        self.rest = self.rest.map(|ticks| ticks.saturating_add(1));
    }

    pub(super) fn gauge(&self) -> &Gauge {
        &self.gauge
    }

    #[inline]
    pub(super) fn count_segment(&mut self, is_large: bool) {
        (self.segments, self.run.0) = (self.segments + 1.0, self.run.0.wrapping_add(1));
        if is_large {
            (self.rest, self.trials, self.run) = (Some(0), 0, (0, 0));
        }
    }

    /// The peer has found it silent. That holds until the next reading.
    pub(super) fn mark_silent(&mut self) {
        self.is_silent = true;
    }

    pub(super) fn is_silent(&self) -> bool {
        self.is_silent
    }

    /// The bytes that it carries in a round trip, at the best rate that it has had lately.
    pub(super) fn bandwidth_delay(&self) -> usize {
        (self.peak_rate * self.gauge.round_trip.as_secs_f64()) as usize
    }

    /// The seconds that a segment can be expected to lose to a stall.
    fn risk(&self) -> f64 {
        if self.is_silent { OUT } else { self.stalls / (self.segments + PRIOR) }
    }

    /// The seconds that a message of `len` bytes takes when it is sent alone. The kernel's rate says
    /// nothing of that, since such traffic is too light to measure it by.
    pub(super) fn seconds_alone(&self, len: usize) -> f64 {
        let Gauge { ceiling, round_trip, .. } = self.gauge;
        let sending = if ceiling == 0 { 0.0 } else { len as f64 / ceiling as f64 };
        sending + (round_trip.as_secs_f64() + self.lag) / 2.0 + self.risk()
    }

    /// The seconds until `len` more bytes would have crossed, behind the queue that there is `now`.
    pub(super) fn seconds_behind(&self, len: usize, now: &Gauge) -> f64 {
        let risk = if now.timeouts > 0 { OUT } else { self.risk() };
        now.seconds_for(len) + HELD_UP * risk
    }

    /// Whether a trial of `len` bytes is due. If so it counts as made.
    pub(super) fn take_trial(&mut self, len: usize) -> bool {
        let wait = match self.trials < PROMPT_TRIALS && self.gauge.queued < len / 8 {
            true => 0.0,
            false => LONGEST_REST.min(self.gauge.seconds_for(len) * TRIAL_SHARE),
        };
        let is_rested = |ticks: u32| (TICK * ticks.saturating_sub(1)).as_secs_f64() > wait;
        let is_due = !self.is_silent && self.rest.is_none_or(is_rested);
        if is_due {
            (self.rest, self.trials) = (Some(0), self.trials.saturating_add(1));
        }
        is_due
    }
}

impl Gauge {
    /// The seconds until `len` more bytes would have crossed the link, if none is lost.
    pub(super) fn seconds_for(&self, len: usize) -> f64 {
        let rate = if self.rate == 0 { 1e9 } else { self.rate as f64 };
        (self.queued + len) as f64 / rate + self.round_trip.as_secs_f64() / 2.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ticks_until_silent(gauge: Gauge) -> Option<u32> {
        let mut health = Health::new(gauge);
        health.read(gauge);
        assert!(!health.is_silent(), "no time need have passed since the link came up");
        (1..100).find(|_| {
            health.read(gauge);
            health.is_silent()
        })
    }

    #[test]
    fn silence_is_judged_by_the_round_trip_and_a_full_receiver_is_none() {
        let stuck = Gauge { queued: 1, ..Gauge::default() };
        assert_eq!(ticks_until_silent(stuck), Some(1));
        assert_eq!(ticks_until_silent(Gauge { latency: TICK * 2, ..stuck }), Some(3));
        assert_eq!(ticks_until_silent(Gauge { is_full: true, ..stuck }), None);
        assert_eq!(ticks_until_silent(Gauge { is_full: true, timeouts: 1, ..stuck }), Some(1));
        assert_eq!(ticks_until_silent(Gauge::default()), None);
    }

    #[test]
    fn a_slow_round_trip_counts_only_after_a_run_of_small_segments() {
        let seconds_after = |ticks: &[&[bool]]| {
            let mut health = Health::default();
            for segments in ticks {
                segments.iter().for_each(|&is_large| health.count_segment(is_large));
                health.read(Gauge { latency: Duration::from_millis(40), ..Gauge::default() });
            }
            health.seconds_alone(8)
        };
        let some = &[false; RUN as usize / 2];
        assert!(seconds_after(&[some, some]) > 0.01);
        assert_eq!(seconds_after(&[some, &[], some]), 0.0);
        assert_eq!(seconds_after(&[some, &[true], some]), 0.0);
    }

    #[test]
    fn a_link_that_seems_slow_is_tried_again_soon_and_then_seldom() {
        let mut health = Health::default();
        health.count_segment(true);
        let trials = (1..100).filter(|_| {
            health.read(Gauge { rate: 100_000, ..Gauge::default() });
            health.take_trial(250_000)
        });
        assert_eq!(trials.collect::<Vec<_>>(), [2, 4]);
    }

    #[test]
    fn a_stall_counts_by_the_segment_and_is_forgotten() {
        let stalled_after = |segments| {
            let mut health = Health::default();
            (0..segments).for_each(|_| health.count_segment(false));
            (0..2).for_each(|_| health.read(Gauge { queued: 1, ..Gauge::default() }));
            health.read(Gauge::default());
            health
        };
        let (mut lossy, good) = (stalled_after(10), stalled_after(100_000));
        assert!(lossy.seconds_alone(8) > 1e-3 && good.seconds_alone(8) < 1e-5);
        (0..5000).for_each(|_| lossy.read(Gauge::default()));
        assert!(lossy.seconds_alone(8) < 1e-5);
    }
}
