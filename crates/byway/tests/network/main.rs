//! Ranks on test hosts, while links, hosts and other ranks fail.

#[allow(dead_code, unused_imports, unused_macros, reason = "only the cases are used here")]
#[path = "../conformance/mod.rs"]
mod conformance;
#[path = "../support/mod.rs"]
mod support;

// Tests start in the order of their names, and the longest are in `absences` and `deadlines`.
mod absences;
mod checksums;
mod crowds;
mod deadlines;
mod encryption;
mod ends;
mod failover;
mod firewalls;
mod healthy;
mod long_links;
mod membership;
mod moves;
mod mtu;
mod starts;
mod strangers;
mod striping;

use byway_harness::Job;
use byway_harness::hosts::Hosts;

/// Two hosts whose links are slow enough for a large message to be in flight at any moment.
fn two_hosts(links: usize) -> Hosts {
    Hosts::new(2, links).megabits_per_second(400)
}

/// A job that fails by an error of byway's, which says more than the harness's deadline does.
fn job(size: usize, hosts: Hosts) -> Job {
    Job::new(size).on(hosts).env("BYWAY_TIMEOUT", "55")
}
