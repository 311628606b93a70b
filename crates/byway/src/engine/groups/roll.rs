//! Who is in a group, and the message spaces that each member has set aside for it.

use byway_proto::collective::Placement;
use rustc_hash::FxHashMap;

/// A rank's own number for a group. Each member has its own, so no two groups can get the same.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct GroupId(pub u32);

/// The message spaces of a group.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Space {
    Messages,
    Collectives,
    /// For making subgroups, which must work when collectives no longer do.
    Forming,
    Notices,
}

impl GroupId {
    pub(crate) const WORLD: Self = Self(0);
    /// The contexts from here on are not a group's.
    pub(super) const END: u32 = u32::MAX / 4;

    #[inline]
    pub(crate) fn context(self, space: Space) -> u32 {
        self.0 * 4 + space as u32
    }

    pub(crate) fn of(context: u32) -> Option<(Self, Space)> {
        let spaces = [Space::Messages, Space::Collectives, Space::Forming, Space::Notices];
        (context / 4 < Self::END).then(|| (Self(context / 4), spaces[context as usize % 4]))
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Member {
    /// In the world.
    pub rank: usize,
    /// Its number for the group.
    pub id: GroupId,
    /// The same for the ranks of one host.
    pub host: usize,
}

pub(crate) struct Roll {
    pub members: Vec<Member>,
    /// This rank's place among them.
    pub own: usize,
    /// Every rank of the world may use `shm`.
    pub shares_memory: bool,
    pub placement: Placement,
    places: FxHashMap<usize, usize>,
}

impl Roll {
    /// `rank` is this rank in the world, and must be a member.
    pub(crate) fn new(members: Vec<Member>, rank: usize, shares_memory: bool) -> Self {
        let places: FxHashMap<_, _> =
            members.iter().enumerate().map(|(at, it)| (it.rank, at)).collect();
        let hosts: Vec<_> = members.iter().map(|member| member.host).collect();
        Self {
            own: places[&rank],
            placement: Placement::new(&hosts, shares_memory),
            members,
            shares_memory,
            places,
        }
    }

    /// The place in the group of a rank of the world.
    pub(crate) fn place_of(&self, rank: usize) -> Option<usize> {
        self.places.get(&rank).copied()
    }

    /// The other members, from the next on.
    pub(crate) fn others(&self) -> impl Iterator<Item = Member> + Clone {
        self.members[self.own + 1..].iter().chain(&self.members[..self.own]).copied()
    }
}
