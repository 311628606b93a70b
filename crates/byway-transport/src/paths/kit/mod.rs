//! Pieces that more than one mover is made of.

pub(super) mod claims;
#[cfg(test)]
mod claims_tests;
pub(super) mod relay;

use byway_proto::route::{Fault, Verdict};
use byway_sys::cuda;

use super::mover::Scope;
use crate::gpu;

const _: () = assert!(claims::TABLE_LEN == super::segment::TABLE_LEN);

/// What a driver error during a move says about the path.
pub(super) fn gpu_failure(error: cuda::Error) -> (Scope, Fault) {
    let scope = match error.code {
        gpu::INVALID_VALUE | gpu::OUT_OF_MEMORY | gpu::INVALID_HANDLE | gpu::ALREADY_MAPPED => {
            Scope::Buffer
        }
        _ => Scope::Path,
    };
    (scope, gpu::fault(error))
}

/// The failure of every move that would use what an abandoned copy may still write.
pub(super) fn stuck() -> (Scope, Fault) {
    (Scope::Path, Fault::new(Verdict::TimedOut, "an earlier GPU copy never finished"))
}
