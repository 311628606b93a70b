//! byway's protocol: frames, matching, credits, routes, replay, liveness and collective schedules.
//!
//! Nothing here does I/O or reads a clock, so all of it can be tested on its own.

#![forbid(unsafe_code)]

pub mod agreement;
pub mod collective;
pub mod credit;
pub mod frame;
pub mod liveness;
pub mod manifest;
pub mod matching;
pub mod mtu;
pub mod multipath;
pub mod nic;
pub mod pacing;
pub mod route;
pub mod stream;

/// Something a peer sent that no correct peer would.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Malformed(pub &'static str);
