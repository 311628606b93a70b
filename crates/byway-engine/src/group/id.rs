//! A group's number on one rank, and the message spaces that go with it.

/// The context of the world's own sends and receives.
pub const USER: u32 = 0;
/// The context in which two ranks prove a route. It flows before the route is known, and its few short
/// messages take no credit.
pub const CONTROL: u32 = u32::MAX;

/// A rank's own number for a group. Each member has its own, so no two groups can get the same.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct GroupId(pub u32);

/// The message spaces of a group.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Space {
    Messages,
    Collectives,
    /// For making subgroups, which must work when collectives no longer do.
    Forming,
    Notices,
}

impl GroupId {
    pub const WORLD: Self = Self(0);
    /// The contexts from here on are not a group's.
    pub const END: u32 = u32::MAX / 4;

    #[inline]
    pub fn context(self, space: Space) -> u32 {
        self.0 * 4 + space as u32
    }

    pub(crate) fn of(context: u32) -> Option<(Self, Space)> {
        let spaces = [Space::Messages, Space::Collectives, Space::Forming, Space::Notices];
        (context / 4 < Self::END).then(|| (Self(context / 4), spaces[context as usize % 4]))
    }
}

impl Space {
    #[inline]
    pub(crate) fn of(context: u32) -> Option<Self> {
        GroupId::of(context).map(|(_, space)| space)
    }
}
