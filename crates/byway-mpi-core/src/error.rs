//! Errors, by MPI's classes.

use std::fmt;

use byway::ErrorKind;
use serde::{Deserialize, Serialize};

pub type Result<T = (), E = Error> = std::result::Result<T, E>;

/// Each is `MPI_ERR_` and its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Class {
    Arg,
    Base,
    Buffer,
    Comm,
    Count,
    Dims,
    Disp,
    Group,
    Info,
    InfoKey,
    InfoNokey,
    InfoValue,
    InStatus,
    Intern,
    Keyval,
    Locktype,
    NoMem,
    NotSame,
    Op,
    Other,
    ProcAborted,
    Rank,
    Request,
    RmaAttach,
    RmaFlavor,
    RmaRange,
    RmaShared,
    RmaSync,
    Root,
    Size,
    Tag,
    Topology,
    Truncate,
    Type,
    UnsupportedDatarep,
    UnsupportedOperation,
    Win,
    /// The code that one of the program's own callbacks has returned.
    Program(i32),
}

impl Class {
    #[cold]
    pub fn because(self, text: impl Into<String>) -> Error {
        Error(Box::new(Details { class: self, text: text.into(), truncated: None }))
    }
}

/// A class, and a sentence that names the cause.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Error(Box<Details>);

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Details {
    class: Class,
    text: String,
    truncated: Option<(usize, u32)>,
}

impl Error {
    pub fn class(&self) -> Class {
        self.0.class
    }

    /// The source and the tag of a message that was too long for its receive.
    pub fn truncated(&self) -> Option<(usize, u32)> {
        self.0.truncated
    }

    pub(crate) fn of_message(mut self, envelope: Option<(usize, u32)>) -> Self {
        self.0.truncated = envelope;
        self
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.text)
    }
}

impl From<byway::Error> for Error {
    #[cold]
    fn from(error: byway::Error) -> Self {
        let class = match error.kind() {
            ErrorKind::BufferTooSmall => Class::Truncate,
            ErrorKind::InvalidBuffer => Class::Buffer,
            ErrorKind::Mismatch => Class::NotSame,
            ErrorKind::NoSuchRank => Class::Rank,
            ErrorKind::PeerGone => Class::ProcAborted,
            _ => Class::Other,
        };
        class.because(error.to_string())
    }
}

impl From<byway_sys::cuda::Error> for Error {
    fn from(error: byway_sys::cuda::Error) -> Self {
        Class::Other.because(format!("cannot use a GPU buffer: {error}"))
    }
}

/// Returns an error of a class, with a formatted sentence, unless a condition holds.
#[macro_export]
macro_rules! ensure {
    ($condition:expr, $class:ident, $($text:tt)+) => {
        if !$condition {
            return Err($crate::Class::$class.because(format!($($text)+)));
        }
    };
}
