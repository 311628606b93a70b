//! What a rank says of itself. Ranks are numbered as in the job's world.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::history::Second;
use crate::ranks::Ranks;

/// The same on every member of a group, and for no other group of the job.
pub type GroupKey = u64;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Report {
    pub host: String,
    pub pid: u32,
    /// The time since it last began or ended a call.
    pub quiet: Duration,
    pub last_call: Option<LastCall>,
    pub partners: Partners,
    pub waits: Vec<Wait>,
    /// At least three of its waits that have ended were this long.
    pub usual_wait: Duration,
    /// The program's only thread that can go on unless another wakes it, if a thread is blocked in a call.
    pub sole_thread: Option<i32>,
    pub groups: Vec<GroupState>,
    /// Its waits for sends and receives.
    pub message_history: Vec<Second>,
    pub pairs: Vec<PairState>,
    /// The peers of those pairs whose hosts lack some of what was sent to them.
    pub in_transit: Ranks,
    /// Their degraded routes: the peer, and what is used in place of what, and why.
    pub detours: Vec<(usize, String)>,
    /// The ranks that it knows to have closed in good order.
    pub closed: Ranks,
    /// Those that it has lost otherwise, each with its error.
    pub lost: Vec<(usize, String)>,
    pub plugin: Option<Plugin>,
}

/// What NCCL's plugin reports in place of the rest. It is a job of one rank, whose peers belong to no job.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Plugin {
    /// The number by which its peers know it.
    pub rank: usize,
    /// Each with the number of connections that it carries.
    pub pairs: Vec<(PairState, usize)>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum LastCall {
    /// The group's state says which.
    Collective(GroupKey),
    Message {
        peer: usize,
        sends: bool,
    },
}

/// With whom a rank has exchanged the program's messages.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Partners {
    #[default]
    None,
    Only(usize),
    Several,
}

impl Partners {
    #[inline(always)]
    pub fn and(self, peer: usize) -> Self {
        if self == Self::None || self == Self::Only(peer) {
            Self::Only(peer)
        } else {
            Self::Several
        }
    }
}

/// A call that has not ended.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Wait {
    /// A probe names none.
    pub group: Option<GroupKey>,
    pub awaited: Awaited,
    pub waited: Duration,
    pub hold: Hold,
    /// The thread that waits for it.
    pub thread: Option<i32>,
    /// Whether that is not the main thread.
    pub is_on_other_thread: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Awaited {
    /// A collective on the host: its number in the group, from 1, and what it is.
    Collective { number: u64, call: String },
    /// A collective on a stream, which waits for the streams of these ranks. The host knows which it is
    /// only if no other is enqueued.
    Stream { ranks: Ranks, call: Option<String> },
    Message {
        /// `None` for any source.
        peer: Option<usize>,
        sends: bool,
        tag: Option<u64>,
        is_on_stream: bool,
    },
    /// This rank's part in making a group, or in setting up its streams.
    SetUp(usize),
}

impl Awaited {
    pub fn is_collective(&self) -> bool {
        !matches!(self, Self::Message { .. })
    }
}

/// How surely a call holds its rank up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Hold {
    /// It was begun, and the program has gone on.
    Posted,
    /// A stream waits for it, or a thread that waits for other things too.
    Watched,
    /// A thread waits for it alone.
    Blocked,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct GroupState {
    pub key: GroupKey,
    /// Empty unless the program has given one.
    pub name: String,
    pub members: Ranks,
    /// How many collectives it has called on the host, and on streams outside graphs.
    pub calls: u64,
    pub stream_calls: u64,
    /// What the last collective was.
    pub last_call: Option<String>,
    /// A stream has work of the group's to do, and does not wait for another rank.
    pub is_behind_gpu: bool,
    pub failure: Option<String>,
    /// Its waits in collectives on the host, and on streams, where they are sampled.
    pub history: Vec<Second>,
    pub stream_history: Vec<Second>,
}

/// `byway status --json` prints these fields as they are.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct PairState {
    pub peer: usize,
    /// The one that has carried most.
    pub path: String,
    pub bytes_sent: u64,
    pub bytes_received: u64,
    /// Both ways, in the last five to ten seconds.
    pub bytes_per_second: u64,
    pub failovers: u64,
    pub checksum_errors: u64,
    /// It is wanted, and has no link or has yet to be connected.
    pub is_down: bool,
}

impl Report {
    pub fn group(&self, key: GroupKey) -> Option<&GroupState> {
        self.groups.iter().find(|group| group.key == key)
    }

    /// The peers to or from which bytes may be held up on the way.
    pub fn cuts(&self) -> impl Iterator<Item = usize> {
        self.pairs.iter().filter(|it| it.is_down).map(|it| it.peer).chain(self.in_transit.iter())
    }

    /// The wait that says most of where the rank stands.
    pub fn chief_wait(&self) -> Option<&Wait> {
        self.waits.iter().filter(|it| it.hold > Hold::Posted).max_by_key(|it| (it.hold, it.waited))
    }

    /// Gives each rank the number that `new` has for it. What concerns one that has none is left out.
    pub fn renumber(&mut self, new: impl Fn(usize) -> Option<usize>) {
        let change = |rank: &mut usize| new(*rank).map(|it| *rank = it).is_some();
        let known = |them: &Ranks| -> Ranks { them.iter().filter_map(&new).collect() };
        self.last_call.take_if(|call| match call {
            LastCall::Message { peer, .. } => !change(peer),
            LastCall::Collective(_) => false,
        });
        if let Partners::Only(peer) = self.partners {
            self.partners = new(peer).map_or(Partners::None, Partners::Only);
        }
        self.groups.retain_mut(|group| {
            let is_whole = group.members.iter().all(|it| new(it).is_some());
            group.members = known(&group.members);
            is_whole
        });
        self.waits.retain_mut(|wait| match &mut wait.awaited {
            Awaited::Stream { ranks, .. } => {
                *ranks = known(ranks);
                true
            }
            Awaited::Message { peer: Some(peer), .. } | Awaited::SetUp(peer) => change(peer),
            Awaited::Message { peer: None, .. } | Awaited::Collective { .. } => true,
        });
        (self.in_transit, self.closed) = (known(&self.in_transit), known(&self.closed));
        self.pairs.retain_mut(|pair| change(&mut pair.peer));
        self.detours.retain_mut(|(peer, _)| change(peer));
        self.lost.retain_mut(|(peer, _)| change(peer));
    }

    /// Adds what the same process reports as a rank of a smaller world, whose ranks are `ranks` here.
    pub fn absorb(&mut self, mut other: Self, ranks: &[usize]) {
        other.renumber(|rank| ranks.get(rank).copied());
        if other.last_call.is_some() && (other.quiet < self.quiet || self.last_call.is_none()) {
            (self.quiet, self.last_call) = (other.quiet, other.last_call);
        }
        self.partners = match other.partners {
            Partners::None => self.partners,
            Partners::Only(peer) => self.partners.and(peer),
            Partners::Several => Partners::Several,
        };
        self.usual_wait = self.usual_wait.max(other.usual_wait);
        self.waits.extend(other.waits);
        self.groups.extend(other.groups);
        Second::add_up(&mut self.message_history, other.message_history);
        self.in_transit = self.in_transit.iter().chain(other.in_transit.iter()).collect();
        self.detours.extend(other.detours);
        for pair in other.pairs {
            match self.pairs.iter_mut().find(|it| it.peer == pair.peer) {
                Some(known) => known.absorb(pair),
                None => self.pairs.push(pair),
            }
        }
    }
}

impl PairState {
    fn absorb(&mut self, other: Self) {
        if other.bytes_sent + other.bytes_received > self.bytes_sent + self.bytes_received {
            self.path = other.path;
        }
        self.bytes_sent += other.bytes_sent;
        self.bytes_received += other.bytes_received;
        self.bytes_per_second += other.bytes_per_second;
        self.failovers += other.failovers;
        self.checksum_errors += other.checksum_errors;
        self.is_down |= other.is_down;
    }
}
