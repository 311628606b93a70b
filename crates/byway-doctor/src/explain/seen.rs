//! The signs that are in the logs, each with the weight that the rest of the logs leave it.

use byway_causes::signs::progress::FINISHED;
use byway_causes::signs::{self, Meaning, Sign};
use byway_causes::{Cause, Library};

use super::exceptions::{Exception, Origin};
use super::sighting::Sighting;
use super::sightings::Sightings;

const SURVIVED: &str = "The job went on after it.";

/// A sign that is in the logs, with all its conditions.
#[derive(Clone)]
pub(super) struct Seen<'a> {
    pub sign: &'static Sign,
    pub library: Option<Library>,
    pub meaning: Meaning,
    pub sighting: &'a Sighting,
    /// What met its conditions.
    pub support: Vec<&'a Sighting>,
}

impl Seen<'_> {
    pub(super) fn is_harmless(&self) -> bool {
        matches!(self.meaning, Meaning::Harmless(_))
    }

    pub(super) fn is_proof(&self) -> bool {
        matches!(self.meaning, Meaning::Proves(_))
    }

    pub(super) fn is_open_failure(&self) -> bool {
        matches!(self.meaning, Meaning::Leaves(_))
    }

    /// Whether it is an error that jobs do not survive.
    pub(super) fn is_fatal(&self) -> bool {
        !self.sign.survivable && !self.sign.minor && !self.is_harmless()
    }

    pub(super) fn names(&self) -> Option<Cause> {
        match self.meaning {
            Meaning::Proves(cause) | Meaning::Suggests(cause) => Some(cause),
            _ => None,
        }
    }

    pub(super) fn warns_of(&self) -> Option<Cause> {
        if let Meaning::Warns(cause) = self.meaning { Some(cause) } else { None }
    }

    pub(super) fn leaves_open(&self) -> &'static [Cause] {
        match self.meaning {
            Meaning::Leaves(causes) | Meaning::Follows(causes) => causes,
            _ => &[],
        }
    }

    /// Whether it says only how a rank ended, which most failures lead to.
    pub(super) fn is_an_end(&self) -> bool {
        matches!(self.meaning, Meaning::Suggests(Cause::PeerDied | Cause::ApplicationError))
    }

    /// Whether it can come of another rank's end.
    pub(super) fn may_be_an_echo(&self) -> bool {
        self.is_an_end()
            || matches!(
                self.meaning,
                Meaning::Follows(_) | Meaning::Warns(_) | Meaning::Harmless(_)
            )
            || self.leaves_open().contains(&Cause::PeerDied)
    }

    /// Whether it is a failure that leads to `later` in the same log: one of its own, or a timeout.
    pub(super) fn brings_about(&self, later: &Sighting) -> bool {
        let is_timeout = self.leaves_open().contains(&Cause::SlowRank);
        let has_ended_a_rank = self.is_fatal() || (self.sighting.is_raised && !self.is_harmless());
        has_ended_a_rank && (is_timeout || !self.may_be_an_echo()) && self.sighting.precedes(later)
    }
}

/// The signs in `sightings`, in the order of the logs.
pub(super) fn signs_in<'a>(sightings: &'a Sightings) -> Vec<Seen<'a>> {
    let mut seen: Vec<_> = signs::all().filter_map(|sign| look_for(sign, sightings)).collect();
    seen.extend(sightings.exception().and_then(without_a_name));
    seen.sort_by_key(|seen| seen.sighting.place);
    let finished = sightings.of(FINISHED).is_some();
    let meanings: Vec<_> = seen.iter().map(|sign| weigh(sign, &seen, finished)).collect();
    seen.into_iter().zip(meanings).map(|(seen, meaning)| Seen { meaning, ..seen }).collect()
}

fn look_for<'a>(
    (library, sign): (Option<Library>, &'static Sign),
    sightings: &'a Sightings,
) -> Option<Seen<'a>> {
    let any = |wordings: &[&str]| wordings.iter().find_map(|wording| sightings.of(wording));
    let sighting = sightings.of(sign.wording).filter(|_| any(sign.unless).is_none())?;
    let lists = sign.with.iter().filter(|list| !list.is_empty());
    let mut support: Vec<_> = lists.map(|list| any(list)).collect::<Option<_>>()?;
    if !sign.after.is_empty() {
        let mut earlier = sign.after.iter().filter_map(|wording| sightings.of(wording));
        support.push(earlier.find(|earlier| earlier.precedes(sighting))?);
    }
    Some(Seen { sign, library, meaning: sign.meaning, sighting, support })
}

/// An exception that is not enough to name a cause, as the sign that it amounts to.
fn without_a_name(exception: &Exception) -> Option<Seen<'_>> {
    let sign = match (exception.traits.origin, exception.was_survived()) {
        (Origin::Program, true) if exception.traits.has_frames => &signs::python::CAUGHT,
        (Origin::Library, false) => &signs::python::UNKNOWN,
        _ => return None,
    };
    let (meaning, sighting) = (sign.meaning, &exception.first);
    Some(Seen { sign, library: None, meaning, sighting, support: Vec::new() })
}

/// What `seen` means beside `all` the others.
fn weigh(seen: &Seen, all: &[Seen], finished: bool) -> Meaning {
    let Seen { sign, sighting, .. } = *seen;
    // Ranks may log errors while a finished job shuts down.
    let went_on = !sighting.is_final || (finished && !all.iter().any(Seen::is_fatal));
    let is_an_end = seen.is_an_end() || seen.leaves_open() == signs::AFTER_A_KILL;
    match seen.names().or(seen.warns_of()) {
        _ if is_an_end && all.iter().any(|it| it.brings_about(sighting)) => Meaning::Follows(&[]),
        Some(cause) if sign.survivable && sighting.is_raised => raised(seen, cause, all, finished),
        _ if sign.survivable && went_on && !seen.is_harmless() => Meaning::Harmless(SURVIVED),
        Some(cause) if sign.survivable => logged(seen, cause, all),
        Some(cause) if sign.minor => Meaning::Suggests(cause),
        _ => sign.meaning,
    }
}

/// The meaning of an exception that programs may catch. Output that was buffered can follow one that
/// they did not, so work after it clears it only if the job finished or failed in another way.
fn raised(seen: &Seen, cause: Cause, all: &[Seen], finished: bool) -> Meaning {
    if !seen.sighting.is_final && (finished || points_elsewhere(cause, all)) {
        Meaning::Warns(cause)
    } else if seen.is_proof() {
        seen.meaning
    } else {
        Meaning::Suggests(cause)
    }
}

/// The meaning of a line that jobs may survive, where this one shows no work after it.
fn logged(seen: &Seen, cause: Cause, all: &[Seen]) -> Meaning {
    let fits = |other: &Seen| other.is_open_failure() && other.leaves_open().contains(&cause);
    let is_opposed = match seen.sign.minor {
        true => all.iter().any(Seen::is_fatal),
        false => points_elsewhere(cause, all),
    };
    match all.iter().any(fits) || (seen.is_proof() && !is_opposed) {
        true => Meaning::Suggests(cause),
        false => Meaning::Warns(cause),
    }
}

/// Whether some error needs another cause than `cause`. Any may lead to a crash or the loss of a peer.
fn points_elsewhere(cause: Cause, all: &[Seen]) -> bool {
    all.iter().filter(|other| other.is_fatal()).any(|other| match other.leaves_open() {
        [] | [Cause::PeerDied] | signs::AFTER_A_CRASH | signs::AFTER_A_KILL => {
            other.names().is_some()
        }
        causes => !causes.contains(&cause),
    })
}
