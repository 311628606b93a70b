//! Ranks on test hosts, while links, hosts and other ranks fail.

#[allow(dead_code, unused_imports, unused_macros, reason = "only the cases are used here")]
#[path = "../conformance/mod.rs"]
mod conformance;
#[path = "../support/mod.rs"]
mod support;

mod healthy;
mod starts;

use byway_harness::Job;
use byway_harness::hosts::Hosts;

/// A job that fails by an error of byway's, which says more than the harness's deadline does.
fn job(size: usize, hosts: Hosts) -> Job {
    Job::new(size).on(hosts).env("BYWAY_TIMEOUT", "55")
}
