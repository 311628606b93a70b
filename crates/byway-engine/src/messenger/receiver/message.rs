//! A message that has arrived, or been offered, and has not been received.

use byway_proto::manifest::Piece;
use byway_proto::matching::{Handle, Key};
use byway_proto::route::Fault;
use byway_transport::paths::{Path, PathSet};
use smallvec::SmallVec;

use crate::message::{self, Envelope, Status};
use crate::op::OpId;

pub(super) struct Message {
    pub key: Key,
    pub age: u64,
    pub header: Vec<u8>,
    pub parts: SmallVec<[Part; 1]>,
    pub place: Place,
    pub body: Body,
}

impl Message {
    pub(super) fn source(&self) -> usize {
        self.key.source.unwrap_or_default() as usize
    }

    pub(super) fn offer(&mut self) -> &mut Offer {
        match &mut self.body {
            Body::Offered(offer) => offer,
            Body::Here { .. } => unreachable!("only offered messages are moved"),
        }
    }

    pub(super) fn envelope(&self) -> Envelope {
        let part =
            |it: &Part| message::Part { len: it.piece.size(), memory: it.piece.site().memory() };
        let (source, tag) = (self.source(), self.key.tag.unwrap_or_default());
        Envelope {
            source,
            tag,
            header: self.header.clone(),
            parts: self.parts.iter().map(part).collect(),
        }
    }

    pub(super) fn status(&self, path: Option<Path>) -> Status {
        let len = self.parts.iter().map(|part| part.piece.size()).sum();
        Status { peer: self.source(), tag: self.key.tag.unwrap_or_default(), len, path }
    }
}

pub(super) struct Part {
    pub piece: Piece,
    /// The path that brought it, once it is in the receiver's buffer.
    pub landed: Option<Path>,
    /// The paths that have failed to move it.
    pub avoid: PathSet,
}

impl From<Piece> for Part {
    fn from(piece: Piece) -> Self {
        Self { piece, landed: None, avoid: PathSet::default() }
    }
}

#[derive(Clone, Copy)]
pub(super) enum Place {
    Held(Handle),
    /// On no queue: a user has claimed it, or it is on its way between places.
    Claimed,
    Matched(OpId),
}

pub(super) enum Body {
    /// The payload is `frame[start..end]`, and came by `path`.
    Here {
        frame: Vec<u8>,
        start: usize,
        end: usize,
        path: Option<Path>,
    },
    Offered(Offer),
}

/// How far the moves of an offered message have got.
#[derive(Default)]
pub(super) struct Offer {
    /// The sender's id for it.
    pub id: u64,
    pub is_for_proof: bool,
    /// The length of its manifest.
    pub booked: usize,
    pub round: u32,
    /// The first part not yet started in this round.
    pub next: usize,
    pub moving: usize,
    /// Some bytes were [fetched](byway_transport::paths::Origin::Fetched).
    pub fetched: bool,
    pub confirming: bool,
    /// The last round is being fenced, and the next may not begin.
    pub is_fencing: bool,
    /// It is in its peer's `ready` or `parked` list.
    pub listed: bool,
    /// The sender cancelled it too late. It lapses if its receive gives up.
    pub unwanted: bool,
    pub last_fault: Option<Box<Fault>>,
}
