//! The life of a send or a receive, and of a message that has arrived.

use std::time::Duration;

use byway_proto::manifest::Piece;
use byway_proto::matching::{Handle, Key};
use byway_proto::path::{Path, PathSet};
use byway_proto::route::Fault;
use smallvec::SmallVec;

use super::{CONTROL, Engine, GroupId, Interest, Space};
use crate::error::{Error, ErrorKind, Result};
use crate::message::Status;
use crate::paths::Side;
use crate::region::Region;

slotmap::new_key_type! {
    /// A send or a receive.
    pub(crate) struct OpId;
    /// A message that has arrived, or been offered, and not yet been received.
    pub(crate) struct MessageId;
}

/// The buffers of one message.
pub(crate) type Parts = SmallVec<[Region; 1]>;

/// What a send or a receive is to do.
pub(crate) struct Transfer {
    pub group: GroupId,
    /// For a send, `source` is the destination.
    pub key: Key,
    pub parts: Parts,
    /// For a proof: the path to take, whatever the size and with no fallback.
    pub proving: Option<Path>,
}

impl Transfer {
    #[inline]
    pub(crate) fn peer(&self) -> Option<usize> {
        self.key.source.map(|rank| rank as usize)
    }
}

/// Who takes an operation's result.
#[derive(Clone, Copy)]
pub(super) enum Owner {
    Caller,
    /// This lane of its group's running collective.
    Lane(u8),
    /// The steward of its group's streams.
    Relay,
    Nobody,
}

pub(super) struct Op {
    pub transfer: Transfer,
    side: Side,
    pub owner: Owner,
    /// A receive's place in the order of matching. `None` for a send, and for the receive of a
    /// claimed message, which may match no other.
    pub age: Option<u64>,
    pub state: State,
    /// For a receive that only reserves its message: that message, once it has one.
    pub claim: Option<MessageId>,
}

impl Op {
    /// Whether it is a send of a program's message that has not ended.
    pub(super) fn is_unfinished_send(&self) -> bool {
        let is_message =
            matches!(GroupId::of(self.transfer.key.context), Some((_, Space::Messages)));
        is_message
            && self.side == Side::Sender
            && !matches!(self.state, State::Done(_) | State::Failed(_))
    }
}

#[repr(u64)]
pub(super) enum State {
    /// A send that waits for its route or for room on the wire, with its header.
    Queued(Vec<u8>),
    /// A small send that has been copied to the wire, and will succeed once it has left this host.
    Departing(Status),
    /// A send whose offer is out, with the paths that have worked on it and what it has booked.
    Offered {
        movers: PathSet,
        booked: Option<usize>,
    },
    /// A receive that waits for a message.
    Posted(Handle),
    /// A receive into which an eager message from this rank is being read.
    Filling(usize),
    /// A receive whose offered message is being moved.
    Matched(MessageId),
    /// It will end so once nothing can touch its buffers. With no result, it is a receive that
    /// is being delivered to, or will then look for another message.
    Fencing(Option<Result<Status>>),
    /// A collective, which its group is running or has queued.
    Collective,
    Done(Status),
    Failed(Error),
}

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
    /// The length of its manifest, unless it is a proof's and so is not booked.
    pub booked: Option<usize>,
    pub round: u32,
    /// The first part not yet started in this round.
    pub next: usize,
    pub moving: usize,
    /// Some bytes were [fetched](crate::paths::Origin::Fetched).
    pub fetched: bool,
    pub confirming: bool,
    /// The last round is being fenced, and the next may not begin.
    pub settling: bool,
    /// It is in its link's `ready` or `parked` list.
    pub listed: bool,
    /// The sender cancelled it too late. It lapses if its receive gives up.
    pub unwanted: bool,
    pub last_fault: Option<Box<Fault>>,
}

/// Why a caller stops waiting for an operation.
#[derive(Clone, Copy)]
pub(crate) enum Patience {
    Cancelled,
    /// Nobody will ask how it ended.
    Dropped,
    TimedOut(Duration),
}

pub(super) fn cancelled() -> Error {
    Error::new(ErrorKind::Cancelled, "the operation was cancelled")
}

impl Engine {
    #[inline(always)]
    pub(super) fn new_op(&mut self, transfer: Transfer, age: Option<u64>, state: State) -> OpId {
        if transfer.key.context != CONTROL {
            for context in transfer.parts.iter().filter_map(Region::gpu) {
                self.use_context(context);
            }
        }
        let side = if matches!(state, State::Queued(_)) { Side::Sender } else { Side::Receiver };
        self.ops.insert(Op { transfer, side, owner: Owner::Caller, age, state, claim: None })
    }

    /// Ends an operation whose buffers nothing can touch any more.
    #[inline(always)]
    pub(super) fn finish(&mut self, id: OpId, result: Result<Status>) {
        let result = result.or_else(|error| match &self.ops[id] {
            Op { side: Side::Sender, transfer, .. } => {
                self.excuse_send(transfer, &error).ok_or(error)
            }
            _ => Err(error),
        });
        let op = &mut self.ops[id];
        if let Ok(Status { peer, len, path: Some(path), .. }) = result
            && op.transfer.key.context != CONTROL
        {
            let tally = &mut self.peers[peer].tally[path as usize];
            *(if op.side == Side::Sender { &mut tally.sent } else { &mut tally.received }) +=
                len as u64;
        }
        op.state = result.map_or_else(State::Failed, State::Done);
        match op.owner {
            Owner::Caller => self.waiters.notify(Interest::Op(id)),
            Owner::Relay => {}
            _ => self.groups.ended.push(id),
        }
    }

    /// Has another than the caller take the result.
    pub(super) fn hand_to(&mut self, id: OpId, owner: Owner) {
        self.ops[id].owner = owner;
        if self.has_ended(id) {
            self.groups.ended.push(id);
        }
    }

    #[inline]
    pub(super) fn has_succeeded(&self, id: OpId) -> bool {
        matches!(self.ops[id].state, State::Done(_))
    }

    #[inline(always)]
    pub(crate) fn has_ended(&self, id: OpId) -> bool {
        matches!(self.ops[id].state, State::Done(_) | State::Failed(_))
    }

    /// The result of an operation that has ended, which is then forgotten.
    #[inline(always)]
    pub(crate) fn take_result(&mut self, id: OpId) -> Result<Status> {
        let result = match self.ops[id].state {
            State::Done(Status { peer, tag, len, path }) => Ok(Status { peer, tag, len, path }),
            State::Failed(ref error) => Err(error.clone()),
            _ => unreachable!("the operation has ended"),
        };
        self.ops.remove(id);
        result
    }

    /// The one peer that can bring an operation forward, if that is known.
    #[inline]
    pub(crate) fn peer_of(&self, id: OpId) -> Option<usize> {
        self.ops[id].transfer.peer()
    }

    /// Brings an operation to an end. It may yet succeed. After a timeout the end never waits for
    /// the peer's consent, only for the fence.
    pub(crate) fn give_up(&mut self, id: OpId, why: Patience) {
        if let State::Collective = self.ops[id].state {
            return self.give_up_collective(id, why);
        }
        let error = match why {
            Patience::Cancelled | Patience::Dropped => cancelled(),
            Patience::TimedOut(after) => self.timeout_error(id, after),
        };
        match self.ops[id].state {
            State::Offered { .. } if matches!(why, Patience::Cancelled) => self.withdraw(id, false),
            _ => self.fail(id, error),
        }
    }

    /// Ends an operation with `error` as soon as its buffers are safe, unless it has a result.
    pub(super) fn fail(&mut self, id: OpId, error: Error) {
        match &mut self.ops[id].state {
            State::Queued(_) => self.finish(id, Err(error)),
            // It cannot be taken back.
            &mut State::Departing(status) => self.finish(id, Ok(status)),
            State::Offered { .. } => self.take_back(id, error),
            State::Posted(handle) => {
                self.posted.remove(*handle);
                self.finish(id, Err(error));
            }
            &mut State::Filling(source) => {
                self.divert_filling(source);
                self.finish(id, Err(error));
            }
            &mut State::Matched(message) => {
                self.unmatch(message, Some(error));
                self.arrive(message);
            }
            State::Fencing(result) => drop(result.get_or_insert(Err(error))),
            State::Collective => self.fail_group(self.ops[id].transfer.group, error),
            State::Done(_) | State::Failed(_) => {}
        }
    }

    fn timeout_error(&self, id: OpId, after: Duration) -> Error {
        let op = &self.ops[id];
        let peer = match op.state {
            State::Matched(message) => Some(self.messages[message].source()),
            State::Filling(source) => Some(source),
            _ => op.transfer.peer(),
        };
        let (what, why) = match op.state {
            _ if peer.is_some_and(|rank| !self.peers[rank].open) => {
                ("the wait for", "it has not connected")
            }
            State::Queued(_) => (
                "the send to",
                "it is not reading, or has too many messages waiting for their receives",
            ),
            State::Offered { movers, .. } if movers == PathSet::default() => (
                "the send to",
                "no receive has taken it, and it is too large, or too many are waiting, for it to be buffered",
            ),
            State::Offered { .. } => ("the send to", "the transfer began and did not finish"),
            State::Matched(_) | State::Filling(_) => {
                ("the receive from", "the transfer began and did not finish")
            }
            _ => ("the receive from", "no matching message came"),
        };
        Error::timeout(
            what,
            Key { source: peer.map(|rank| rank as u32), ..op.transfer.key },
            after,
            why,
        )
    }
}
