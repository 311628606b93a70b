//! A wait for any source names no rank, so no death fails it. Yet the dead rank may have owed the
//! message. So the members of its group are watched, and each death is told once.

use rustc_hash::FxHashSet;
use smallvec::SmallVec;

use super::op::State;
use super::{Engine, GroupId, Interest, Order};
use crate::error::{Error, Result};

/// What a wait for any source does when a member of its group dies.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum OnDeath {
    /// It goes on, after a warning.
    #[default]
    Warn,
    /// It fails, once for each death.
    Fail,
    /// It is a server's, which waits for as long as it runs and expects nothing of anyone.
    Ignore,
}

#[derive(Default)]
pub(super) struct AnySource {
    on_death: OnDeath,
    /// The groups in which any source has been waited for since the last tick, and in the tick before.
    waiting: [SmallVec<[GroupId; 2]>; 2],
    /// For how many ticks running that has been so in some group.
    ticks: usize,
    /// The dead ranks that each group's waits have been told of.
    told: FxHashSet<(GroupId, usize)>,
    /// For the next probe of a group.
    failures: Vec<(GroupId, Error)>,
}

impl AnySource {
    pub(super) fn note_wait(&mut self, group: GroupId) {
        if !self.waiting[0].contains(&group) {
            self.waiting[0].push(group);
        }
    }

    /// A probe has found nothing. It fails if it has a death to be told of.
    pub(super) fn note_probe(&mut self, group: GroupId) -> Result<()> {
        self.note_wait(group);
        let at = self.failures.iter().position(|(of, _)| *of == group);
        at.map_or(Ok(()), |at| Err(self.failures.remove(at).1))
    }
}

impl Engine {
    pub(crate) fn set_on_death(&mut self, on_death: OnDeath) {
        self.any_source.on_death = on_death;
    }

    /// A tick has passed. Returns for how many running any source has been waited for.
    pub(super) fn watch_any_source(&mut self) -> usize {
        let AnySource { on_death, waiting: [now, before], ticks, .. } = &mut self.any_source;
        let is_watched = |group: &GroupId| before.contains(group) && *on_death != OnDeath::Ignore;
        let groups: SmallVec<[_; 2]> = now.iter().copied().filter(is_watched).collect();
        *ticks = if now.is_empty() { 0 } else { *ticks + 1 };
        *before = std::mem::take(now);
        groups.into_iter().for_each(|group| self.watch_members(group));
        self.any_source.ticks
    }

    fn watch_members(&mut self, group: GroupId) {
        let Some(roll) = self.groups.roll(group).cloned() else { return };
        // A death that came between two probes is due to the receive that has followed them.
        let due = self.any_source.failures.extract_if(.., |(of, _)| *of == group);
        for (_, death) in due.collect::<Vec<_>>() {
            self.fail_waits(group, death);
        }
        for rank in roll.others().map(|member| member.rank) {
            let peer = &mut self.peers[rank];
            if !peer.dialled && !std::mem::replace(&mut peer.watched, true) {
                self.orders.give(Order::Watch(rank));
            } else if let Some(death) = peer.gone.as_ref().filter(|_| !peer.is_orderly())
                && self.any_source.told.insert((group, rank))
            {
                let death = death.clone();
                self.reporter.death([self.rank, rank], &death);
                if self.any_source.on_death == OnDeath::Fail {
                    self.fail_waits(group, death);
                }
            }
        }
    }

    fn fail_waits(&mut self, group: GroupId, death: Error) {
        let receives = self.ops.iter().filter(|(_, op)| {
            op.transfer.group == group
                && op.transfer.peer().is_none()
                && matches!(op.state, State::Posted(_))
        });
        let receives: Vec<_> = receives.map(|(id, _)| id).collect();
        if receives.is_empty() {
            self.any_source.failures.push((group, death.clone()));
            self.waiters.notify(Interest::News);
        }
        receives.into_iter().for_each(|id| self.fail(id, death.clone()));
    }
}
