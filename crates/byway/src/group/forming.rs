//! Making groups out of groups.

use std::time::Duration;

use super::Group;
use super::agreement::Agreement;
use byway_base::error::{Error, ErrorKind, Result};
use byway_engine::collective::digest;
use byway_engine::{GroupHandle, GroupId};

/// The id and message spaces of a group that is being formed. They are released if it is never opened.
pub struct Reservation {
    /// `None` once the group is open.
    parent: Option<GroupHandle>,
    id: GroupId,
}

impl Reservation {
    /// For a group of some of `parent`'s members.
    pub fn new(parent: &Group) -> Result<Self> {
        parent.check_rank(0)?;
        Self::within(&parent.handle)
    }

    fn within(parent: &GroupHandle) -> Result<Self> {
        let id = parent.engine().peek().reserve_group()?;
        Ok(Self { parent: Some(parent.clone()), id })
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
        self.subgroup_tagged(ranks, 0)
    }

    /// A [`subgroup`](Self::subgroup) with a timeout of its own, which its forming has too. It works even if
    /// some of its ranks have dropped this group.
    #[doc(hidden)]
    pub fn subgroup_within(&self, ranks: &[usize], timeout: Duration) -> Result<Group> {
        self.check_list(ranks)?;
        let rank_map = self.handle.rank_map().subset(ranks.iter().map(|&it| (it, GroupId::WORLD)));
        let candidates =
            GroupHandle::of_candidates(self.handle.engine().clone(), rank_map, timeout);
        let tag = digest(ranks.iter().map(|&it| self.handle.rank_of(it) as u64));
        form_anew(&candidates, "subgroup", tag)
    }

    /// Like [`subgroup`](Self::subgroup). `tag` keeps apart calls that several threads make with the same ranks.
    #[doc(hidden)]
    pub fn subgroup_tagged(&self, ranks: &[usize], tag: u64) -> Result<Group> {
        self.check_list(ranks)?;
        let (reservation, tag) =
            (Reservation::new(self)?, digest(ranks.iter().map(|&rank| rank as u64).chain([tag])));
        let agreement = Agreement { parent: &self.handle, ranks, noun: "subgroup", tag };
        let ids = agreement.reach(reservation.id)?;
        Ok(reservation.open(ranks.iter().copied().zip(ids)))
    }

    fn check_list(&self, ranks: &[usize]) -> Result<()> {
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
        Ok(())
    }
}

/// Makes a group of all of `candidates`. `noun` says what they must all ask for.
pub(crate) fn form_anew(candidates: &GroupHandle, noun: &'static str, tag: u64) -> Result<Group> {
    let (ranks, reservation) =
        (Vec::from_iter(0..candidates.size()), Reservation::within(candidates)?);
    if candidates.own() == 0 {
        // Dialling all first sets the pairs up in parallel. The agreement alone would do one at a time.
        ranks[1..].iter().for_each(|&it| candidates.engine().lock().dial(candidates.index_of(it)));
    }
    let ids = Agreement { parent: candidates, ranks: &ranks, noun, tag }.reach(reservation.id)?;
    Ok(reservation.open(ranks.into_iter().zip(ids)))
}
