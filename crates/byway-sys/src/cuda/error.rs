//! What a driver call, or loading the driver, can fail with.

use std::fmt;

pub(super) const LIBRARY: &str = "libcuda.so.1";

/// No driver returns a negative code.
const MISSING_SYMBOL: i32 = -1;

/// The result of a driver call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A driver call that failed, or that this driver does not have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Error {
    /// The function as NVIDIA's manual names it; for a missing symbol, the symbol.
    pub call: &'static str,
    /// The `CUresult`.
    pub code: i32,
}

impl Error {
    pub(super) fn returned(symbol: &'static str, code: i32) -> Self {
        let call = symbol.strip_suffix("_v2").unwrap_or(symbol);
        Self { call, code }
    }

    pub(super) fn missing(symbol: &'static str) -> Self {
        Self { call: symbol, code: MISSING_SYMBOL }
    }

    /// Whether the driver lacks the function, so that it was never called.
    pub fn is_missing_symbol(&self) -> bool {
        self.code == MISSING_SYMBOL
    }

    /// Whether a kernel or a copy has faulted, after which its context runs nothing more.
    pub fn is_sticky(&self) -> bool {
        matches!(self.code, 700 | 702 | 710 | 714..=719)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_missing_symbol() {
            return write!(f, "{LIBRARY} has no {}", self.call);
        }
        write!(f, "{} returned {}", self.call, self.code)?;
        match CODE_NAMES.iter().find(|(code, _)| *code == self.code) {
            Some((_, name)) => write!(f, " ({})", name.replace('_', " ").to_lowercase()),
            None => Ok(()),
        }
    }
}

impl std::error::Error for Error {}

/// Why there is no driver to use.
#[derive(Clone, Debug, thiserror::Error)]
pub enum LoadError {
    /// `dlopen` failed, with this message.
    #[error("dlopen failed: {0}")]
    NoLibrary(String),
    /// The library lacks a function that nothing works without.
    #[error("{}", Error::missing(.0))]
    MissingSymbol(&'static str),
    /// `cuInit` failed.
    #[error("{0}")]
    Init(Error),
}

/// `CUDA_ERROR_*` names. They are kept here because an error must print when `cuInit` has failed,
/// and on a rank that has no driver.
pub(super) const CODE_NAMES: &[(i32, &str)] = &[
    (1, "INVALID_VALUE"),
    (2, "OUT_OF_MEMORY"),
    (3, "NOT_INITIALIZED"),
    (4, "DEINITIALIZED"),
    (34, "STUB_LIBRARY"),
    (46, "DEVICE_UNAVAILABLE"),
    (100, "NO_DEVICE"),
    (101, "INVALID_DEVICE"),
    (201, "INVALID_CONTEXT"),
    (205, "MAP_FAILED"),
    (208, "ALREADY_MAPPED"),
    (214, "ECC_UNCORRECTABLE"),
    (217, "PEER_ACCESS_UNSUPPORTED"),
    (218, "INVALID_PTX"),
    (220, "NVLINK_UNCORRECTABLE"),
    (221, "JIT_COMPILER_NOT_FOUND"),
    (222, "UNSUPPORTED_PTX_VERSION"),
    (304, "OPERATING_SYSTEM"),
    (400, "INVALID_HANDLE"),
    (500, "NOT_FOUND"),
    (600, "NOT_READY"),
    (700, "ILLEGAL_ADDRESS"),
    (702, "LAUNCH_TIMEOUT"),
    (704, "PEER_ACCESS_ALREADY_ENABLED"),
    (705, "PEER_ACCESS_NOT_ENABLED"),
    (709, "CONTEXT_IS_DESTROYED"),
    (710, "ASSERT"),
    (711, "TOO_MANY_PEERS"),
    (712, "HOST_MEMORY_ALREADY_REGISTERED"),
    (713, "HOST_MEMORY_NOT_REGISTERED"),
    (714, "HARDWARE_STACK_ERROR"),
    (715, "ILLEGAL_INSTRUCTION"),
    (716, "MISALIGNED_ADDRESS"),
    (717, "INVALID_ADDRESS_SPACE"),
    (718, "INVALID_PC"),
    (719, "LAUNCH_FAILED"),
    (800, "NOT_PERMITTED"),
    (801, "NOT_SUPPORTED"),
    (802, "SYSTEM_NOT_READY"),
    (803, "SYSTEM_DRIVER_MISMATCH"),
    (804, "COMPAT_NOT_SUPPORTED_ON_DEVICE"),
    (900, "STREAM_CAPTURE_UNSUPPORTED"),
    (901, "STREAM_CAPTURE_INVALIDATED"),
    (999, "UNKNOWN"),
];
