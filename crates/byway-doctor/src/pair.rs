//! What was proved between two ranks.

use serde::{Deserialize, Serialize};

/// The route between two ranks for host memory, or between two GPUs.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Pair {
    /// The lower first. Two GPUs may belong to one rank.
    pub ranks: [usize; 2],
    /// `host` or `gpu`.
    pub memory: String,
    /// The UUIDs of the GPUs.
    pub devices: [Option<String>; 2],
    /// The numbers by which the report calls the GPUs.
    pub gpus: Option<[usize; 2]>,
    /// The proved paths, best first.
    pub paths: Vec<String>,
    /// The speed of each path that was timed.
    pub timings: Vec<Timing>,
    /// The second rank's addresses to which `tcp` links were up.
    pub links: Vec<String>,
    /// The other paths.
    pub refused: Vec<Refusal>,
    /// A path failed that should have worked.
    pub degraded: bool,
    /// Why the proofs could not be made, or left no path.
    pub error: Option<String>,
    /// The error is that the other end went away.
    pub peer_gone: bool,
}

/// Why a path is not on a route.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Refusal {
    /// The path.
    pub path: String,
    /// How its proof ended.
    pub verdict: String,
    /// Whether it was tried and failed, as against excluded or absent.
    pub failed: bool,
    /// The id of what is suspected.
    pub cause: Option<String>,
    /// What was observed.
    pub evidence: String,
}

/// How long a message takes one way.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Timing {
    /// The path that carried it.
    pub path: String,
    /// Its size.
    pub bytes: usize,
    /// Half of the quickest round trip.
    pub best_us: f64,
}
