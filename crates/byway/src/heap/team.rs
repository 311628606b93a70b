//! Teams: groups that device code knows too. All members know one by the same number.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, PoisonError, RwLock, RwLockReadGuard};

use super::layout::{SEAT_LEN, TEAMS};
use super::memory::{Memory, driver_error};
use super::{Heap, misuse};
use crate::collectives::Reduction;
use crate::error::{Error, ErrorKind, Result};
use crate::group::Group;

/// The team of all ranks.
pub const WORLD: usize = 0;
/// That of the ranks whose heaps this one has mapped. It exists once the heap is open.
pub const SHARED: usize = 1;
/// That of the ranks under one kernel that have one host name.
pub const NODE: usize = 2;

pub(super) struct Team {
    pub group: Group,
    pub members: Vec<usize>,
    /// The number of the last barrier that has been put on a stream, outside graphs.
    pub barriers: Mutex<u64>,
}

pub(super) struct Teams(RwLock<Vec<Option<Arc<Team>>>>);

impl Teams {
    pub(super) fn new() -> Self {
        Self(RwLock::new(vec![None; TEAMS]))
    }

    fn read(&self) -> RwLockReadGuard<'_, Vec<Option<Arc<Team>>>> {
        self.0.read().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn get(&self, team: usize) -> Option<Arc<Team>> {
        self.read().get(team)?.clone()
    }

    pub(super) fn replace(&self, number: usize, team: Option<Arc<Team>>) -> Option<Arc<Team>> {
        std::mem::replace(&mut self.0.write().unwrap_or_else(PoisonError::into_inner)[number], team)
    }

    /// For each team at whose barrier a stream waits: its number, that of the barrier, and a member that
    /// has not come to it.
    pub(super) fn stalls(&self, memory: &Memory) -> Vec<(usize, u64, usize)> {
        let Some(page) = memory.commons() else { return Vec::new() };
        let of = |(number, team): (usize, &Option<Arc<Team>>)| {
            let (team, arrivals) = (team.as_ref()?, |it| page.get(memory.arrivals_of(number, it)));
            let own = arrivals(memory.rank());
            Some((number, own, team.members.iter().copied().find(|&rank| arrivals(rank) < own)?))
        };
        self.read().iter().enumerate().filter_map(of).collect()
    }
}

impl Team {
    /// Readies its place in the heap, where another team may have been. It is a collective.
    pub(super) fn seat(&self, number: usize, memory: &Memory) -> Result<()> {
        memory.zero(number * SEAT_LEN, SEAT_LEN)?;
        memory.list_team(number, &self.members)?;
        // These only ever grow, since a stream of the last team may have yet to see them.
        let arrivals =
            memory.commons().map(|it| it.word(memory.arrivals_of(number, memory.rank())));
        let mut most = [arrivals.map_or(0, |it| it.load(SeqCst))];
        self.group.all_reduce(&mut most, Reduction::Max)?;
        arrivals.into_iter().for_each(|it| it.store(most[0], SeqCst));
        *self.barriers.lock().unwrap_or_else(PoisonError::into_inner) = most[0];
        self.group.barrier()
    }
}

impl Heap {
    pub(super) fn team(&self, team: i32) -> Result<Arc<Team>> {
        self.teams.get(team as usize).ok_or_else(|| {
            misuse(format!("a call on rank {} named team {team}, which it is not in", self.rank()))
        })
    }

    pub(super) fn all(&self) -> Arc<Team> {
        self.teams.get(WORLD).expect("it lasts as long as the heap")
    }

    pub(super) fn adopt(
        &self,
        number: usize,
        mut group: Group,
        memory: Option<&Memory>,
    ) -> Result<()> {
        group.fatal = Some(self.options.fatal);
        let team = Team { members: group.world_ranks(), group, barriers: Mutex::new(0) };
        memory.map_or(Ok(()), |memory| team.seat(number, memory))?;
        self.teams.replace(number, Some(Arc::new(team)));
        Ok(())
    }

    /// What `ask` makes of a team's ranks and of this one's place among them, if it is in that team.
    pub fn with_team<T>(&self, team: i32, ask: impl FnOnce(&[usize], usize) -> T) -> Option<T> {
        self.teams.get(team as usize).map(|team| ask(&team.members, team.group.rank()))
    }

    /// Like [`Group::split`]. With too many teams it fails on every member, as a `Limit`.
    pub fn split(&self, parent: i32, color: Option<u64>, key: i64) -> Result<Option<usize>> {
        let parent = self.team(parent)?;
        let is_used =
            |it| u8::from(it <= NODE || (color.is_some() && self.teams.get(it).is_some()));
        let mut used: Vec<_> = (0..TEAMS).map(is_used).collect();
        parent.group.all_reduce(&mut used, Reduction::Max)?;
        let Some(number) = used.iter().position(|&it| it == 0) else {
            let text = format!("there is no room for another team: a rank can be in {TEAMS}");
            return Err(Error::new(ErrorKind::Limit, text));
        };
        let group = parent.group.split(color, key)?;
        group
            .map(|group| self.adopt(number, group, self.memory().ok()).map(|()| number))
            .transpose()
    }

    /// Leaves a team that [`split`](Self::split) has made. It is a collective of that team.
    pub fn dissolve(&self, number: i32) -> Result<()> {
        let team = self.team(number)?;
        if number as usize <= NODE {
            return Err(misuse(format!("team {number} is predefined, and cannot be destroyed")));
        }
        if let Ok(memory) = self.memory() {
            // Any kernel or stream may have yet to use it.
            memory.context.synchronize().map_err(driver_error)?;
            memory.list_team(number as usize, &[])?;
        }
        team.group.barrier()?;
        drop((self.teams.replace(number as usize, None), team));
        self.open.get().into_iter().for_each(|open| open.tidy(&self.post.janitor));
        Ok(())
    }
}
