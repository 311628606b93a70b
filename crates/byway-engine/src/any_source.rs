//! A wait for any source names no rank, so no death fails it. Yet the dead rank may have owed the
//! message. So the members of its group are watched, and each death is told once.

use byway_base::error::{Error, Result};
use byway_base::log::ONCE;
use rustc_hash::FxHashSet;
use smallvec::SmallVec;

use crate::group::GroupId;
use crate::messenger::Messenger;
use crate::op::State;
use crate::waiters::Interest;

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
pub(crate) struct AnySource {
    on_death: OnDeath,
    /// The groups in which any source has been waited for since the last tick, and in the tick before.
    waiting: [SmallVec<[GroupId; 2]>; 2],
    /// For how many ticks running that has been so in some group.
    ticks: usize,
    /// The ranks whose end is watched for although they have not been dialled.
    watched: FxHashSet<usize>,
    /// The dead ranks that each group's waits have been told of.
    told: FxHashSet<(GroupId, usize)>,
    /// For the next probe of a group.
    failures: Vec<(GroupId, Error)>,
}

impl AnySource {
    pub(crate) fn note_wait(&mut self, group: GroupId) {
        if !self.waiting[0].contains(&group) {
            self.waiting[0].push(group);
        }
    }

    /// A probe has found nothing. It fails if it has a death to be told of.
    pub(crate) fn note_probe(&mut self, group: GroupId) -> Result<()> {
        self.note_wait(group);
        let at = self.failures.iter().position(|(of, _)| *of == group);
        at.map_or(Ok(()), |at| Err(self.failures.remove(at).1))
    }

    pub(crate) fn set_on_death(&mut self, on_death: OnDeath) {
        self.on_death = on_death;
    }

    /// Returns for how many ticks running any source has been waited for.
    pub(crate) fn tick(&mut self, messenger: &mut Messenger) -> usize {
        let [now, before] = &mut self.waiting;
        let is_watched =
            |group: &GroupId| before.contains(group) && self.on_death != OnDeath::Ignore;
        let groups: SmallVec<[_; 2]> = now.iter().copied().filter(is_watched).collect();
        self.ticks = if now.is_empty() { 0 } else { self.ticks + 1 };
        *before = std::mem::take(now);
        groups.into_iter().for_each(|group| self.watch_members(messenger, group));
        self.ticks
    }

    fn watch_members(&mut self, messenger: &mut Messenger, group: GroupId) {
        let Some(rank_map) = messenger.tables().groups.rank_map(group).cloned() else { return };
        // A death that came between two probes is due to the receive that has followed them.
        for (_, death) in self.failures.extract_if(.., |(of, _)| *of == group).collect::<Vec<_>>() {
            self.fail_waits(messenger, group, death);
        }
        for rank in rank_map.others().map(|member| member.rank) {
            let t = messenger.tables();
            let (own, shown, peer) = (t.shown_own(), t.shown(rank), &mut t.peers[rank]);
            if !peer.is_dialled() && self.watched.insert(rank) {
                peer.pair().watch();
            } else if let Some(death) = peer.loss().cloned()
                && self.told.insert((group, rank))
            {
                t.log().warn_of(&format!("death-{shown}"), ONCE, format_args!(
                    "{death}. Rank {own} waits for a message from any rank, which may have been due from it."
                ));
                if self.on_death == OnDeath::Fail {
                    self.fail_waits(messenger, group, death);
                }
            }
        }
    }

    fn fail_waits(&mut self, messenger: &mut Messenger, group: GroupId, death: Error) {
        let receives = messenger.tables().ops.ids_where(|op| {
            op.transfer.group == group
                && op.transfer.peer().is_none()
                && matches!(op.state, State::Posted(_))
        });
        if receives.is_empty() {
            self.failures.push((group, death.clone()));
            messenger.tables().waiters.notify(Interest::News);
        }
        receives.into_iter().for_each(|id| messenger.fail(id, death.clone()));
    }
}
