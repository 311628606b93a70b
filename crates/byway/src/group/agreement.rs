//! How some ranks tell each other their ids for a new group, without a collective.

use std::time::Duration;

use byway_base::clock::Instant;
use byway_base::error::{Error, ErrorKind, RemoteError, Result};
use byway_engine::{GroupHandle, GroupId, Space};
use byway_proto::frame::Side;
use byway_transport::proof::{decode, encode};

/// Room for an error, or for the ids of the largest group.
const ANSWER_LEN: usize = 32 << 10;

/// In place of an id: the member has stopped waiting, or was never heard.
const ABSENT: u32 = u32::MAX;

/// Each member's id, and why there is no group if there is none.
type Answer = (Vec<u32>, Option<RemoteError>);

pub(super) struct Agreement<'a> {
    pub parent: &'a GroupHandle,
    /// Their places in the parent.
    pub ranks: &'a [usize],
    /// What they must all ask for.
    pub noun: &'static str,
    pub tag: u64,
}

impl Agreement<'_> {
    /// Gives every rank's id.
    pub(super) fn reach(&self, own: GroupId) -> Result<Vec<u32>> {
        if self.ranks[0] == self.parent.own() { self.lead(own) } else { self.follow(own) }
    }

    /// The first rank hears every member's id, and tells each all of them or why it cannot. Failed
    /// attempts may have left messages behind, so a member's latest counts, and the answer repeats it.
    fn lead(&self, own: GroupId) -> Result<Vec<u32>> {
        let (began, mut failure) = (Instant::now(), None);
        let mut hear = |&rank: &usize| {
            let mut id = ABSENT.to_le_bytes();
            while id == ABSENT.to_le_bytes() || self.has_more(rank) {
                let left = self.parent.timeout().saturating_sub(began.elapsed());
                if let Err(error) = self.transfer(rank, &mut id, Side::Receiver, left) {
                    failure.get_or_insert(error);
                    return ABSENT;
                }
            }
            u32::from_le_bytes(id)
        };
        let ids: Vec<_> =
            [own.0].into_iter().chain(self.ranks[1..].iter().map(&mut hear)).collect();
        let mut answer = encode(&(&ids, failure.as_ref().map(RemoteError::from)));
        for (&rank, _) in self.ranks.iter().zip(&ids).skip(1).filter(|(_, id)| **id != ABSENT) {
            // A member that cannot be told is found missing by the group's first call.
            let _ = self.transfer(rank, &mut answer, Side::Sender, self.parent.timeout());
        }
        failure.map_or(Ok(ids), Err)
    }

    fn follow(&self, own: GroupId) -> Result<Vec<u32>> {
        let (leader, mut answer) = (self.ranks[0], vec![0; ANSWER_LEN]);
        let place = self.ranks.iter().take_while(|&&rank| rank != self.parent.own()).count();
        let say =
            |id: u32, timeout| self.transfer(leader, &mut id.to_le_bytes(), Side::Sender, timeout);
        say(own.0, self.parent.timeout())?;
        loop {
            // A little longer than the leader waits, since it knows who is missing.
            let longer = self.parent.timeout().saturating_add(Duration::from_secs(1));
            let len = (self.transfer(leader, &mut answer, Side::Receiver, longer))
                .inspect_err(|_| _ = say(ABSENT, Duration::ZERO))?;
            let malformed = |what| Error::malformed(self.parent.rank_of(leader), what);
            let (ids, failure): Answer = decode(&answer[..len]).map_err(malformed)?;
            if ids.len() == self.ranks.len() && ids[place] == own.0 {
                return failure.map_or(Ok(ids), |error| Err(error.into()));
            }
        }
    }

    fn has_more(&self, rank: usize) -> bool {
        let (shared, key) =
            (self.parent.engine(), self.parent.key(Space::Forming, Side::Receiver, rank, self.tag));
        let mut engine = shared.lock();
        shared.step(&mut engine);
        matches!(engine.probe(self.parent.id(), &key, false), Ok(Some(_)))
    }

    /// Returns the message's length.
    fn transfer(
        &self,
        rank: usize,
        bytes: &mut [u8],
        side: Side,
        timeout: Duration,
    ) -> Result<usize> {
        let late = || {
            let (rank, noun, timeout) =
                (self.parent.rank_of(rank), self.noun, self.parent.timeout());
            format!("rank {rank} did not ask for the same {noun} within {timeout:?}")
        };
        let ended = self.parent.transfer((Space::Forming, self.tag), side, rank, bytes, timeout);
        ended.map_err(|error| {
            if error.kind() == ErrorKind::Timeout { error.reworded(late()) } else { error }
        })
    }
}
