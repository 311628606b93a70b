//! Who is in a group.

use byway_proto::collective::Placement;
use rustc_hash::FxHashMap;

use super::id::GroupId;

#[derive(Clone, Copy)]
pub struct Member {
    /// Its index in this rank's engine.
    pub rank: usize,
    /// Its number for the group.
    pub id: GroupId,
    /// The same for the ranks of one host.
    pub host: usize,
}

pub struct RankMap {
    members: Vec<Member>,
    own: usize,
    /// Every rank of the world may share memory with those of its host.
    shares_memory: bool,
    placement: Placement,
    places: FxHashMap<usize, usize>,
}

impl RankMap {
    /// `rank` is this rank in the world, and must be a member.
    pub fn new(members: Vec<Member>, rank: usize, shares_memory: bool) -> Self {
        let places: FxHashMap<_, _> =
            members.iter().enumerate().map(|(at, it)| (it.rank, at)).collect();
        let hosts: Vec<_> = members.iter().map(|member| member.host).collect();
        let placement = Placement::new(&hosts, shares_memory);
        Self { own: places[&rank], placement, members, shares_memory, places }
    }

    /// The map of a new group, given each member's place here and its number for that group.
    pub fn subset(&self, members: impl Iterator<Item = (usize, GroupId)>) -> Self {
        let members = members.map(|(place, id)| Member { id, ..self.members[place] }).collect();
        Self::new(members, self.members[self.own].rank, self.shares_memory)
    }

    #[inline(always)]
    pub fn members(&self) -> &[Member] {
        &self.members
    }

    /// This rank's place among them.
    #[inline(always)]
    pub fn own(&self) -> usize {
        self.own
    }

    #[inline(always)]
    pub fn placement(&self) -> &Placement {
        &self.placement
    }

    /// The place in the group of a rank of the world.
    pub fn place_of(&self, rank: usize) -> Option<usize> {
        self.places.get(&rank).copied()
    }

    /// The other members, from the next on.
    pub fn others(&self) -> impl Iterator<Item = Member> + Clone {
        self.members[self.own + 1..].iter().chain(&self.members[..self.own]).copied()
    }
}
