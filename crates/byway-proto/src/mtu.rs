//! Finds the largest packets that reach an address, on a way that drops larger ones without a word.
//!
//! One dial to each address is proved with full packets, and the dials to the other ranks there with a few
//! bytes. If the full proof stalls, later dials limit their packets to the next smaller size.

use std::time::Duration;

/// The limits on a packet's payload that are tried: those of Ethernet, of IPv6 and of IPv4.
const LIMITS: [u16; 3] = [1440, 1220, 536];
/// A full proof that has given no verdict in this time may have met a stopped rank, so another begins.
const VERDICT: Duration = Duration::from_secs(5);
/// After this long, the next dial that needs a proof tries the largest packets again.
const REMEMBERED: Duration = Duration::from_secs(600);

/// How one dial is made.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Probe {
    /// The most payload in a packet, if that is less than the interface allows.
    pub limit: Option<u16>,
    /// Its proof fills whole packets.
    pub is_full: bool,
}

impl Probe {
    /// With packets that every network carries.
    pub const SMALLEST: Self = Self { limit: Some(LIMITS[2]), is_full: false };
}

/// What a rank knows of the way to one address. Times are counted from any fixed moment.
#[derive(Debug, Default)]
pub struct PathMtu {
    limit: Option<u16>,
    is_proved: bool,
    /// When the last full proof began.
    began: Option<Duration>,
    /// When one last stalled, and the payload of its packets, until a smaller one has passed.
    stalled: Option<Duration>,
    vanished: Option<usize>,
}

impl PathMtu {
    /// How to make the next dial.
    pub fn probe(&mut self, now: Duration) -> Probe {
        if !self.is_proved && self.stalled.is_some_and(|at| now > at + REMEMBERED) {
            *self = Self::default();
        }
        let is_under_way = self.began.is_some_and(|began| now < began + VERDICT);
        let is_full = !self.is_proved && (self.vanished.is_some() || !is_under_way);
        if is_full {
            self.began = Some(now);
        }
        Probe { limit: self.limit, is_full }
    }

    /// A dial has passed its proof. Returns the payload that had vanished, if that is now shown to be why
    /// the others stalled.
    pub fn passed(&mut self, probe: Probe) -> Option<usize> {
        if !probe.is_full || probe.limit != self.limit {
            return None;
        }
        self.is_proved = true;
        self.vanished.take()
    }

    /// A dial's handshake got through, and its proof, in packets of this payload, did not.
    pub fn stalled(&mut self, probe: Probe, payload: usize, now: Duration) {
        if probe.is_full && probe.limit == self.limit && !self.is_proved {
            // A packet's options come out of its limit, and take up to 40 bytes.
            let is_smaller = |limit: &u16| usize::from(*limit) + 40 < payload;
            self.limit = LIMITS.into_iter().find(is_smaller).or(self.limit);
            (self.stalled, self.vanished) = (Some(now), Some(payload));
        }
    }

    /// A dial has ended for another reason.
    pub fn failed(&mut self, probe: Probe) {
        self.began = self.began.filter(|_| !probe.is_full);
    }

    /// A link to it has been lost, so the way may have changed.
    pub fn doubt(&mut self) {
        if std::mem::take(&mut self.is_proved) {
            self.began = None;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: Duration = Duration::ZERO;

    #[test]
    fn one_dial_is_proved_in_full_until_a_link_is_lost() {
        let mut way = PathMtu::default();
        let probes = [(); 3].map(|()| way.probe(NOW));
        assert_eq!(probes.map(|it| it.is_full), [true, false, false]);
        assert_eq!(way.passed(probes[0]), None);
        assert!(!way.probe(VERDICT * 2).is_full);
        way.doubt();
        assert!(way.probe(VERDICT * 2).is_full);
    }

    #[test]
    fn the_limit_falls_until_a_proof_passes_and_is_later_forgotten() {
        for (payload, limits) in [(8948, &[1440, 1220, 536][..]), (1448, &[1220, 536])] {
            let (mut way, mut payload) = (PathMtu::default(), payload);
            let mut probe = way.probe(NOW);
            for &limit in limits {
                // The second is another dial's, which began at the same time.
                (0..2).for_each(|_| way.stalled(probe, payload, NOW));
                (probe, payload) = (way.probe(NOW), usize::from(limit) - 12);
                assert_eq!(probe, Probe { limit: Some(limit), is_full: true });
            }
            assert_eq!(way.passed(probe), Some(1208));
            way.doubt();
            assert_eq!(way.probe(NOW).limit, Some(536));
            assert_eq!(way.probe(REMEMBERED * 2).limit, None);
        }
    }
}
