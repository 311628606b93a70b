//! The library's one error type.

use std::fmt;
use std::time::Duration;

use byway_proto::Malformed;
use byway_proto::frame::Goodbye;
use byway_proto::matching::Key;
use byway_proto::route::Fault;
use byway_sys::os;
use serde::{Deserialize, Serialize};

use crate::doorbell::Doorbell;
use crate::text::printable;

/// The result of a byway call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What kind of thing went wrong. The [`Error`]'s text has the particulars.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A setting is misspelt, missing or out of range.
    Setting,
    /// The ranks did not manage to find each other.
    Rendezvous,
    /// The call named a rank that the world does not have.
    NoSuchRank,
    /// The message does not fit the buffers given. It stays queued for another receive.
    BufferTooSmall,
    /// A buffer is not the memory it was said to be, or does not fit a collective's other arguments.
    InvalidBuffer,
    /// A stated limit was exceeded.
    Limit,
    /// The operation did not finish in time, and was given up.
    Timeout,
    /// The operation was cancelled.
    Cancelled,
    /// The ranks of a group did not make the same collective call.
    Mismatch,
    /// A member aborted or dropped the group, or gave up one of its collectives.
    Aborted,
    /// The peer died, closed its world or broke the protocol.
    PeerGone,
    /// No path joins the two ranks for this kind of memory.
    NoPath,
    /// Strict mode forbids the degraded route that is left.
    Degraded,
    /// The GPU driver is missing, or failed.
    Gpu,
    /// A GPU copy never finished. It may still touch the buffer, which must not be used again.
    BufferLost,
    /// The world belongs to the process that this one was forked from.
    Forked,
    /// The operating system refused something that byway cannot do without.
    System,
}

/// A failure, with its kind, the rank it concerns and a sentence that names the cause.
#[derive(Clone, PartialEq, Eq)]
pub struct Error(Box<Details>);

#[derive(Clone, PartialEq, Eq)]
struct Details {
    kind: ErrorKind,
    rank: Option<usize>,
    text: String,
    /// Why the transfer of a proof failed.
    fault: Option<Fault>,
    /// The length of the message that did not fit.
    message_len: Option<usize>,
}

#[doc(hidden)]
impl Error {
    #[cold]
    pub fn new(kind: ErrorKind, text: impl Into<String>) -> Self {
        Self(Box::new(Details {
            kind,
            rank: None,
            text: text.into(),
            fault: None,
            message_len: None,
        }))
    }

    #[cold]
    pub fn forked() -> Self {
        let text = "this process is a fork of the rank, and cannot use its world; it may start one of its own";
        Self::new(ErrorKind::Forked, text)
    }

    pub fn peer_gone(rank: usize, how: impl fmt::Display) -> Self {
        Self::new(ErrorKind::PeerGone, format!("rank {rank} is gone: {how}")).about(rank)
    }

    /// The peer has said goodbye.
    pub fn peer_left(rank: usize, goodbye: Goodbye) -> Self {
        match goodbye {
            Goodbye::Failed => Self::peer_gone(rank, "it ended abruptly, as after an error"),
            _ => Self::peer_gone(rank, "it closed its world"),
        }
    }

    pub fn malformed(rank: usize, what: Malformed) -> Self {
        Self::peer_gone(rank, format_args!("it broke the protocol: {what}"))
    }

    pub fn closed() -> Self {
        Self::new(ErrorKind::Cancelled, "the world is closed")
    }

    /// `what` ends in a preposition, which the key's rank follows.
    pub fn timeout(what: &str, key: Key, after: Duration, why: &str) -> Self {
        let rank = key.source.map_or("any rank".into(), |rank| format!("rank {rank}"));
        let tag = key.tag.map_or(String::new(), |tag| format!(" with tag {tag}"));
        // A rank that cannot even accept a connection has no other way to say so.
        let starved = match Doorbell::new() {
            Err(error) if error.errno == rustix::io::Errno::MFILE => {
                "; this process has as many open files as `ulimit -n` allows"
            }
            _ => "",
        };
        let mut error = Self::new(
            ErrorKind::Timeout,
            format!("{what} {rank}{tag} timed out after {after:?}: {why}{starved}"),
        );
        error.0.rank = key.source.map(|rank| rank as usize);
        error
    }

    pub fn failed_proof(fault: Fault) -> Self {
        let mut error = Self::new(ErrorKind::NoPath, fault.evidence.clone());
        error.0.fault = Some(fault);
        error
    }

    pub fn fault(&self) -> Option<&Fault> {
        self.0.fault.as_ref()
    }

    pub fn of_message(mut self, len: usize) -> Self {
        self.0.message_len = Some(len);
        self
    }

    pub fn message_len(&self) -> Option<usize> {
        self.0.message_len
    }

    /// The same failure in other words.
    pub fn reworded(&self, text: String) -> Self {
        Self(Box::new(Details { text, ..*self.0.clone() }))
    }

    pub fn about(mut self, rank: usize) -> Self {
        self.0.rank = Some(rank);
        self
    }
}

impl Error {
    /// What kind of thing went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The other rank that the failure concerns, if there is one.
    pub fn rank(&self) -> Option<usize> {
        self.0.rank
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.text)
    }
}

// `unwrap` and a `main` that returns an error print this form, so it reads as a sentence too.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {}", self.0.kind, self.0.text)
    }
}

impl std::error::Error for Error {}

impl From<os::Error> for Error {
    fn from(error: os::Error) -> Self {
        let advice = match error.errno {
            rustix::io::Errno::MFILE => ", at the limit that `ulimit -n` sets",
            _ => "",
        };
        Self::new(ErrorKind::System, format!("{error}{advice}"))
    }
}

/// An error on its way to another rank.
#[derive(Serialize, Deserialize)]
pub struct RemoteError {
    kind: u8,
    rank: Option<usize>,
    text: String,
}

/// The last stands for any other.
const KINDS: [ErrorKind; 8] = [
    ErrorKind::BufferTooSmall,
    ErrorKind::PeerGone,
    ErrorKind::Mismatch,
    ErrorKind::Timeout,
    ErrorKind::NoPath,
    ErrorKind::Degraded,
    ErrorKind::Gpu,
    ErrorKind::Aborted,
];

impl From<&Error> for RemoteError {
    fn from(error: &Error) -> Self {
        let kind = KINDS.iter().take_while(|&&kind| kind != error.kind()).count() as u8;
        Self { kind, rank: error.rank(), text: printable(&error.to_string()) }
    }
}

impl From<RemoteError> for Error {
    fn from(RemoteError { kind, rank, text }: RemoteError) -> Self {
        let error = Error::new(KINDS[usize::from(kind).min(KINDS.len() - 1)], printable(&text));
        rank.into_iter().fold(error, Error::about)
    }
}
