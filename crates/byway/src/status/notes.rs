//! What a rank has been told of who holds it up.

use std::time::Duration;

use byway_base::clock::Instant;
use byway_base::text::printable;
use byway_status::{Finding, Kind, Ranks, words};
use serde::{Deserialize, Serialize};

/// A finding, as one of the ranks that it holds up hears of it.
#[derive(Serialize, Deserialize)]
pub(super) struct Note {
    kind: Kind,
    ranks: Ranks,
    text: String,
    is_urgent: bool,
    /// Of those ranks, this is the one that warns.
    warns: bool,
}

impl Note {
    pub(super) fn new(finding: &Finding, warns: bool) -> Self {
        let (ranks, text) = (finding.ranks.clone(), finding.text.clone());
        Self { kind: finding.kind, ranks, text, is_urgent: finding.is_urgent(), warns }
    }
}

#[derive(Default)]
pub(super) struct Notes {
    latest: Option<(Instant, String)>,
    /// What has been warned of, by whichever rank, and when.
    warned: Vec<(Kind, Ranks, Instant)>,
}

impl Notes {
    /// Returns what to warn of. Nothing is said twice while this rank has `waited`.
    pub(super) fn take_in(
        &mut self,
        notes: Vec<Note>,
        now: Instant,
        waited: Duration,
    ) -> Vec<String> {
        self.latest = notes.first().map(|note| (now, printable(&note.text)));
        self.warned.retain(|(.., at)| now - *at <= waited);
        let mut lines = Vec::new();
        for Note { kind, ranks, text, warns, .. } in notes.into_iter().filter(|it| it.is_urgent) {
            if !self.warned.iter().any(|it| (it.0, &it.1) == (kind, &ranks)) {
                self.warned.push((kind, ranks, now));
                lines.extend(
                    warns.then(|| format!("{} `byway status` shows more.", printable(&text))),
                );
            }
        }
        lines
    }

    /// For the error of a wait that has lasted this long.
    pub(super) fn explain(&self, now: Instant, waited: Duration) -> Option<String> {
        let (at, text) = self.latest.as_ref().filter(|(at, _)| now - *at < waited)?;
        Some(format!("As seen {} earlier, {text}", words::time(now - *at)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_finding_is_said_once_in_a_wait_and_explains_no_later_one() {
        let (seconds, mut notes) = (Duration::from_secs, Notes::default());
        let at = |time| Instant::default() + seconds(time);
        let finding = Finding::new(Kind::Cycle, [0, 1].into_iter().collect(), "a\x1b[2J".into());
        let finding = Finding { is_certain: true, ..finding };
        let mut tell =
            |now, waited| notes.take_in(vec![Note::new(&finding, true)], at(now), seconds(waited));
        assert_eq!(tell(2, 2), ["a\\u{1b}[2J `byway status` shows more."]);
        assert_eq!([tell(90, 90).len(), tell(200, 2).len()], [0, 1]);
        assert_eq!(notes.explain(at(203), seconds(5)).unwrap(), "As seen 3 s earlier, a\\u{1b}[2J");
        assert_eq!(notes.explain(at(206), seconds(5)), None);
    }
}
