//! What ends a job: a kernel's fault, another rank's, a death, or a wait that cannot end.

use std::collections::BTreeMap;
use std::time::Duration;

use super::fault::Fault;
use super::layout::{FAULT, PATIENCE};
use super::memory::Memory;
use super::team::Teams;
use crate::clock::Instant;
use crate::error::{Error, ErrorKind, Result};
use crate::group::Group;

pub(super) const TICK: Duration = Duration::from_millis(10);
/// In a larger job each rank watches only the next, and the others hear of a death from it.
const MOST_WATCHED: usize = 64;
/// How long the last messages of a rank that has gone have to be read.
const LAST_WORDS: Duration = Duration::from_millis(100);
/// Once a rank has exited for this long, so is a wait that lasts this long taken to be for it.
const GRACE: Duration = Duration::from_secs(5);

pub(super) struct Watch<'a> {
    memory: &'a Memory,
    group: &'a Group,
    teams: &'a Teams,
    watched: Vec<usize>,
    /// The ranks that have said that they exit, and those seen to be gone, each with the time.
    leavers: BTreeMap<usize, Instant>,
    gone: BTreeMap<usize, Instant>,
    /// By team: the barrier at which a stream waits, and since when.
    stalls: BTreeMap<usize, (u64, Instant)>,
}

impl Memory {
    /// How long a wait may last.
    pub(super) fn patience(&self) -> Duration {
        Duration::from_nanos(self.desk.get(PATIENCE))
    }

    /// The error of a wait that has lasted longer.
    pub(super) fn late(&self, who: &str) -> Error {
        let late = self.state.blame(who, Fault::Late);
        match self.leaver.get() {
            Some(&rank) => Error::peer_gone(rank, format_args!("it has exited, and {late}")),
            None => late.reworded(format!("{late}: BYWAY_TIMEOUT is {:?}", self.timeout)),
        }
    }
}

impl<'a> Watch<'a> {
    pub(super) fn new(memory: &'a Memory, group: &'a Group, teams: &'a Teams) -> Self {
        let (own, size) = (group.rank(), group.size());
        let count = if size <= MOST_WATCHED { size - 1 } else { 1 };
        let watched: Vec<_> = (1..=count).map(|ahead| (own + ahead) % size).collect();
        watched.iter().for_each(|&rank| group.shared().lock().reach(rank));
        let (leavers, gone, stalls) = Default::default();
        Self { memory, group, teams, watched, leavers, gone, stalls }
    }

    pub(super) fn note_leaver(&mut self, rank: usize) {
        self.leavers.insert(rank, Instant::now());
    }

    /// `awaited` are the ranks that owe a reply.
    pub(super) fn look(&mut self, awaited: impl Iterator<Item = usize>) -> Result<()> {
        let Memory { desk, state, .. } = self.memory;
        match Fault::of_kernel([0, 8, 16].map(|at| desk.get(FAULT + at))) {
            Some(Fault::Late) => return Err(self.memory.late("a kernel")),
            Some(fault) => return Err(state.blame("a kernel", fault)),
            None => self.group.check()?,
        }
        let watched = self.watched.iter().copied().filter(|it| !self.leavers.contains_key(it));
        for rank in watched.chain(awaited) {
            if let Err(death) = self.group.shared().peek().check_present(rank)
                && self.gone.entry(rank).or_insert_with(Instant::now).elapsed() > LAST_WORDS
            {
                return Err(death);
            }
        }
        if let Some((&rank, _)) = self.leavers.iter().find(|(_, at)| at.elapsed() > GRACE) {
            self.memory.leaver.get_or_init(|| rank);
            desk.set(PATIENCE, GRACE.min(self.memory.timeout).as_nanos() as u64);
        }
        self.look_at_barriers()
    }

    fn look_at_barriers(&mut self) -> Result<()> {
        let earlier = std::mem::take(&mut self.stalls);
        for (team, number, rank) in self.teams.stalls(self.memory) {
            let since = earlier.get(&team).filter(|it| it.0 == number).map(|it| it.1);
            let since =
                self.stalls.entry(team).or_insert((number, since.unwrap_or_else(Instant::now))).1;
            if since.elapsed() > self.memory.patience() {
                let late = self.memory.late("a barrier on a stream");
                let text = format!("{late}, and rank {rank} has not come to it on a stream");
                return Err(Error::new(ErrorKind::Timeout, text).about(rank));
            }
        }
        Ok(())
    }
}
