//! From the signs that were seen to the failures that they show.

use std::collections::BTreeSet;

use byway_causes::signs::progress::FINISHED;
use byway_causes::signs::{FAMILIAR, FIRST_TO_FAIL};
use byway_causes::{Cause, Library};

use super::exceptions::{Exception, Origin};
use super::explanation::{Explanation, Failure};
use super::failures;
use super::seen::{self, Seen};
use super::sighting::Sighting;
use super::sightings::Sightings;

/// The causes of a hang that prints nothing.
const SILENT: [Cause; 5] = [
    Cause::SlowRank,
    Cause::CollectiveMismatch,
    Cause::P2pSilentFailure,
    Cause::WrongInterface,
    Cause::Firewall,
];

/// What is known of a job beside its signs.
struct Job<'a> {
    libraries: BTreeSet<Library>,
    /// The program's own, which it did not survive.
    exception: Option<&'a Exception>,
    first_to_fail: Option<u32>,
}

pub(super) fn reach(sightings: &Sightings) -> Option<Explanation> {
    let seen = seen::signs_in(sightings);
    let familiar: Vec<_> =
        FAMILIAR.iter().filter(|known| sightings.of(known.1).is_some()).collect();
    let is_error =
        |seen: &Seen| seen.library.is_some() || seen.names().is_some() || seen.is_fatal();
    let exception = sightings
        .exception()
        .filter(|it| it.traits.origin == Origin::Program && !it.was_survived());
    let is_related =
        !familiar.is_empty() || sightings.of(FINISHED).is_some() || exception.is_some();
    if !is_related && !seen.iter().any(is_error) {
        return None;
    }
    let mentioned = familiar.iter().map(|known| known.0);
    let job = Job {
        libraries: mentioned.chain(seen.iter().map(|seen| seen.library)).flatten().collect(),
        exception,
        first_to_fail: FIRST_TO_FAIL.iter().find_map(|wording| sightings.of(wording)?.last_number),
    };

    let mut failures = job.of_attempts(&seen);
    if failures.is_empty() {
        failures.extend(without_a_sign(sightings, &seen));
    }
    let mut explanation = Explanation {
        libraries: job.libraries.into_iter().map(Library::name).collect(),
        failures,
        ..Explanation::default()
    };
    explanation.sort_the_rest(&seen);
    let unlisted = exception.map(|it| &it.first.quote).filter(|quote| {
        explanation.failures.iter().all(|failure| !failure.evidence.contains(quote))
    });
    explanation.unexplained.extend(unlisted.cloned());
    Some(explanation)
}

/// The failure of a job whose logs have only harmless signs: an error that none knows, or silence.
fn without_a_sign(sightings: &Sightings, seen: &[Seen]) -> Option<Failure> {
    let is_unknown = |line: &&Sighting| {
        let is_harmless = seen.iter().any(|seen| line.quoted.contains(&seen.sighting.place));
        // Ranks may log errors while a finished job shuts down.
        !is_harmless && sightings.of(FINISHED).is_none()
    };
    match sightings.marked().filter(is_unknown) {
        Some(line) => Some(Failure {
            evidence: vec![line.quote.clone()],
            ..failures::unknown([], [].iter(), seen)
        }),
        None => (!sightings.went_on()).then(|| failures::unknown(SILENT, [].iter(), seen)),
    }
}

impl Job<'_> {
    /// A restart's failure is what ended the job, so it comes before that of the first attempt.
    fn of_attempts(&self, seen: &[Seen]) -> Vec<Failure> {
        let restart = seen.iter().find(|seen| !seen.sign.after.is_empty());
        let Some((restart, cause)) = restart.and_then(|it| Some((it, it.names()?))) else {
            return self.of_attempt(seen);
        };
        let is_earlier = |seen: &&Seen| {
            seen.support.iter().chain([&seen.sighting]).all(|it| !restart.sighting.reaches(it))
        };
        let earlier: Vec<_> = seen.iter().filter(is_earlier).cloned().collect();
        let last = failures::known(cause, std::slice::from_ref(restart), &self.libraries);
        let named = self.of_attempt(&earlier).into_iter().filter(|it| it.summary.is_some());
        [last].into_iter().chain(named).collect()
    }

    /// Those that only cost speed come last.
    fn of_attempt(&self, seen: &[Seen]) -> Vec<Failure> {
        let is_aside = |minor: &Seen| {
            let is_separate = |other: &Seen| {
                other.library.is_some_and(|it| Some(it) != minor.library) || !other.may_be_an_echo()
            };
            minor.sign.minor
                && minor.names().is_some()
                && (self.exception.is_some()
                    || seen.iter().any(|it| it.is_fatal() && is_separate(it)))
        };
        let (aside, main): (Vec<_>, Vec<_>) = seen.iter().cloned().partition(is_aside);
        let mut failures = self.with_exception(&main);
        for failure in self.of_signs(&aside) {
            failures.extend(failures.iter().all(|it| it.cause != failure.cause).then_some(failure));
        }
        failures
    }

    /// An exception of the program's explains the signs that may be its echoes, and no others.
    fn with_exception(&self, seen: &[Seen]) -> Vec<Failure> {
        let is_own = |it: &&Exception| !seen.iter().any(|seen| seen.brings_about(&it.first));
        let Some(exception) = self.exception.filter(is_own) else { return self.of_signs(seen) };
        let is_separate = |seen: &&Seen| {
            (seen.is_fatal() || seen.sighting.is_raised)
                && !seen.may_be_an_echo()
                && !seen.leaves_open().contains(&Cause::ApplicationError)
                && (seen.names().is_some() || !seen.leaves_open().is_empty())
        };
        let separate: Vec<_> = seen.iter().filter(is_separate).cloned().collect();
        let mut failures = self.of_signs(&separate);
        failures.retain(|failure| failure.cause != Cause::ApplicationError.id());
        // One that may have been caught must not hide a failure that was not.
        let is_first = exception.traits.is_uncaught
            && separate.iter().all(|seen| exception.first.precedes(seen.sighting));
        let at = if is_first { 0 } else { failures.len() };
        failures.insert(at, failures::raised(exception, self.first_to_fail));
        failures
    }

    fn of_signs(&self, seen: &[Seen]) -> Vec<Failure> {
        match causes(seen) {
            causes if causes.is_empty() => undecided(seen).into_iter().collect(),
            causes => {
                causes.into_iter().map(|it| failures::known(it, seen, &self.libraries)).collect()
            }
        }
    }
}

fn distinct<T: PartialEq>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut kept = Vec::new();
    for item in items {
        if !kept.contains(&item) {
            kept.push(item);
        }
    }
    kept
}

/// The causes that can be named with confidence.
fn causes(seen: &[Seen]) -> Vec<Cause> {
    let named = |keep: fn(&Seen) -> bool| {
        distinct(seen.iter().filter(|seen| keep(seen)).filter_map(Seen::names))
    };
    let proved = named(|seen| seen.is_proof());
    if !proved.is_empty() {
        return proved;
    }
    let mut suggested = named(|seen| !seen.is_an_end());
    if suggested.is_empty() {
        suggested.extend(named(|_| true).first());
    }
    match suggested.len() {
        0 if !seen.iter().any(Seen::is_open_failure) && open_causes(seen) == [Cause::PeerDied] => {
            vec![Cause::PeerDied]
        }
        1 => suggested,
        _ => Vec::new(),
    }
}

/// The causes that the errors leave open. Consequences count only where there is nothing better.
fn open_causes(seen: &[Seen]) -> Vec<Cause> {
    let direct = seen.iter().any(|seen| seen.is_open_failure() && !seen.leaves_open().is_empty());
    let best = seen.iter().filter(|seen| seen.is_open_failure() || !direct);
    distinct(best.flat_map(Seen::leaves_open).copied())
}

fn undecided(seen: &[Seen]) -> Option<Failure> {
    let tiers: [fn(&Seen) -> bool; 3] = [
        |seen| seen.is_open_failure() || seen.names().is_some(),
        |seen| !seen.leaves_open().is_empty(),
        |seen| !seen.is_harmless(),
    ];
    let best = tiers.into_iter().find(|tier| seen.iter().any(tier))?;
    let named = seen.iter().filter_map(Seen::names);
    let causes = named.chain(open_causes(seen)).chain(seen.iter().filter_map(Seen::warns_of));
    Some(failures::unknown(distinct(causes), seen.iter().filter(|seen| best(seen)), seen))
}
