//! Making groups out of groups.

use std::time::Duration;

use byway_proto::matching::Key;

use super::Group;
use crate::buffer::sealed::{Readable, Writable};
use crate::clock::Instant;
use crate::collectives::digest;
use crate::engine::{GroupId, Member, Parts, Roll, Space, Transfer, Verdict};
use crate::error::{Error, ErrorKind, Result};
use crate::paths::{Hangup, decode};

/// Room for an error, or for the ids of the largest group.
const ANSWER_LEN: usize = 32 << 10;

/// In place of an id: the member has stopped waiting, or was never heard.
const ABSENT: u32 = u32::MAX;

/// Each member's id, and why there is no group if there is none.
type Answer = (Vec<u32>, Option<Verdict>);

/// Message spaces for a group that may come to nothing.
struct Reservation<'a> {
    parent: &'a Group,
    id: GroupId,
}

impl Reservation<'_> {
    /// `members` are places in the parent, each with that rank's id for the new group.
    fn open(self, members: impl Iterator<Item = (usize, GroupId)>) -> Group {
        let Self { parent: Group { shared, roll, timeout, janitor, .. }, id } = self;
        std::mem::forget(self);
        let members = members.map(|(place, id)| Member { id, ..roll.members[place] }).collect();
        let roll = Roll::new(members, roll.members[roll.own].rank, roll.shares_memory);
        Group::open(shared.clone(), id, roll, *timeout, janitor.clone())
    }
}

impl Drop for Reservation<'_> {
    fn drop(&mut self) {
        self.parent.shared.lock().destroy_group(self.id);
    }
}

impl Group {
    /// Makes a group of the ranks that give the same `color`, ordered by `key` and then as they are
    /// here. It is a collective. A rank without a color joins none.
    pub fn split(&self, color: impl Into<Option<u64>>, key: i64) -> Result<Option<Group>> {
        let (reservation, color) = (self.reserve()?, color.into());
        let own = [
            color.is_some().into(),
            color.unwrap_or_default(),
            key as u64,
            reservation.id.0.into(),
        ];
        let mut all = vec![0; own.len() * self.size()];
        self.gather_for_split(&own, &mut all)?;
        let mut members: Vec<_> =
            all.chunks(own.len()).enumerate().filter(|(_, it)| it[..2] == own[..2]).collect();
        members.sort_by_key(|(_, it)| it[2] as i64);
        let members = members.into_iter().map(|(place, it)| (place, GroupId(it[3] as u32)));
        Ok(color.map(|_| reservation.open(members)))
    }

    /// Makes a group of the same ranks, with a message space of its own. It is a collective.
    pub fn duplicate(&self) -> Result<Group> {
        self.split(0, 0).map(|group| group.expect("it has a color"))
    }

    /// Makes a group of these ranks, in this order. Only they call it, each with the same list. It
    /// works whatever has become of the other ranks or of this group's collectives, so it is how the
    /// survivors of a death go on.
    pub fn subgroup(&self, ranks: &[usize]) -> Result<Group> {
        self.subgroup_within(ranks, self.timeout)
    }

    /// A [`subgroup`](Self::subgroup) with a timeout of its own, which its forming has too.
    #[doc(hidden)]
    pub fn subgroup_within(&self, ranks: &[usize], timeout: Duration) -> Result<Group> {
        let mut listed = vec![false; self.size()];
        for &rank in ranks {
            self.check_rank(rank)?;
            if std::mem::replace(&mut listed[rank], true) {
                return Err(Error::new(
                    ErrorKind::NoSuchRank,
                    format!("the subgroup lists rank {rank} twice"),
                ));
            }
        }
        if !listed[self.rank()] {
            let text = format!("rank {} is not in the subgroup that it asks for", self.rank());
            return Err(Error::new(ErrorKind::NoSuchRank, text));
        }
        let (reservation, tag) = (self.reserve()?, digest(ranks.iter().map(|&rank| rank as u64)));
        let ids = match ranks[0] == self.rank() {
            true => self.lead(ranks, tag, reservation.id, timeout),
            false => self.follow(ranks, tag, reservation.id, timeout),
        };
        let mut group = reservation.open(ranks.iter().copied().zip(ids?.into_iter().map(GroupId)));
        group.timeout = timeout;
        Ok(group)
    }

    fn reserve(&self) -> Result<Reservation<'_>> {
        self.check_rank(0)?;
        self.shared.peek().reserve_group().map(|id| Reservation { parent: self, id })
    }

    /// The first rank hears every member's id, and tells each all of them or why it cannot. Failed
    /// attempts may have left messages behind, so a member's latest counts, and the answer repeats it.
    fn lead(&self, ranks: &[usize], tag: u64, own: GroupId, timeout: Duration) -> Result<Vec<u32>> {
        let (began, mut failure) = (Instant::now(), None);
        let mut hear = |&rank: &usize| {
            let mut id = ABSENT.to_le_bytes();
            while id == ABSENT.to_le_bytes() || self.has_more(rank, tag) {
                let left = timeout.saturating_sub(began.elapsed());
                if let Err(error) = self.pass(rank, tag, &mut id, false, left) {
                    failure.get_or_insert(error);
                    return ABSENT;
                }
            }
            u32::from_le_bytes(id)
        };
        let ids: Vec<_> = [own.0].into_iter().chain(ranks[1..].iter().map(&mut hear)).collect();
        let answer = postcard::to_stdvec(&(&ids, failure.as_ref().map(Verdict::from)));
        let mut answer = answer.expect("plain data always serialises");
        for (&rank, _) in ranks.iter().zip(&ids).skip(1).filter(|(_, id)| **id != ABSENT) {
            // A member that cannot be told is found missing by the group's first call.
            let _ = self.pass(rank, tag, &mut answer, true, timeout);
        }
        failure.map_or(Ok(ids), Err)
    }

    fn follow(
        &self,
        ranks: &[usize],
        tag: u64,
        own: GroupId,
        timeout: Duration,
    ) -> Result<Vec<u32>> {
        let (leader, mut answer) = (ranks[0], vec![0; ANSWER_LEN]);
        let place = ranks.iter().take_while(|&&rank| rank != self.rank()).count();
        self.pass(leader, tag, &mut own.0.to_le_bytes(), true, timeout)?;
        loop {
            // A little longer than the leader waits, since it knows who is missing.
            let patience = timeout.saturating_add(Duration::from_secs(1));
            let len = self.pass(leader, tag, &mut answer, false, patience).inspect_err(|_| {
                let _ = self.pass(leader, tag, &mut ABSENT.to_le_bytes(), true, Duration::ZERO);
            })?;
            let malformed =
                |what| Error::peer_gone(self.roll.members[leader].rank, Hangup::from(what));
            let (ids, failure): Answer = decode(&answer[..len]).map_err(malformed)?;
            if ids.len() == ranks.len() && ids[place] == own.0 {
                return failure.map_or(Ok(ids), |verdict| Err(verdict.into()));
            }
        }
    }

    fn forming_key(&self, rank: usize, tag: u64, id: GroupId) -> Key {
        let source = Some(self.roll.members[rank].rank as u32);
        Key { context: id.context(Space::Forming), source, tag: Some(tag) }
    }

    fn has_more(&self, rank: usize, tag: u64) -> bool {
        let mut engine = self.shared.lock();
        self.shared.step(&mut engine);
        matches!(engine.probe(self.id, &self.forming_key(rank, tag, self.id), false), Ok(Some(_)))
    }

    /// Sends or receives in the space for forming. Returns the message's length.
    fn pass(
        &self,
        rank: usize,
        tag: u64,
        bytes: &mut [u8],
        sends: bool,
        timeout: Duration,
    ) -> Result<usize> {
        let member = self.roll.members[rank];
        let key = self.forming_key(rank, tag, if sends { member.id } else { self.id });
        // SAFETY: `bytes` stays borrowed until the operation has ended, below.
        let region = unsafe { if sends { bytes.lend() } else { bytes.lend_mut() }.region() }?;
        let transfer =
            Transfer { group: self.id, key, parts: Parts::from_buf([region]), proving: None };
        let mut engine = self.shared.lock();
        let op =
            if sends { engine.post_send(transfer, &[]) } else { engine.post_receive(transfer) };
        let late = || {
            format!(
                "rank {} did not ask for the same subgroup within {:?}",
                member.rank, self.timeout
            )
        };
        match self.shared.finish(engine, op, timeout) {
            Err(error) if error.kind() == ErrorKind::Timeout => Err(error.reworded(late())),
            ended => ended.map(|status| status.len),
        }
    }
}
