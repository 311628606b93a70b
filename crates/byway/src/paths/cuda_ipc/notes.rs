//! What the two halves of `cuda-ipc` say to each other.

use byway_proto::frame::Ticket;
use serde::{Deserialize, Serialize};

use super::handles::Export;
use crate::paths::kit::claims::Grant;
use crate::paths::{Post, Side};

/// How the receiver starts a move.
#[derive(Serialize, Deserialize)]
pub(super) enum Start {
    /// Tell me where to copy from.
    Pull,
    /// Copy to here, once you have claimed it.
    Push { to: Export, grant: Grant },
}

#[derive(Serialize, Deserialize)]
pub(super) enum Note {
    /// Copy from here.
    Exported(Export),
    /// Copy from the offered address, in this very process, and say when you have `Finished`.
    Lent,
    /// The receiver will not touch what was, or is about to be, lent.
    Finished,
    /// The part will come through these slots.
    Bounced { slots: Export, count: usize, chunk: usize },
    /// One more slot is full, or empty again.
    Chunk,
    /// Unmap the allocation with this id. It concerns no move.
    Forget(u64),
}

/// For the `forget` argument of [`Exports`](super::handles::Exports).
pub(super) fn forget<'a>(post: &'a mut Post) -> impl FnMut(u64) + 'a {
    |id| post.note(Side::Receiver, Ticket::default(), &Note::Forget(id))
}
