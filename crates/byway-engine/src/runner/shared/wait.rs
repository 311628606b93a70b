//! What a member waits for in a pass.

use super::buffer::Flag;

/// A flag of each of `count` members, from `first` on, counting modulo `among`.
#[derive(Clone, Copy)]
pub(super) struct Wait {
    flag: Flag,
    first: usize,
    count: usize,
    among: usize,
    /// How many steps of a chain came before it.
    step: usize,
}

impl Wait {
    #[inline(always)]
    pub(super) fn for_all(flag: Flag, own: usize, among: usize) -> Self {
        Self { flag, first: if own < among { own } else { 0 }, count: among, among, step: 0 }
    }

    /// For a step of a chain, which may need no flag.
    pub(super) fn for_step(step: usize, flag: Flag, member: Option<usize>) -> Self {
        let first = member.unwrap_or(0);
        Self { flag, first, count: member.iter().len(), among: first + 1, step }
    }

    #[inline(always)]
    pub(super) fn flag(&self) -> Flag {
        self.flag
    }

    pub(super) fn step(&self) -> usize {
        self.step
    }

    /// The member whose flag is next, if any is left.
    #[inline(always)]
    pub(super) fn member(&self) -> Option<usize> {
        (self.count > 0).then_some(self.first)
    }

    /// That flag has been seen.
    #[inline(always)]
    pub(super) fn advance(&mut self) {
        self.first = if self.first + 1 == self.among { 0 } else { self.first + 1 };
        self.count -= 1;
    }

    pub(super) fn members(self) -> impl Iterator<Item = usize> {
        (self.first..self.first + self.count).map(move |it| it % self.among)
    }
}
