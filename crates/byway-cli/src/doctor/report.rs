//! What `byway doctor` found, in the shape of its JSON and as lines for people.

use std::collections::BTreeSet;

use byway_doctor::findings::{Examination, Finding, Severity, some};
use byway_doctor::pair::Pair;
use byway_doctor::remedies::Remedies;
use byway_doctor::survey::Survey;
use serde::Serialize;

use super::{machines, matrix};
use crate::text::{fix_line, ranges};

#[derive(Serialize)]
pub struct Report<'a> {
    pub healthy: bool,
    pub pairs: &'a [Pair],
    pub findings: Vec<Finding>,
    pub notes: Vec<String>,
    pub surveys: &'a [Survey],
    #[serde(skip_serializing_if = "Option::is_none")]
    pub settings: Option<Remedies>,
}

impl<'a> Report<'a> {
    pub fn new(all: &'a Examination, threshold: Severity) -> Self {
        let findings = all.findings();
        let healthy = findings.iter().all(|finding| finding.severity > threshold);
        Self {
            healthy,
            pairs: &all.pairs,
            findings,
            notes: notes(all),
            surveys: &all.surveys,
            settings: None,
        }
    }

    /// Much of it came from the machines, so whoever prints it escapes it.
    pub fn lines(&self) -> Vec<String> {
        let mut blocks = machines::blocks(self.surveys, self.pairs);
        blocks.extend(matrix::blocks(self.pairs));
        blocks.extend(self.findings.iter().map(finding_lines));
        blocks.push(self.notes.iter().cloned().chain([self.verdict()]).collect());
        blocks.join(&String::new())
    }

    fn verdict(&self) -> String {
        let routes = match self.pairs.iter().filter(|pair| pair.degraded).count() {
            0 if self.pairs.is_empty() => "No route was tried.".into(),
            0 => "Every route is healthy.".into(),
            count => format!("Degraded or unreachable routes: {count} of {}.", self.pairs.len()),
        };
        let [errors, warnings, notes] = [Severity::Error, Severity::Warning, Severity::Note]
            .map(|severity| self.findings.iter().filter(|it| it.severity == severity).count());
        match self.findings.len() {
            0 => routes,
            _ => format!("{routes} Errors: {errors}, warnings: {warnings}, notes: {notes}."),
        }
    }
}

fn notes(all: &Examination) -> Vec<String> {
    let (surveys, mut notes) = (&all.surveys, Vec::new());
    let mut absent = surveys.iter().filter_map(|it| Some((it.rank, it.cuda.absent.as_ref()?)));
    if let Some((rank, why)) = absent.next() {
        let (count, size) = (absent.count() + 1, surveys.len());
        notes.push(format!("{count} of {size} ranks have no GPU. Rank {rank}: {why}"));
    }
    let named: BTreeSet<_> = all.pairs.iter().flat_map(|pair| pair.ranks).collect();
    let silent: Vec<_> =
        named.into_iter().filter(|&rank| surveys.iter().all(|it| it.rank != rank)).collect();
    if !silent.is_empty() {
        let ranks = ranges(&silent);
        notes.push(format!(
            "Rank 0 has no survey of ranks {ranks}, nor their pairs with higher ranks."
        ));
    }
    type Trait = fn(&Survey) -> String;
    let traits: [(_, Trait); 4] = [
        ("kernel", |it| it.system.kernel.clone()),
        ("GPU driver", |it| it.cuda.module.clone().unwrap_or("none".into())),
        ("number of GPUs", |it| it.cuda.gpus.len().to_string()),
        ("number of RDMA devices", |it| it.rdma.nics.len().to_string()),
    ];
    for (what, of) in traits {
        if let Some(other) = surveys.iter().find(|other| of(other) != of(&surveys[0])) {
            let [a, b] = [&surveys[0], other]
                .map(|it| format!("{} for rank {} on {}", of(it), it.rank, it.system.name));
            notes.push(format!("The {what} differs: {a}, {b}."));
        }
    }
    notes
}

fn finding_lines(finding: &Finding) -> Vec<String> {
    let severity = format!("{:?}", finding.severity).to_uppercase();
    let mut lines = vec![format!("{severity} {}", finding.cause)];
    if !finding.ranks.is_empty() {
        lines.push(format!("  ranks: {}", ranges(&finding.ranks)));
    }
    if !finding.pairs.is_empty() {
        let pairs = finding.pairs.iter().map(|[first, second]| format!("{first}-{second}"));
        lines.push(format!("  pairs of ranks: {}", some(pairs)));
    }
    lines.push(format!("  observed: {}", finding.evidence));
    lines.push(format!(
        "  suspected: {}",
        finding.summary.unwrap_or("byway knows no cause for this.")
    ));
    lines.extend(finding.fixes.iter().map(fix_line));
    lines
}
