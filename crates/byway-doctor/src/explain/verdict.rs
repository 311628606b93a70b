//! From the wordings that were seen to an answer.

use std::collections::BTreeSet;

use byway_causes::signs::{self, FAMILIAR, FINISHED, Meaning, Sign};
use byway_causes::{Cause, Library};
use serde::Serialize;

use super::quote::Quote;
use super::scan::{Sighting, Sightings};
use super::wording::Wordings;
use crate::Fix;

const SURVIVED: &str = "The job went on after it.";

/// What the logs of a job say.
#[derive(Debug, Default, Serialize)]
pub struct Explanation {
    /// The libraries that the logs mention.
    pub libraries: Vec<&'static str>,
    /// In the order of the logs, but those that only cost speed last. Empty for a healthy run.
    pub failures: Vec<Failure>,
    /// Errors that are only consequences.
    pub follow_on: Vec<Quote>,
    /// Errors that none of the failures is known to bring about.
    pub unexplained: Vec<Quote>,
    /// Lines that look like a cause and are none.
    pub red_herrings: Vec<Remark>,
}

/// One thing that went wrong.
#[derive(Debug, Serialize)]
pub struct Failure {
    /// The id of the cause, or `unknown`.
    pub cause: &'static str,
    /// What is wrong, if the cause is known.
    pub summary: Option<&'static str>,
    /// The library named the cause itself. Otherwise it is inferred.
    pub proved: bool,
    /// The lines that show it.
    pub evidence: Vec<Quote>,
    /// The cause, or those between which the log cannot decide.
    pub candidates: Vec<Candidate>,
    /// Empty unless the cause is known.
    pub fixes: Vec<Fix>,
}

/// A cause that fits a log.
#[derive(Debug, Serialize)]
pub struct Candidate {
    /// Its id.
    pub cause: &'static str,
    /// What would be wrong.
    pub summary: &'static str,
    /// How to confirm it.
    pub test: &'static str,
}

/// A line, and why it does not matter.
#[derive(Debug, Serialize)]
pub struct Remark {
    /// The line.
    #[serde(flatten)]
    pub quote: Quote,
    /// The reason.
    pub why: &'static str,
}

/// A sign that is in the logs, with all its conditions.
#[derive(Clone)]
struct Seen<'a> {
    sign: &'static Sign,
    library: Option<Library>,
    meaning: Meaning,
    sighting: &'a Sighting,
    /// What met its conditions.
    support: Vec<&'a Sighting>,
}

impl Seen<'_> {
    fn is_harmless(&self) -> bool {
        matches!(self.meaning, Meaning::Harmless(_))
    }

    fn names(&self) -> Option<Cause> {
        match self.meaning {
            Meaning::Proves(cause) | Meaning::Suggests(cause) => Some(cause),
            _ => None,
        }
    }

    fn leaves_open(&self) -> &'static [Cause] {
        match self.meaning {
            Meaning::Leaves(causes) | Meaning::Follows(causes) => causes,
            _ => &[],
        }
    }

    /// Whether it is minor, and another library has failed.
    fn is_beside_the_point(&self, all: &[Self]) -> bool {
        let is_foreign = |other: &Self| other.library.is_some() && other.library != self.library;
        let is_fatal = |other: &Self| !other.sign.survivable && !other.is_harmless();
        self.sign.minor && all.iter().any(|other| is_foreign(other) && is_fatal(other))
    }

    fn is_proof(&self) -> bool {
        matches!(self.meaning, Meaning::Proves(_))
    }

    fn is_open_failure(&self) -> bool {
        matches!(self.meaning, Meaning::Leaves(_))
    }
}

pub(super) fn reach(wordings: &Wordings, sightings: &Sightings) -> Option<Explanation> {
    let sighting = |wording: &str| sightings.all[wordings.number(wording)].as_ref();
    let mut seen: Vec<_> = signs::all().filter_map(|sign| look_for(sign, sighting)).collect();
    seen.sort_by_key(|seen| seen.sighting.place);

    let familiar: Vec<_> = FAMILIAR.iter().filter(|known| sighting(known.1).is_some()).collect();
    let finished = sighting(FINISHED).is_some();
    let is_specific = |seen: &Seen| seen.library.is_some() || seen.names().is_some();
    if familiar.is_empty() && !finished && !seen.iter().any(is_specific) {
        return None;
    }
    let mentioned = familiar.iter().map(|known| known.0);
    let libraries: BTreeSet<_> =
        mentioned.chain(seen.iter().map(|seen| seen.library)).flatten().collect();

    excuse_what_was_survived(&mut seen, finished);
    let failures_of = |seen: &[Seen]| match causes(seen) {
        causes if causes.is_empty() => undecided(seen).into_iter().collect(),
        causes => {
            causes.into_iter().map(|cause| known(cause, seen, &libraries)).collect::<Vec<_>>()
        }
    };
    let (aside, main): (Vec<_>, Vec<_>) =
        seen.iter().cloned().partition(|it| it.is_beside_the_point(&seen));
    let mut failures = failures_of(&main);
    for failure in failures_of(&aside) {
        failures.extend(failures.iter().all(|it| it.cause != failure.cause).then_some(failure));
    }
    let mut explanation = Explanation {
        libraries: libraries.into_iter().map(Library::name).collect(),
        failures,
        ..Explanation::default()
    };
    explanation.sort_the_rest(&seen);
    Some(explanation)
}

fn look_for<'a>(
    (library, sign): (Option<Library>, &'static Sign),
    sighting: impl Fn(&str) -> Option<&'a Sighting>,
) -> Option<Seen<'a>> {
    let any = |wordings: &[&str]| wordings.iter().find_map(|wording| sighting(wording));
    let lists = sign.with.iter().filter(|list| !list.is_empty());
    let support = lists.map(|list| any(list)).collect::<Option<_>>()?;
    let sighting = sighting(sign.wording).filter(|_| any(sign.unless).is_none())?;
    Some(Seen { sign, library, meaning: sign.meaning, sighting, support })
}

/// Where every error is one that jobs survive, and this job went on, none is a failure.
fn excuse_what_was_survived(seen: &mut [Seen], finished: bool) {
    let went_on = |seen: &Seen| match seen.is_proof() {
        true => !seen.sighting.is_final,
        false => finished || !seen.sighting.is_near_end,
    };
    let mut errors = seen.iter().filter(|seen| !seen.is_harmless());
    if errors.all(|seen| seen.sign.survivable && went_on(seen)) {
        for seen in seen.iter_mut().filter(|seen| !seen.is_harmless()) {
            seen.meaning = Meaning::Harmless(SURVIVED);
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
    let named = |keep: &dyn Fn(&Seen) -> bool| {
        distinct(seen.iter().filter(|seen| keep(seen)).filter_map(Seen::names))
    };
    // What jobs survive is no cause of a failure that points elsewhere.
    let fatal = || seen.iter().filter(|seen| !seen.sign.survivable);
    let fits = |sign: &Seen| {
        let cause = sign.names();
        let mut pointers = fatal().filter(|seen| !seen.leaves_open().is_empty()).peekable();
        !sign.sign.survivable
            || (pointers.peek().is_none() && !fatal().any(|seen| seen.names().is_some()))
            || pointers.any(|seen| cause.is_some_and(|cause| seen.leaves_open().contains(&cause)))
    };
    let proved = named(&|seen| seen.is_proof() && (seen.sighting.is_final || fits(seen)));
    if !proved.is_empty() {
        return proved;
    }
    let mut suggested = named(&fits);
    if suggested.len() > 1 {
        // Most failures end with a death.
        suggested.retain(|&cause| cause != Cause::PeerDied);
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

fn candidate(cause: Cause) -> Candidate {
    Candidate { cause: cause.id(), summary: cause.summary(), test: cause.test() }
}

fn is_among(sighting: &Sighting, shown: &[&Sighting]) -> bool {
    let is_repeat = |earlier: &Sighting| earlier.quote.text == sighting.quote.text;
    shown.iter().any(|earlier| earlier.quoted.contains(&sighting.place) || is_repeat(earlier))
}

/// The lines of `signs`, and those that met their conditions unless they are mere consequences.
fn evidence<'a>(signs: impl Iterator<Item = &'a Seen<'a>>, all: &[Seen]) -> Vec<Quote> {
    let follows = all.iter().filter(|seen| matches!(seen.meaning, Meaning::Follows(_)));
    let follows: Vec<_> = follows.map(|seen| seen.sighting).collect();
    let mut kept = Vec::new();
    for seen in signs {
        let support = seen.support.iter().filter(|sighting| !is_among(sighting, &follows));
        for &sighting in [&seen.sighting].into_iter().chain(support) {
            kept.extend((!is_among(sighting, &kept)).then_some(sighting));
        }
    }
    kept.into_iter().map(|sighting| sighting.quote.clone()).collect()
}

fn known(cause: Cause, seen: &[Seen], libraries: &BTreeSet<Library>) -> Failure {
    let naming: Vec<_> = seen.iter().filter(|seen| seen.names() == Some(cause)).collect();
    let fitting = seen.iter().filter(|seen| {
        seen.leaves_open().contains(&cause) && (seen.is_open_failure() || naming.is_empty())
    });
    // A log may mention a library in passing. Those that sit above others may hold the cure.
    let printers: Vec<_> = naming.iter().filter_map(|seen| seen.library).collect();
    let is_above =
        |library| [Library::PyTorch, Library::TensorPipe, Library::OpenMpi].contains(&library);
    let wanted = |library| match libraries.is_empty() {
        true => library != Library::Byway,
        false => {
            libraries.contains(&library)
                && (printers.iter().all(|&it| it == Library::PyTorch)
                    || printers.contains(&library)
                    || is_above(library))
        }
    };
    Failure {
        cause: cause.id(),
        summary: Some(cause.summary()),
        proved: naming.iter().any(|seen| seen.is_proof()),
        evidence: evidence(naming.iter().copied().chain(fitting), seen),
        candidates: vec![candidate(cause)],
        fixes: Fix::all(cause, wanted),
    }
}

fn undecided(seen: &[Seen]) -> Option<Failure> {
    let tiers: [fn(&Seen) -> bool; 3] = [
        |seen| seen.is_open_failure() || (seen.names().is_some() && !seen.sign.survivable),
        |seen| !seen.leaves_open().is_empty(),
        |seen| !seen.is_harmless(),
    ];
    let best = tiers.into_iter().find(|tier| seen.iter().any(tier))?;
    let causes = distinct(open_causes(seen).into_iter().chain(seen.iter().filter_map(Seen::names)));
    Some(Failure {
        cause: "unknown",
        summary: None,
        proved: false,
        evidence: evidence(seen.iter().filter(|seen| best(seen)), seen),
        candidates: causes.into_iter().map(candidate).collect(),
        fixes: Vec::new(),
    })
}

impl Explanation {
    /// Gives each line that is no evidence its place, the most telling first.
    fn sort_the_rest(&mut self, seen: &[Seen]) {
        let is_evidence = |seen: &&Seen| {
            self.failures.iter().any(|failure| failure.evidence.contains(&seen.sighting.quote))
        };
        let mut shown: Vec<_> = seen.iter().filter(is_evidence).map(|seen| seen.sighting).collect();
        let mut order: Vec<_> = seen.iter().collect();
        order.sort_by_key(|seen| (matches!(seen.meaning, Meaning::Follows(_)), seen.is_harmless()));
        for seen in order {
            // A red herring may stand in the very line that shows the cause.
            if is_among(seen.sighting, &shown) && !matches!(seen.sign.meaning, Meaning::Harmless(_))
            {
                continue;
            }
            shown.push(seen.sighting);
            let quote = seen.sighting.quote.clone();
            match seen.meaning {
                Meaning::Harmless(why) => self.red_herrings.push(Remark { quote, why }),
                Meaning::Follows(_) | Meaning::Suggests(Cause::PeerDied) => {
                    self.follow_on.push(quote)
                }
                _ => self.unexplained.push(quote),
            }
        }
    }
}
