//! The links of a pair that are kept out because they change bytes.

use std::time::Duration;

use byway_proto::liveness::Backoff;

use byway_base::clock::Instant;

/// A link that is cut for that comes back at once the first time. The next time it is out for this long,
const FIRST: Duration = Duration::from_secs(60);
/// and each further time for twice as long, up to this. After so long in good health it begins anew.
const LONGEST: Duration = Duration::from_secs(3600);

/// This rank's and the peer's.
type Interfaces = [Option<u8>; 2];

/// Each link with the time until which it is out.
#[derive(Default)]
pub(super) struct Quarantine(Vec<(Interfaces, Backoff, Instant)>);

impl Quarantine {
    pub(super) fn admit(&mut self, link: Interfaces, now: Instant) {
        self.0.retain(|(.., until)| now < *until + LONGEST);
        let known = self.0.extract_if(.., |(other, ..)| *other == link).next();
        let mut waits = known.map_or_else(Backoff::default, |(_, waits, _)| waits);
        let until = now + waits.next(FIRST, LONGEST);
        self.0.push((link, waits, until));
    }

    pub(super) fn holds(&self, link: Interfaces, now: Instant) -> bool {
        self.0.iter().any(|(other, _, until)| *other == link && now < *until)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_link_is_out_from_its_second_offence_until_its_time_has_passed() {
        let (mut quarantine, now) = (Quarantine::default(), Instant::now());
        let (bad, other) = ([Some(0); 2], [Some(1); 2]);
        quarantine.admit(bad, now);
        assert!(!quarantine.holds(bad, now));
        quarantine.admit(bad, now);
        assert!(quarantine.holds(bad, now + FIRST / 2) && !quarantine.holds(other, now));
        assert!(!quarantine.holds(bad, now + FIRST));
        quarantine.admit(bad, now + 2 * LONGEST);
        assert!(!quarantine.holds(bad, now + 2 * LONGEST));
    }
}
