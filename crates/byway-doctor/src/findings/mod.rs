//! Judges the surveys and the proofs.

mod fabric;
mod hosts;
mod machine;
pub(crate) mod settings;

use byway_causes::{Cause, Library};
use serde::Serialize;

use crate::Fix;
use crate::pair::{Pair, Refusal};
use crate::survey::Survey;

pub(crate) use hosts::joining_interface;
pub use machine::mebibytes;
pub(crate) use machine::{ENOUGH_LOCKED_MEMORY, enough_open_files};

/// How much a finding matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    /// Something that should work was tried, and failed.
    Error,
    /// byway gets round it, but it is likely to stop another library.
    Warning,
    /// It may matter to some jobs, or on more hosts.
    Note,
}

/// One thing that is wrong.
#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    /// How much it matters.
    pub severity: Severity,
    /// The id of what is suspected, or `unknown`.
    pub cause: &'static str,
    /// That, in a sentence.
    pub summary: Option<&'static str>,
    /// What was observed, on the first of the ranks or pairs.
    pub evidence: String,
    /// The ranks whose surveys show it.
    pub ranks: Vec<usize>,
    /// The pairs of ranks whose routes show it.
    pub pairs: Vec<[usize; 2]>,
    /// Those without root first.
    pub fixes: Vec<Fix>,
    /// The variable that is at fault, if one is.
    pub setting: Option<String>,
}

impl Finding {
    /// A finding that is of no rank or pair yet.
    pub fn new(severity: Severity, cause: impl Into<Option<Cause>>, evidence: String) -> Self {
        let cause = cause.into();
        // byway gets round anything less than an error, so only errors list byway's own fixes.
        let wanted = |library| library != Library::Byway || severity == Severity::Error;
        Self {
            severity,
            cause: cause.map_or("unknown", Cause::id),
            summary: cause.map(Cause::summary),
            evidence,
            ranks: Vec::new(),
            pairs: Vec::new(),
            fixes: cause.map(|cause| Fix::all(cause, wanted)).unwrap_or_default(),
            setting: None,
        }
    }

    /// Says whose it is.
    #[must_use]
    pub fn on(self, ranks: impl IntoIterator<Item = usize>) -> Self {
        Self { ranks: ranks.into_iter().collect(), ..self }
    }

    fn about(self, setting: &str) -> Self {
        Self { setting: Some(setting.into()), ..self }
    }
}

/// All that a job's ranks have learnt.
pub struct Examination {
    /// By rank.
    pub surveys: Vec<Survey>,
    /// The proofs.
    pub pairs: Vec<Pair>,
    /// What went wrong with the examination itself.
    pub incidents: Vec<Finding>,
    /// A launcher placed the ranks, as it would a job's.
    pub launched: bool,
}

impl Examination {
    /// The findings, the gravest first. One cause on many ranks or pairs is one finding.
    pub fn findings(&self) -> Vec<Finding> {
        let of_pairs = self.pairs.iter().flat_map(|pair| self.of_pair(pair));
        let of_ranks = self.surveys.iter().flat_map(|survey| {
            let found =
                [machine::judge(survey, self), fabric::judge(survey), settings::judge(survey)];
            found.into_iter().flatten().map(|finding| finding.on([survey.rank]))
        });
        let mut all: Vec<_> =
            self.incidents.iter().cloned().chain(of_pairs).chain(of_ranks).collect();
        all.extend(hosts::judge(self));
        all.sort_by_key(|finding| finding.severity);

        let mut merged: Vec<Finding> = Vec::new();
        for finding in all {
            // Two failures without a name need not be alike, unless they are of routes.
            let is_alike = |other: &&mut Finding| {
                (other.cause, other.severity, &other.setting)
                    == (finding.cause, finding.severity, &finding.setting)
                    && (finding.summary.is_some()
                        || other.evidence == finding.evidence
                        || !(other.pairs.is_empty() || finding.pairs.is_empty()))
            };
            match merged.iter_mut().find(is_alike) {
                Some(first) => {
                    first.ranks.extend(finding.ranks);
                    first.pairs.extend(finding.pairs);
                }
                None => merged.push(finding),
            }
        }
        for finding in &mut merged {
            finding.ranks.sort_unstable();
            finding.ranks.dedup();
            finding.pairs.sort_unstable();
            finding.pairs.dedup();
        }
        merged
    }

    pub(crate) fn survey_of(&self, rank: usize) -> Option<&Survey> {
        let at = self.surveys.binary_search_by_key(&rank, |survey| survey.rank);
        at.ok().map(|at| &self.surveys[at])
    }

    fn of_pair(&self, pair: &Pair) -> Vec<Finding> {
        let failed = pair.refused.iter().filter(|refusal| pair.degraded && refusal.failed);
        let mut complaints: Vec<_> = failed
            .map(|refusal| {
                let cause = refusal.cause.as_deref().and_then(Cause::from_id);
                (
                    cause,
                    format!("{}: {}{}", refusal.path, refusal.evidence, self.context(pair, cause)),
                )
            })
            .collect();
        if complaints.is_empty() {
            let cause = pair.peer_gone.then_some(Cause::PeerDied);
            complaints.extend(pair.error.clone().map(|error| (cause, error)));
        }
        // Containers are meant to keep processes apart, and jobs run in them by the paths that are left.
        let severity = |cause| match (cause, &pair.error) {
            (Some(Cause::NamespaceIsolation), None) => Severity::Warning,
            _ => Severity::Error,
        };
        let found = complaints.into_iter().map(|(cause, evidence)| Finding {
            pairs: vec![pair.ranks],
            ..Finding::new(severity(cause), cause, evidence)
        });
        found.chain(self.without_peer_access(pair)).collect()
    }

    /// It degrades no route of byway's, but some libraries take peer access for granted.
    fn without_peer_access(&self, pair: &Pair) -> Option<Finding> {
        let cause = Cause::P2pRefused;
        let is_it = |it: &&Refusal| !it.failed && it.cause.as_deref() == Some(cause.id());
        let Refusal { path, evidence, .. } = pair.refused.iter().find(is_it)?;
        let evidence = format!("{path}: {evidence}{}", self.context(pair, Some(cause)));
        Some(Finding {
            pairs: vec![pair.ranks],
            ..Finding::new(Severity::Warning, cause, evidence)
        })
    }

    /// What the surveys add to a refusal.
    fn context(&self, pair: &Pair, cause: Option<Cause>) -> String {
        let card = |end: usize| {
            let gpus = &self.survey_of(pair.ranks[end])?.cuda.gpus;
            gpus.iter().find(|gpu| Some(&gpu.uuid) == pair.devices[end].as_ref())?.pci.as_ref()
        };
        let mut facts = Vec::new();
        if let (Some(Cause::PtraceDenied), Some(survey)) = (cause, self.survey_of(pair.ranks[0])) {
            facts.extend(survey.system.seccomp.then(|| "a seccomp filter is in force".into()));
            facts.extend(
                survey.system.ptrace_scope.map(|it| format!("Yama's ptrace_scope is {it}")),
            );
        }
        if let (Some(Cause::NamespaceIsolation), [Some(first), Some(other)]) =
            (cause, pair.ranks.map(|rank| self.survey_of(rank)))
        {
            facts.push(hosts::separation(first, other));
        }
        if let (Some(Cause::P2pRefused | Cause::P2pSilentFailure), Some(a), Some(b)) =
            (cause, card(0), card(1))
        {
            facts.push(format!("the GPUs are joined {}", a.distance(b)));
            facts.extend(
                (a.translated || b.translated).then(|| "an IOMMU translates for them".into()),
            );
        }
        facts.iter().map(|fact| format!("; {fact}")).collect()
    }
}

/// The first few of `items`, and how many more there are.
pub fn some(items: impl IntoIterator<Item = impl ToString>) -> String {
    const SHOWN: usize = 8;
    let mut items = items.into_iter();
    let first: Vec<_> = items.by_ref().take(SHOWN).map(|item| item.to_string()).collect();
    match (first.is_empty(), items.count()) {
        (true, _) => "none".into(),
        (false, 0) => first.join(", "),
        (false, more) => format!("{} and {more} more", first.join(", ")),
    }
}
