//! What ends a job: a kernel's fault, another rank's, a death, or a wait that cannot end.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::fault::Fault;
use super::memory::Memory;
use crate::kernels::heap_layout::{FAULT, TIMEOUT};
use byway_base::clock::Instant;
use byway_base::error::{Error, ErrorKind, Result};
use byway_engine::{GroupHandle, StreamRecord, StreamWait};

pub(super) const TICK: Duration = Duration::from_millis(10);
/// In a larger job each rank watches only the next, and the others hear of a death from it.
const MOST_WATCHED: usize = 64;
/// How long the last messages of a rank that has gone have to be read.
const LAST_MESSAGES: Duration = Duration::from_millis(100);
/// Once a rank has been gone this long, any wait that lasts as long is blamed on it.
const GRACE: Duration = Duration::from_secs(5);

pub(super) struct Watchdog<'a> {
    memory: &'a Memory,
    group: &'a GroupHandle,
    watched: Vec<usize>,
    /// The ranks that have said that they exit, and those seen to be gone, each with the time.
    leavers: BTreeMap<usize, Instant>,
    gone: BTreeMap<usize, Instant>,
    /// By team: the barrier at which a stream waits, and since when.
    stalls: BTreeMap<usize, (u64, Instant)>,
    record: Arc<StreamRecord>,
}

impl<'a> Watchdog<'a> {
    pub(super) fn new(memory: &'a Memory, group: &'a GroupHandle) -> Self {
        let (own, size) = (group.own(), group.size());
        let count = if size <= MOST_WATCHED { size - 1 } else { 1 };
        let watched: Vec<_> = (1..=count).map(|ahead| (own + ahead) % size).collect();
        watched.iter().for_each(|&rank| group.engine().lock().dial(rank));
        let (leavers, gone, stalls) = Default::default();
        let record = group.engine().stream_record(group.id());
        Self { memory, group, watched, leavers, gone, stalls, record }
    }

    pub(super) fn note_leaver(&mut self, rank: usize, now: Instant) {
        self.leavers.insert(rank, now);
    }

    /// `awaited` are the ranks that owe a reply.
    pub(super) fn tick(
        &mut self,
        now: Instant,
        awaited: impl Iterator<Item = usize>,
    ) -> Result<()> {
        let Memory { status, state, .. } = self.memory;
        match Fault::of_kernel([0, 8, 16].map(|at| status.get(FAULT + at))) {
            Some(Fault::Late) => return Err(self.memory.late("a kernel")),
            Some(fault) => return Err(state.blame("a kernel", fault)),
            None => self.group.check()?,
        }
        let watched = self.watched.iter().copied().filter(|it| !self.leavers.contains_key(it));
        for rank in watched.chain(awaited) {
            if let Err(death) = self.group.check_present(rank)
                && now - *self.gone.entry(rank).or_insert(now) > LAST_MESSAGES
            {
                return Err(death);
            }
        }
        if let Some((&rank, _)) = self.leavers.iter().find(|(_, at)| now - **at > GRACE) {
            self.memory.leaver.get_or_init(|| rank);
            status.set(TIMEOUT, GRACE.min(self.memory.timeout).as_nanos() as u64);
        }
        self.check_barriers(now)
    }

    fn check_barriers(&mut self, now: Instant) -> Result<()> {
        let (earlier, stalled) = (std::mem::take(&mut self.stalls), self.memory.stalled_barriers());
        let waits = stalled.iter().map(|&(team, number, rank)| {
            let is_fresh = earlier.get(&team).is_none_or(|it| it.0 != number);
            StreamWait { key: team as u64, is_fresh, ranks: vec![rank], sends: None }
        });
        self.record.note(now, waits.collect(), false, 0);
        for (team, number, rank) in stalled {
            let since = earlier.get(&team).filter(|it| it.0 == number).map(|it| it.1);
            let since = self.stalls.entry(team).or_insert((number, since.unwrap_or(now))).1;
            if now - since > self.memory.longest_wait() {
                let late = self.memory.late("a barrier on a stream");
                let text = format!("{late}, and rank {rank} has not come to it on a stream");
                let error = Error::new(ErrorKind::Timeout, text).about(rank);
                return Err(self.group.engine().worker().explained(error, now - since));
            }
        }
        Ok(())
    }
}
