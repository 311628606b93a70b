//! Making groups out of groups.

use std::time::Duration;

use super::Group;
use byway_base::clock::Instant;
use byway_base::error::{Error, ErrorKind, RemoteError, Result};
use byway_engine::collective::digest;
use byway_engine::{GroupHandle, GroupId, Space};
use byway_proto::frame::Side;
use byway_transport::proof::{decode, encode};

/// Room for an error, or for the ids of the largest group.
const ANSWER_LEN: usize = 32 << 10;

/// In place of an id: the member has stopped waiting, or was never heard.
const ABSENT: u32 = u32::MAX;

/// Each member's id, and why there is no group if there is none.
type Answer = (Vec<u32>, Option<RemoteError>);

/// Message spaces for a group that may come to nothing.
pub struct Reservation {
    /// `None` once the group is open.
    parent: Option<GroupHandle>,
    id: GroupId,
}

impl Reservation {
    /// For a group of some of `parent`'s members.
    pub fn new(parent: &Group) -> Result<Self> {
        parent.check_rank(0)?;
        let id = parent.shared().peek().reserve_group()?;
        Ok(Self { parent: Some(parent.handle.clone()), id })
    }

    /// This rank's id for the new group, which the other members need.
    pub fn id(&self) -> u32 {
        self.id.0
    }

    /// `members` are places in the parent, each with that rank's id.
    pub fn open(mut self, members: impl Iterator<Item = (usize, u32)>) -> Group {
        let parent = self.parent.take().expect("it is opened once");
        let rank_map = parent.rank_map().subset(members.map(|(place, id)| (place, GroupId(id))));
        Group::new(GroupHandle::open(parent.engine().clone(), self.id, rank_map, parent.timeout()))
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        if let Some(parent) = self.parent.as_ref().filter(|it| it.engine().is_own()) {
            parent.engine().lock().destroy_group(self.id);
        }
    }
}

impl Group {
    /// Makes a group of the ranks that give the same `color`, ordered by `key` and then as they are
    /// here. It is a collective. A rank without a color joins none.
    pub fn split(&self, color: impl Into<Option<u64>>, key: i64) -> Result<Option<Group>> {
        let (reservation, color) = (Reservation::new(self)?, color.into());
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
        let members = members.into_iter().map(|(place, it)| (place, it[3] as u32));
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
        self.subgroup_within(ranks, self.timeout())
    }

    /// A [`subgroup`](Self::subgroup) with a timeout of its own, which its forming has too.
    #[doc(hidden)]
    pub fn subgroup_within(&self, ranks: &[usize], timeout: Duration) -> Result<Group> {
        self.form(ranks, 0, timeout)
    }

    /// A [`subgroup`](Self::subgroup) that another thread's, of the same ranks, is told from by `tag`.
    #[doc(hidden)]
    pub fn subgroup_tagged(&self, ranks: &[usize], tag: u64) -> Result<Group> {
        self.form(ranks, tag, self.timeout())
    }

    fn form(&self, ranks: &[usize], tag: u64, timeout: Duration) -> Result<Group> {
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
        let (reservation, tag) =
            (Reservation::new(self)?, digest(ranks.iter().map(|&rank| rank as u64).chain([tag])));
        let ids = match ranks[0] == self.rank() {
            true => self.lead(ranks, tag, reservation.id, timeout),
            false => self.follow(ranks, tag, reservation.id, timeout),
        };
        let mut group = reservation.open(ranks.iter().copied().zip(ids?));
        group.set_timeout(timeout);
        Ok(group)
    }

    /// The first rank hears every member's id, and tells each all of them or why it cannot. Failed
    /// attempts may have left messages behind, so a member's latest counts, and the answer repeats it.
    fn lead(&self, ranks: &[usize], tag: u64, own: GroupId, timeout: Duration) -> Result<Vec<u32>> {
        let (began, mut failure) = (Instant::now(), None);
        let mut hear = |&rank: &usize| {
            let mut id = ABSENT.to_le_bytes();
            while id == ABSENT.to_le_bytes() || self.has_more(rank, tag) {
                let left = timeout.saturating_sub(began.elapsed());
                if let Err(error) =
                    self.transfer_for_forming(rank, tag, &mut id, Side::Receiver, left)
                {
                    failure.get_or_insert(error);
                    return ABSENT;
                }
            }
            u32::from_le_bytes(id)
        };
        let ids: Vec<_> = [own.0].into_iter().chain(ranks[1..].iter().map(&mut hear)).collect();
        let mut answer = encode(&(&ids, failure.as_ref().map(RemoteError::from)));
        for (&rank, _) in ranks.iter().zip(&ids).skip(1).filter(|(_, id)| **id != ABSENT) {
            // A member that cannot be told is found missing by the group's first call.
            let _ = self.transfer_for_forming(rank, tag, &mut answer, Side::Sender, timeout);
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
        self.transfer_for_forming(leader, tag, &mut own.0.to_le_bytes(), Side::Sender, timeout)?;
        loop {
            // A little longer than the leader waits, since it knows who is missing.
            let longer = timeout.saturating_add(Duration::from_secs(1));
            let len = self
                .transfer_for_forming(leader, tag, &mut answer, Side::Receiver, longer)
                .inspect_err(|_| {
                let _ = self.transfer_for_forming(
                    leader,
                    tag,
                    &mut ABSENT.to_le_bytes(),
                    Side::Sender,
                    Duration::ZERO,
                );
            })?;
            let malformed = |what| Error::malformed(self.handle.rank_of(leader), what);
            let (ids, failure): Answer = decode(&answer[..len]).map_err(malformed)?;
            if ids.len() == ranks.len() && ids[place] == own.0 {
                return failure.map_or(Ok(ids), |error| Err(error.into()));
            }
        }
    }

    fn has_more(&self, rank: usize, tag: u64) -> bool {
        let (mut engine, key) =
            (self.shared().lock(), self.handle.key(Space::Forming, Side::Receiver, rank, tag));
        self.shared().step(&mut engine);
        matches!(engine.probe(self.id(), &key, false), Ok(Some(_)))
    }

    /// Returns the message's length.
    fn transfer_for_forming(
        &self,
        rank: usize,
        tag: u64,
        bytes: &mut [u8],
        side: Side,
        timeout: Duration,
    ) -> Result<usize> {
        let late = || {
            format!(
                "rank {} did not ask for the same subgroup within {:?}",
                self.handle.rank_of(rank),
                self.timeout()
            )
        };
        let ended = self.handle.transfer((Space::Forming, tag), side, rank, bytes, timeout);
        ended.map_err(|error| {
            if error.kind() == ErrorKind::Timeout { error.reworded(late()) } else { error }
        })
    }
}
