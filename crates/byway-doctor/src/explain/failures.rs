//! Gives each failure its lines, candidates and fixes, and every other line its place.

use std::collections::BTreeSet;

use byway_causes::signs::Meaning;
use byway_causes::signs::python::HEADER;
use byway_causes::{Cause, Library};

use super::exceptions::Exception;
use super::explanation::{Candidate, Explanation, Failure, Remark};
use super::quote::Quote;
use super::seen::Seen;
use super::sighting::Sighting;
use crate::Fix;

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

pub(super) fn known(cause: Cause, seen: &[Seen], libraries: &BTreeSet<Library>) -> Failure {
    let naming: Vec<_> = seen.iter().filter(|seen| seen.names() == Some(cause)).collect();
    let fitting = seen.iter().filter(|seen| {
        seen.leaves_open().contains(&cause) && (seen.is_open_failure() || naming.is_empty())
    });
    // A log may mention a library in passing. Those that sit above others may hold the cure.
    let printers: Vec<_> = naming.iter().filter_map(|seen| seen.library).collect();
    let is_above = |library| {
        use Library::*;
        matches!(library, PyTorch | TensorPipe | OpenMpi | Vllm | Sglang | Ray)
    };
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
        rank: naming.first().and_then(|seen| seen.sighting.raised_by),
        evidence: evidence(naming.iter().copied().chain(fitting), seen),
        candidates: vec![candidate(cause)],
        fixes: Fix::all(cause, wanted),
    }
}

/// `rank` is the one that the launcher blames.
pub(super) fn raised(exception: &Exception, rank: Option<u32>) -> Failure {
    let chain = [&exception.first].into_iter().chain(&exception.last);
    Failure {
        proved: exception.traits.has_frames || exception.traits.is_uncaught,
        rank: exception.traits.rank.or(rank),
        evidence: chain.map(|sighting| sighting.quote.clone()).collect(),
        ..known(Cause::ApplicationError, &[], &BTreeSet::new())
    }
}

/// A failure that `signs` show, for one of `causes` or an unknown one.
pub(super) fn unknown<'a>(
    causes: impl IntoIterator<Item = Cause>,
    signs: impl Iterator<Item = &'a Seen<'a>>,
    all: &[Seen],
) -> Failure {
    Failure {
        cause: "unknown",
        summary: None,
        proved: false,
        rank: None,
        evidence: evidence(signs, all),
        candidates: causes.into_iter().map(candidate).collect(),
        fixes: Vec::new(),
    }
}

impl Explanation {
    /// Gives each line that is no evidence its place, the most telling first.
    pub(super) fn sort_the_rest(&mut self, seen: &[Seen]) {
        let is_evidence = |seen: &&Seen| {
            self.failures.iter().any(|failure| failure.evidence.contains(&seen.sighting.quote))
        };
        let mut shown: Vec<_> = seen.iter().filter(is_evidence).map(|seen| seen.sighting).collect();
        let is_header =
            |seen: &Seen| seen.sign.wording == HEADER && seen.sighting.quote.text.contains(HEADER);
        let mut order: Vec<_> = seen.iter().filter(|it| !is_header(it)).collect();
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
                Meaning::Follows(_) => self.follow_on.push(quote),
                _ if seen.is_an_end() => self.follow_on.push(quote),
                _ => self.unexplained.push(quote),
            }
        }
    }
}
