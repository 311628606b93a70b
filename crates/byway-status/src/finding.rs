//! One thing that is wrong with a job.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::ranks::Ranks;
use crate::schedule::LONG_WAIT;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Kind {
    Absent,
    Cycle,
    Straggler,
    Link,
    Degraded,
    Dead,
}

impl Kind {
    pub const ALL: [Self; 6] =
        [Self::Absent, Self::Cycle, Self::Straggler, Self::Link, Self::Degraded, Self::Dead];

    pub fn name(self) -> &'static str {
        ["absent", "cycle", "straggler", "link", "degraded", "dead"][self as usize]
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Finding {
    pub kind: Kind,
    pub ranks: Ranks,
    /// One line.
    pub text: String,
    /// The lines of its ranks' Python stacks.
    pub stack: Vec<String>,
    /// The ranks that wait because of it.
    pub held_up: Ranks,
    /// The longest that any of those has waited in a collective.
    pub in_collective: Duration,
    /// It is a deadlock for certain: none of its ranks will ever go on.
    pub is_certain: bool,
}

impl Finding {
    pub fn new(kind: Kind, ranks: Ranks, text: String) -> Self {
        let (stack, held_up, in_collective, is_certain) = Default::default();
        Self { kind, ranks, text, stack, held_up, in_collective, is_certain }
    }

    /// Whether the user is to hear of it without asking.
    pub fn is_urgent(&self) -> bool {
        self.is_certain || self.in_collective >= LONG_WAIT
    }
}
