//! A bound on a link's rate, from how its queue drains.
//!
//! The kernel's own figure only rises while a link is lightly used, so one lucky burst can make a
//! slow link look fast for good. A queue that is still there some time later cannot lie.

use std::time::Duration;

/// The shortest time over which a queue is judged, beside two round trips.
const SHORTEST: Duration = Duration::from_millis(1);
/// Older evidence counts half after this many seconds of new.
const MEMORY: f64 = 0.05;
/// A slow link may let a burst of so many bytes through at once.
const BURST: u64 = 128 << 10;

/// What the kernel says of a link at one moment.
#[derive(Clone, Copy, Debug)]
pub struct Reading {
    /// Since any fixed time.
    pub at: Duration,
    /// The bytes that the other host has acknowledged in all.
    pub delivered: u64,
    /// The bytes that it has yet to.
    pub queued: u64,
    /// The bytes whose acknowledgement it may be holding back.
    pub slop: u64,
    /// The shortest round trip.
    pub round_trip: Duration,
}

impl Reading {
    fn has_queue(&self) -> bool {
        self.queued > 2 * self.slop
    }
}

/// The evidence against one link.
#[derive(Debug, Default)]
pub struct Meter {
    /// The reading to compare the next with.
    mark: Option<Reading>,
    /// What was moved in the time that a queue stood.
    bytes: f64,
    seconds: f64,
}

impl Meter {
    /// Whether another reading soon would tell something.
    pub fn is_measuring(&self) -> bool {
        self.mark.is_some_and(|mark| mark.has_queue())
    }

    /// The most bytes per second that the link can be carrying.
    pub fn bound(&self) -> f64 {
        if self.seconds == 0.0 { f64::INFINITY } else { self.bytes / self.seconds }
    }

    /// Takes a reading into account.
    pub fn read(&mut self, now: Reading) {
        if let Some(mark) = self.mark {
            let (span, moved) = (now.at - mark.at, now.delivered.saturating_sub(mark.delivered));
            let (seconds, bytes) = (span.as_secs_f64().max(1e-6), moved.max(1) as f64);
            if mark.has_queue() && moved + now.slop < mark.queued {
                if span < SHORTEST + now.round_trip * 2 {
                    return;
                }
                let kept = MEMORY / (MEMORY + seconds);
                // So little time may have passed that no acknowledgement could be expected.
                let grace = if self.seconds == 0.0 { now.slop as f64 } else { 0.0 };
                self.bytes = self.bytes * kept + bytes + grace;
                self.seconds = self.seconds * kept + seconds;
            } else if (mark.has_queue() || moved > BURST) && bytes / seconds > self.bound() {
                // It has done better than was thought, and how much better is not known.
                self.seconds /= 2.0;
                self.bytes = 2.0 * bytes / seconds * self.seconds;
            }
        }
        self.mark = Some(now);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Gives a link of `rate` bytes per millisecond a megabyte, and looks every millisecond.
    fn drain(meter: &mut Meter, (start, rate): (u64, u64)) {
        for step in 0..=1_000_000 / rate {
            let (at, moved) = (Duration::from_millis(start + step), step * rate);
            let (delivered, queued) = (start * 1_000_000 + moved, 1_000_000 - moved);
            meter.read(Reading { at, delivered, queued, slop: 3000, round_trip: Duration::ZERO });
        }
    }

    #[test]
    fn a_slow_link_is_found_out_and_can_redeem_itself() {
        let mut meter = Meter::default();
        drain(&mut meter, (0, 1_000_000));
        assert_eq!(meter.bound(), f64::INFINITY);
        drain(&mut meter, (10, 2_000));
        assert!((1.9e6..2.1e6).contains(&meter.bound()), "{}", meter.bound());
        drain(&mut meter, (1000, 1_000_000));
        assert!(meter.bound() >= 1e9 && !meter.is_measuring());
    }

    #[test]
    fn bytes_that_left_before_any_queue_was_seen_redeem_it_unless_they_are_few() {
        let bound_after = |moved: u64| {
            let mut meter = Meter::default();
            drain(&mut meter, (0, 2_000));
            let (at, delivered) = (Duration::from_millis(501), 1_000_000 + moved);
            meter.read(Reading {
                at,
                delivered,
                queued: 0,
                slop: 3000,
                round_trip: Duration::ZERO,
            });
            meter.bound()
        };
        assert!(bound_after(250_000) > 2e8 && bound_after(30_000) < 3e6);
    }

    #[test]
    fn a_delayed_acknowledgement_and_a_long_way_are_not_slowness() {
        let mut meter = Meter::default();
        let reading = |ms, delivered, round_trip| Reading {
            at: Duration::from_millis(ms),
            delivered,
            queued: 500_000 - delivered,
            slop: 3000,
            round_trip: Duration::from_millis(round_trip),
        };
        [reading(0, 0, 30), reading(20, 0, 30), reading(40, 499_000, 0), reading(80, 499_000, 0)]
            .into_iter()
            .for_each(|reading| meter.read(reading));
        assert_eq!(meter.bound(), f64::INFINITY);
    }
}
