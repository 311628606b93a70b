//! What `byway doctor` found, in the shape of its JSON.

use byway::{Memory, Route, Verdict, World};
use byway_causes::{Cause, Library};
use serde::{Deserialize, Serialize};

/// The cause of a finding that the catalogue has no name for.
const UNKNOWN: &str = "unknown";

#[derive(Serialize)]
pub struct Report {
    pub healthy: bool,
    pub pairs: Vec<Pair>,
    pub findings: Vec<Finding>,
    pub notes: Vec<String>,
}

/// The route between two ranks for one kind of memory.
#[derive(Default, Serialize, Deserialize)]
pub struct Pair {
    pub ranks: [usize; 2],
    pub memory: String,
    pub devices: [Option<String>; 2],
    pub paths: Vec<String>,
    pub links: Vec<String>,
    pub refused: Vec<Refusal>,
    pub degraded: bool,
    /// Why the proofs could not be made, or left no path.
    pub error: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Refusal {
    pub path: String,
    pub verdict: String,
    pub cause: Option<String>,
    pub evidence: String,
}

#[derive(Serialize)]
pub struct Finding {
    pub cause: String,
    pub summary: Option<&'static str>,
    /// Of the first pair.
    pub evidence: String,
    pub pairs: Vec<[usize; 2]>,
    pub fixes: Vec<Fix>,
}

#[derive(Serialize)]
pub struct Fix {
    pub text: &'static str,
    pub needs_root: bool,
}

impl Pair {
    pub fn of(world: &World, peer: usize, memory: Memory, proof: byway::Result<Route>) -> Self {
        let error = match proof {
            Ok(route) => return route.into(),
            Err(error) => error,
        };
        let same = |route: &Route| route.ranks[1] == peer && route.memory == memory;
        let known = world.routes().into_iter().find(same);
        Self {
            ranks: [world.rank(), peer],
            memory: memory.to_string(),
            paths: Vec::new(),
            degraded: true,
            error: Some(error.to_string()),
            ..known.map(Self::from).unwrap_or_default()
        }
    }

    /// The cause and the evidence of each thing that is wrong with the route.
    fn complaints(&self) -> Vec<(&str, String)> {
        let harmless = [Verdict::Excluded, Verdict::Absent].map(|verdict| verdict.to_string());
        let faults =
            self.refused.iter().filter(|r| self.degraded && !harmless.contains(&r.verdict));
        let mut complaints: Vec<_> = faults
            .map(|r| (r.cause.as_deref().unwrap_or(UNKNOWN), format!("{}: {}", r.path, r.evidence)))
            .collect();
        if complaints.is_empty() {
            complaints.extend(self.error.clone().map(|error| (UNKNOWN, error)));
        }
        complaints
    }
}

impl From<Route> for Pair {
    fn from(route: Route) -> Self {
        let refused = route.refused.into_iter().map(|refusal| Refusal {
            path: refusal.path.to_string(),
            verdict: refusal.verdict.to_string(),
            cause: refusal.cause.map(String::from),
            evidence: refusal.evidence,
        });
        Self {
            ranks: route.ranks,
            memory: route.memory.to_string(),
            devices: route.devices,
            paths: route.paths.iter().map(ToString::to_string).collect(),
            links: route.links.iter().map(ToString::to_string).collect(),
            refused: refused.collect(),
            degraded: route.degraded,
            error: None,
        }
    }
}

impl Report {
    pub fn new(mut pairs: Vec<Pair>, notes: Vec<String>) -> Self {
        // The sort is stable, and each rank lists its host routes first.
        pairs.sort_by_key(|pair| pair.ranks);
        let mut findings: Vec<Finding> = Vec::new();
        for pair in &pairs {
            for (cause, evidence) in pair.complaints() {
                match findings.iter_mut().find(|finding| finding.cause == cause) {
                    Some(finding) if finding.pairs.last() == Some(&pair.ranks) => {}
                    Some(finding) => finding.pairs.push(pair.ranks),
                    None => findings.push(Finding::new(cause, evidence, pair.ranks)),
                }
            }
        }
        Self { healthy: !pairs.iter().any(|pair| pair.degraded), pairs, findings, notes }
    }
}

impl Finding {
    fn new(id: &str, evidence: String, pair: [usize; 2]) -> Self {
        let cause = Cause::from_id(id);
        let fixes = cause
            .into_iter()
            .flat_map(Cause::fixes)
            .filter(|fix| fix.library.is_none_or(|library| library == Library::Byway))
            .map(|fix| Fix { text: fix.text, needs_root: fix.needs_root });
        Self {
            cause: id.into(),
            summary: cause.map(Cause::summary),
            evidence,
            pairs: vec![pair],
            fixes: fixes.collect(),
        }
    }
}
