//! The sends, receives and collectives that are under way, or whose results have not been taken.

use std::ops::{Index, IndexMut};
use std::time::Duration;

use byway_base::error::{Error, ErrorKind, Result};
use byway_proto::frame::Side;
use byway_proto::matching::{Handle, Key};
use byway_transport::memory::{Region, mirror_of};
use byway_transport::paths::{Path, PathSet};
use slotmap::SlotMap;
use smallvec::SmallVec;

use crate::group::{GroupId, Space};
use crate::message::Status;

slotmap::new_key_type! {
    /// A send, a receive or a collective.
    pub struct OpId;
    /// A message that has arrived, or been offered, and not yet been received.
    pub struct MessageId;
}

/// The buffers of one message.
pub type Parts = SmallVec<[Region; 1]>;

/// What a send or a receive is to do.
pub struct Transfer {
    pub group: GroupId,
    /// For a send, `source` is the destination.
    pub key: Key,
    pub parts: Parts,
    /// For a proof: the path to take, whatever the size and with no fallback.
    pub proving: Option<Path>,
    /// For a send: it ends only once a receive has taken it, however small it is.
    pub is_synchronous: bool,
}

impl Transfer {
    #[inline(always)]
    pub fn new(group: GroupId, key: Key, parts: Parts) -> Self {
        Self { group, key, parts, proving: None, is_synchronous: false }
    }

    #[inline]
    pub(crate) fn peer(&self) -> Option<usize> {
        self.key.source.map(|rank| rank as usize)
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.parts.iter().map(Region::len).sum()
    }

    pub(crate) fn space(&self) -> Option<Space> {
        Space::of(self.key.context)
    }

    /// Has a part land in its [mirror](mirror_of), if it has one. Returns whether it had.
    #[inline]
    pub(crate) fn turn_to_mirror(&mut self, part: usize) -> bool {
        mirror_of(self.parts[part]).map(|mirror| self.parts[part] = mirror).is_some()
    }

    pub(crate) fn has_gpu_parts(&self) -> bool {
        self.parts.iter().any(|part| part.gpu().is_some())
    }
}

/// Who takes an operation's result.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Owner {
    Caller,
    /// This lane of its group's running collective.
    Lane(u8),
    /// The proxy of its group's streams, which polls for it.
    Proxy,
    Nobody,
}

pub(crate) struct Op {
    pub transfer: Transfer,
    pub side: Side,
    pub owner: Owner,
    /// A receive's place in the order of matching. `None` for a send, and for the receive of a
    /// claimed message, which may match no other.
    pub age: Option<u64>,
    pub state: State,
    /// For a receive that only reserves its message: that message, once it has one.
    pub claim: Option<MessageId>,
}

impl Op {
    #[inline(always)]
    pub(crate) fn has_ended(&self) -> bool {
        matches!(self.state, State::Done(_) | State::Failed(_))
    }

    /// Whether it is a send of a program's message that has not ended.
    pub(crate) fn is_unfinished_send(&self) -> bool {
        self.transfer.space() == Some(Space::Messages)
            && self.side == Side::Sender
            && !self.has_ended()
    }
}

#[repr(u64)]
pub(crate) enum State {
    /// A send that waits for its route or for room on the wire, with its header.
    Queued(Vec<u8>),
    /// A small send that has been copied to the wire, and will succeed once it has left this host.
    Departing(Status),
    /// A send whose offer is out, with the paths that have worked on it and what it has booked.
    Offered {
        movers: PathSet,
        booked: Option<usize>,
        /// How many parts the receiver has asked for in this round.
        started: usize,
    },
    /// A receive that waits for a message.
    Posted(Handle),
    /// A receive into which an eager message from this rank is being read.
    Filling(usize),
    /// A receive whose offered message is being moved.
    Matched(MessageId),
    /// It ends with this result once nothing can touch its buffers. With no result, it is a receive
    /// that is being delivered to, or that will then look for another message.
    Fencing(Option<Result<Status>>),
    /// A collective, which its group is running or has queued.
    Collective,
    Done(Status),
    Failed(Error),
}

/// Why a caller stops waiting for an operation.
#[derive(Clone, Copy)]
pub enum GiveUp {
    Cancelled,
    /// Nobody will ask how it ended.
    Dropped,
    TimedOut(Duration),
}

pub(crate) fn cancelled() -> Error {
    Error::new(ErrorKind::Cancelled, "the operation was cancelled")
}

#[derive(Default)]
pub(crate) struct Ops {
    table: SlotMap<OpId, Op>,
    /// The ended operations whose owner is a lane or nobody. The next poll takes their results.
    ended: Vec<OpId>,
}

impl Ops {
    #[inline(always)]
    pub(crate) fn insert(&mut self, transfer: Transfer, age: Option<u64>, state: State) -> OpId {
        let side = if matches!(state, State::Queued(_)) { Side::Sender } else { Side::Receiver };
        self.table.insert(Op { transfer, side, owner: Owner::Caller, age, state, claim: None })
    }

    #[inline]
    pub(crate) fn get(&self, id: OpId) -> Option<&Op> {
        self.table.get(id)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (OpId, &Op)> {
        self.table.iter()
    }

    pub(crate) fn values(&self) -> impl Iterator<Item = &Op> {
        self.table.values()
    }

    pub(crate) fn ids_where(&self, is_wanted: impl Fn(&Op) -> bool) -> Vec<OpId> {
        self.iter().filter(|(_, op)| is_wanted(op)).map(|(id, _)| id).collect()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.table.is_empty()
    }

    #[inline(always)]
    pub(crate) fn end(&mut self, id: OpId, result: Result<Status>) {
        let op = &mut self.table[id];
        op.state = result.map_or_else(State::Failed, State::Done);
        if let Owner::Lane(_) | Owner::Nobody = op.owner {
            self.ended.push(id);
        }
    }

    /// Has another than the caller take the result.
    pub(crate) fn hand_to(&mut self, id: OpId, owner: Owner) {
        self.table[id].owner = owner;
        if self.table[id].has_ended() && matches!(owner, Owner::Lane(_) | Owner::Nobody) {
            self.ended.push(id);
        }
    }

    #[inline]
    pub(crate) fn has_unclaimed_results(&self) -> bool {
        !self.ended.is_empty()
    }

    pub(crate) fn next_ended(&mut self) -> Option<OpId> {
        self.ended.pop()
    }

    /// The result of an operation that has ended, which is then forgotten.
    #[inline(always)]
    pub(crate) fn take_result(&mut self, id: OpId) -> Result<Status> {
        let result = match self.table[id].state {
            State::Done(Status { peer, tag, len, path }) => Ok(Status { peer, tag, len, path }),
            State::Failed(ref error) => Err(error.clone()),
            _ => unreachable!("the operation has ended"),
        };
        self.table.remove(id);
        result
    }
}

impl Index<OpId> for Ops {
    type Output = Op;

    #[inline(always)]
    fn index(&self, id: OpId) -> &Op {
        &self.table[id]
    }
}

impl IndexMut<OpId> for Ops {
    #[inline(always)]
    fn index_mut(&mut self, id: OpId) -> &mut Op {
        &mut self.table[id]
    }
}
