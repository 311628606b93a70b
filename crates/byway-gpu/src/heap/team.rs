//! What device code and streams know of teams.

use std::sync::atomic::Ordering::SeqCst;

use byway_base::error::Result;
use byway_base::thread::Locked;
use byway_sys::cuda::MemoryOp;
use zerocopy::IntoBytes;

use super::memory::{Memory, driver_error};
use super::stream::OnStream;
use crate::kernels::heap_layout::SLOT_LEN;

impl Memory {
    /// Readies a team's place in the heap, where another may have been. `highest` gives the highest of the
    /// members' numbers, and a barrier must follow.
    pub fn open_team(
        &self,
        team: usize,
        members: &[usize],
        highest: impl FnOnce(u64) -> Result<u64>,
    ) -> Result<()> {
        self.zero(team * SLOT_LEN, SLOT_LEN)?;
        self.list_team(team, members)?;
        // These only ever grow, since a stream of the last team may have yet to see them.
        let arrivals = self.shared_page().map(|it| it.word(self.arrivals_of(team, self.rank())));
        let count = highest(arrivals.map_or(0, |it| it.load(SeqCst)))?;
        arrivals.into_iter().for_each(|it| it.store(count, SeqCst));
        *self.teams[team].1.locked() = count;
        self.teams[team].0.locked().extend(members);
        Ok(())
    }

    pub fn close_team(&self, team: usize) -> Result<()> {
        // Any kernel or stream may have yet to use it.
        self.context.synchronize().map_err(driver_error)?;
        self.teams[team].0.locked().clear();
        self.list_team(team, &[])
    }

    /// Tells device code of a team, or with no members that it is gone.
    fn list_team(&self, team: usize, members: &[usize]) -> Result<()> {
        let place = members.iter().position(|&it| it == self.rank()).unwrap_or_default();
        let row: Vec<_> =
            [members.len(), place].iter().chain(members).map(|&it| it as u32).collect();
        let start = (self.state.teams - self.tables.address()) as usize;
        let offset = start + 4 * team * (self.peers.len() + 2);
        self.tables.write(offset, row.as_bytes()).map_err(driver_error)
    }

    /// For each team at whose barrier a stream waits: its number, that of the barrier, and a member that
    /// has not come to it.
    pub(super) fn stalled_barriers(&self) -> Vec<(usize, u64, usize)> {
        let Some(page) = self.shared_page() else { return Vec::new() };
        let of = |team: usize| {
            let (members, arrivals) =
                (self.teams[team].0.locked(), |rank| page.get(self.arrivals_of(team, rank)));
            let own = members.first().map(|_| arrivals(self.rank()))?;
            Some((team, own, members.iter().copied().find(|&rank| arrivals(rank) < own)?))
        };
        (0..self.teams.len()).filter_map(of).collect()
    }
}

impl OnStream<'_> {
    /// Enqueues a team's barrier as counts in the shared page, and returns whether it could. That needs no
    /// kernel, and so no change of process on a shared GPU, but cannot be replayed.
    pub fn count_barrier(&self, team: usize) -> Result<bool> {
        let (memory, is_captured) =
            (self.memory(), self.stream().capture().map_err(driver_error)?.is_some());
        let Some(page) = memory.shared_page().filter(|_| !is_captured) else { return Ok(false) };
        let (members, mut count) =
            (memory.teams[team].0.locked().clone(), memory.teams[team].1.locked());
        *count += 1;
        let arrivals = |rank| page.address(memory.arrivals_of(team, rank));
        // The last one may be on another stream.
        let own = arrivals(memory.rank());
        let mut operations =
            vec![MemoryOp::wait_for(own, *count - 1), MemoryOp::write(own, *count)];
        let others = members.into_iter().filter(|&rank| rank != memory.rank());
        operations.extend(others.map(|rank| MemoryOp::wait_for(arrivals(rank), *count)));
        // SAFETY: the words are the heap's, which is freed only after every stream has finished.
        unsafe { self.stream().operate(&mut operations) }.map(|()| true).map_err(driver_error)
    }
}
