//! `byway status`: a rank surveys its job, for a user on its host or because it has waited for long.
//!
//! `byway-status` has the reasoning. Here are the sockets and the threads.

mod client;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzzing;
mod monitor;
mod notes;
mod owner;
mod server;
mod socket;
mod survey;
mod threads;
mod worlds;

use byway_status::{Finding, Job};
use serde::{Deserialize, Serialize};

pub use client::jobs;
pub(crate) use monitor::{Answerer, Monitor};

/// What is known of one job.
#[derive(Serialize, Deserialize)]
pub struct Status {
    /// No other job has it.
    pub name: String,
    /// What its ranks have said.
    pub job: Job,
    /// What follows from that.
    pub findings: Vec<Finding>,
}
