//! Making groups out of groups.

use byway_proto::matching::Key;

use super::Group;
use crate::buffer::sealed::{Readable, Writable};
use crate::collectives::{Collective, digest};
use crate::engine::{GroupId, Member, Parts, Roll, Space, Transfer, Verdict};
use crate::error::{Error, ErrorKind, Result};
use crate::paths::{Hangup, decode};

/// Room for an error, or for the ids of the largest group.
const ANSWER_LEN: usize = 32 << 10;

/// Message spaces for a group that may come to nothing.
struct Reservation<'a> {
    parent: &'a Group,
    id: GroupId,
}

impl Reservation<'_> {
    /// `members` are places in the parent, each with that rank's id for the new group.
    fn open(self, members: impl Iterator<Item = (usize, GroupId)>) -> Group {
        let Self { parent: Group { shared, roll, timeout, .. }, id } = self;
        std::mem::forget(self);
        let members = members.map(|(place, id)| Member { id, ..roll.members[place] }).collect();
        let roll = Roll::new(members, roll.members[roll.own].rank, roll.shares_memory);
        Group::open(shared.clone(), id, roll, *timeout)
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
        self.run(Collective::AllGather { counts: None }, &own, &mut all)?;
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
            true => self.lead(ranks, tag, reservation.id),
            false => self.follow(ranks, tag, reservation.id),
        };
        Ok(reservation.open(ranks.iter().copied().zip(ids?.into_iter().map(GroupId))))
    }

    fn reserve(&self) -> Result<Reservation<'_>> {
        self.check_rank(0)?;
        self.shared.peek().reserve_group().map(|id| Reservation { parent: self, id })
    }

    /// The first rank hears every member's id, and tells each all of them or why it cannot.
    fn lead(&self, ranks: &[usize], tag: u64, own: GroupId) -> Result<Vec<u32>> {
        let hear = |&rank: &usize| {
            let mut id = own.0.to_le_bytes();
            if rank != self.rank() {
                self.pass(rank, tag, &mut id, false)?;
            }
            Ok(u32::from_le_bytes(id))
        };
        let ids: Result<Vec<_>> = ranks.iter().map(hear).collect();
        let mut answer = postcard::to_stdvec(&ids.as_ref().map_err(Verdict::from))
            .expect("plain data always serialises");
        // A member that cannot be told is found missing by the group's first call.
        ranks[1..].iter().for_each(|&rank| _ = self.pass(rank, tag, &mut answer, true));
        ids
    }

    fn follow(&self, ranks: &[usize], tag: u64, own: GroupId) -> Result<Vec<u32>> {
        let (leader, mut answer) = (self.roll.members[ranks[0]].rank, vec![0; ANSWER_LEN]);
        self.pass(ranks[0], tag, &mut own.0.to_le_bytes(), true)?;
        let len = self.pass(ranks[0], tag, &mut answer, false)?;
        match decode::<Result<Vec<u32>, Verdict>>(&answer[..len]) {
            Ok(Ok(ids)) if ids.len() == ranks.len() => Ok(ids),
            Ok(Err(verdict)) => Err(verdict.into()),
            _ => Err(Error::peer_gone(
                leader,
                Hangup::from(byway_proto::Malformed("its subgroup is another")),
            )),
        }
    }

    /// Sends or receives in the space for forming. Returns the message's length.
    fn pass(&self, rank: usize, tag: u64, bytes: &mut [u8], sends: bool) -> Result<usize> {
        let member = self.roll.members[rank];
        let context = if sends { member.id } else { self.id }.context(Space::Forming);
        // SAFETY: `bytes` stays borrowed until the operation has ended, below.
        let region = unsafe { if sends { bytes.lend() } else { bytes.lend_mut() }.region() }?;
        let key = Key { context, source: Some(member.rank as u32), tag: Some(tag) };
        let transfer =
            Transfer { group: self.id, key, parts: Parts::from_buf([region]), proving: None };
        let mut engine = self.shared.lock();
        let op =
            if sends { engine.post_send(transfer, &[]) } else { engine.post_receive(transfer) };
        self.shared.finish(engine, op, self.timeout).map(|status| status.len).map_err(|error| {
            match error.kind() {
                ErrorKind::Timeout => error.reworded(format!(
                    "rank {} did not ask for the same subgroup within {:?}",
                    member.rank, self.timeout
                )),
                _ => error,
            }
        })
    }
}
