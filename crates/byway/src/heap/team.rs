//! Teams: groups that device code knows too. All members know one by the same number.

use std::sync::{Arc, Mutex};

use super::{Heap, Memory, TEAMS, misuse};
use crate::group::Group;
use byway_base::error::{Error, ErrorKind, Result};
use byway_base::thread::Locked;
use byway_engine::collective::Reduction;

/// The team of all ranks.
pub const WORLD: usize = 0;
/// That of the ranks whose heaps this one has mapped. It exists once the heap is open.
pub const SHARED: usize = 1;
/// That of the ranks under one kernel that have one host name.
pub const NODE: usize = 2;

pub(super) struct Team {
    pub group: Group,
    pub members: Vec<usize>,
}

pub(super) struct Teams(Mutex<Vec<Option<Arc<Team>>>>);

impl Teams {
    pub(super) fn new() -> Self {
        Self(Mutex::new(vec![None; TEAMS]))
    }

    pub(super) fn get(&self, team: usize) -> Option<Arc<Team>> {
        self.0.locked().get(team)?.clone()
    }

    fn replace(&self, number: usize, team: Option<Arc<Team>>) -> Option<Arc<Team>> {
        std::mem::replace(&mut self.0.locked()[number], team)
    }
}

impl Team {
    /// Makes it known to device code. It is a collective.
    pub(super) fn open(&self, number: usize, memory: &Memory) -> Result<()> {
        memory.open_team(number, &self.members, |own| {
            let mut most = [own];
            self.group.all_reduce(&mut most, Reduction::Max).map(|()| most[0])
        })?;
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

    pub(super) fn adopt(&self, number: usize, group: Group, memory: Option<&Memory>) -> Result<()> {
        group.configure_streams(|options| options.fatal = Some(self.options.fatal));
        let team = Team { members: group.world_ranks(), group };
        memory.map_or(Ok(()), |memory| team.open(number, memory))?;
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
        self.memory().map_or(Ok(()), |memory| memory.close_team(number as usize))?;
        team.group.barrier()?;
        drop((self.teams.replace(number as usize, None), team));
        self.open.get().into_iter().for_each(|open| open.flush_frees());
        Ok(())
    }
}
