//! Host memory: the conformance of `shm`, `cma` and `tcp`, and real faults.

#[path = "../conformance/mod.rs"]
mod conformance;
#[path = "../support/mod.rs"]
mod support;

mod aliasing;
mod any_source;
mod bad_calls;
mod children;
mod denied;
mod departures;
mod ends;
mod fast_path;
mod forks;
mod lifetime;
mod load;
mod low_memory;
mod membership;
mod namespaces;
mod open_files;
mod reporting;

mod starts;
mod stopped;

use conformance::conformance;

conformance!(shm: "shm", [Host, Host], Shm over Shm);
conformance!(cma: "", [Host, Host], Cma over Shm);
conformance!(tcp: "tcp", [Host, Host], Tcp over Tcp);
