//! Host memory: the conformance of `shm`, `cma` and `tcp`, and real faults.

#[path = "../conformance/mod.rs"]
mod conformance;
#[path = "../support/mod.rs"]
mod support;

mod bad_calls;
mod denied;
mod departures;
mod lifetime;
mod load;
mod namespaces;
mod reporting;
mod starts;
mod stopped;

use conformance::conformance;

conformance!(shm: "shm", [Host, Host], Shm over Shm);
conformance!(cma: "", [Host, Host], Cma over Shm);
conformance!(tcp: "tcp", [Host, Host], Tcp over Tcp);
