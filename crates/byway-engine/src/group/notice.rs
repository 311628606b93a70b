//! What the members of a group tell each other when a collective does not go well.

use byway_base::error::RemoteError;
use serde::{Deserialize, Serialize};

use crate::collective::Signature;

#[derive(Serialize, Deserialize)]
pub(crate) enum Notice {
    /// The sender waits in this call. After a timeout it wants an answer.
    Waiting {
        reply_to: u32,
        number: u64,
        signature: Signature,
        wants_answer: bool,
    },
    Answer {
        number: u64,
        arrived: bool,
        elsewhere: Option<Elsewhere>,
    },
    /// Every member that learns of a failure passes it on.
    Failed {
        error: RemoteError,
        aborts: bool,
        /// At least so many calls ended well on the sender, and may yet on the receiver.
        ended: u64,
    },
    /// Does a stream of the receiver's wait in one of the group's collectives?
    AskIfParked {
        reply_to: u32,
    },
    /// The answer, or why none ever will.
    Parked(Result<bool, RemoteError>, Option<Elsewhere>),
}

/// Where a rank waits instead. Calls on the host and on streams need not be in step, so this is no
/// disagreement, but it may explain a timeout.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) enum Elsewhere {
    OnStream,
    In(Signature),
}
