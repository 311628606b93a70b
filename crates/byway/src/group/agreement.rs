//! Carries the messages of an [agreement](byway_proto::agreement) on a new group's ids.

use std::time::Duration;

use byway_base::clock::Instant;
use byway_base::error::{Error, ErrorKind, RemoteError, Result};
use byway_engine::{GroupHandle, GroupId, Space};
use byway_proto::agreement::{ABSENT, Answer, Leader};
use byway_proto::frame::Side;
use byway_transport::proof::{decode, encode};

/// Room for an error, or for the ids of the largest group.
const ANSWER_LEN: usize = 32 << 10;

pub(super) struct Agreement<'a> {
    pub parent: &'a GroupHandle,
    /// Their places in the parent.
    pub ranks: &'a [usize],
    /// How a timeout's error names what the ranks must all ask for, such as "subgroup".
    pub noun: &'static str,
    pub tag: u64,
}

impl Agreement<'_> {
    /// Gives every rank's id.
    pub(super) fn reach(&self, own: GroupId) -> Result<Vec<u32>> {
        if self.ranks[0] == self.parent.own() { self.lead(own) } else { self.follow(own) }
    }

    fn lead(&self, own: GroupId) -> Result<Vec<u32>> {
        let (began, mut leader) = (Instant::now(), Leader::new(self.ranks.len(), own.0));
        let mut first_error = None;
        while let Some(rank) = leader.awaited().map(|place| self.ranks[place]) {
            let (mut id, left) = ([0; 4], self.parent.timeout().saturating_sub(began.elapsed()));
            match self.transfer(rank, &mut id, Side::Receiver, left) {
                Ok(_) => leader.on_id(u32::from_le_bytes(id), self.has_more(rank)),
                Err(error) => {
                    leader.on_silence(RemoteError::from(&*first_error.get_or_insert(error)))
                }
            }
        }
        let answer = leader.into_answer();
        let mut bytes = encode(&answer);
        for place in answer.addressees() {
            // A member that cannot be told is found missing by the group's first call.
            let _ =
                self.transfer(self.ranks[place], &mut bytes, Side::Sender, self.parent.timeout());
        }
        answer.into_result().map_err(|error| first_error.unwrap_or_else(|| error.into()))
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
            let answer: Answer<RemoteError> = decode(&answer[..len]).map_err(malformed)?;
            if answer.is_for(place, self.ranks.len(), own.0) {
                return answer.into_result().map_err(Error::from);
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
