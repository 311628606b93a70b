//! NCCL's error codes, each with the sentence that `ncclGetLastError` gives.

use std::panic::{AssertUnwindSafe, catch_unwind};

use byway::ErrorKind;
use byway_base::text::describe_panic;
use byway_sys::cuda;

use crate::abi::*;

pub type Result<T = ()> = std::result::Result<T, Failure>;

#[derive(Clone, Debug)]
pub struct Failure {
    pub code: ncclResult_t,
    pub text: String,
}

impl Failure {
    #[cold]
    pub fn new(code: ncclResult_t, text: impl Into<String>) -> Self {
        Self { code, text: text.into() }
    }

    pub fn argument(text: impl Into<String>) -> Self {
        Self::new(ncclInvalidArgument, text)
    }

    pub fn usage(text: impl Into<String>) -> Self {
        Self::new(ncclInvalidUsage, text)
    }

    pub fn null(argument: &str) -> Self {
        Self::argument(format!("{argument} is null"))
    }

    pub fn unsupported(feature: &str) -> Self {
        Self::usage(format!("this call is not supported: byway has no {feature}"))
    }

    /// No error, but no success yet either: the work goes on in the background.
    pub fn in_progress() -> Self {
        Self::new(ncclInProgress, "")
    }
}

impl From<byway::Error> for Failure {
    fn from(error: byway::Error) -> Self {
        use ErrorKind::*;
        let code = match error.kind() {
            Setting | NoSuchRank | InvalidBuffer | Limit => ncclInvalidArgument,
            Mismatch | Forked => ncclInvalidUsage,
            PeerGone | Aborted => ncclRemoteError,
            Timeout => ncclTimeout,
            Gpu | BufferLost => ncclUnhandledCudaError,
            _ => ncclSystemError,
        };
        Self::new(code, error.to_string())
    }
}

impl From<cuda::Error> for Failure {
    fn from(error: cuda::Error) -> Self {
        Self::new(ncclUnhandledCudaError, error.to_string())
    }
}

#[inline]
pub fn shielded<T>(body: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(body))
        .unwrap_or_else(|panic| Err(Failure::new(ncclInternalError, describe_panic(panic))))
}
