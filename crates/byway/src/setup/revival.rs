//! The second proof of paths that have died.

use byway_proto::path::{Path, PathSet};
use byway_proto::route::Sites;
use byway_sys::cuda::Context;

use super::trial::Trial;
use super::{gpu_route, host_route};
use crate::error::Result;

/// Proves again those of `dead` that the peer holds to be dead too, and the paths of which either
/// rank lacks a rail.
pub(super) fn prove(
    trial: Trial,
    sites: Sites,
    context: Option<&'static Context>,
    dead: PathSet,
) -> Result<()> {
    let (shared, peer, theirs) = (trial.shared, trial.peer, trial.swap(&dead)?);
    let paths = PathSet::ALL.iter().filter(|&path| match path {
        Path::Rdma | Path::GpuDirect => dead.contains(path) || theirs.contains(path),
        _ => dead.contains(path) && theirs.contains(path),
    });
    let outcomes = match sites {
        Sites::HOST => host_route::prove_again(trial, paths)?,
        _ => gpu_route::prove_again(trial, sites, context, paths)?,
    };
    shared.lock().end_revival(peer, sites, &outcomes);
    Ok(())
}
