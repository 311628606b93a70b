//! This rank's groups, from their making until they are forgotten.

use std::collections::VecDeque;
use std::sync::Arc;

use byway_base::error::{Error, ErrorKind, Result};
use byway_transport::Numbering;
use byway_transport::proof::decode;

use super::id::{GroupId, Space};
use super::notice::Notice;
use super::rank_map::RankMap;

/// How many dropped groups are remembered.
const REMEMBERED: usize = 256;
/// The characters of a name that are kept.
const LONGEST_NAME: usize = 100;

#[derive(Default)]
struct Entry {
    /// `None` while the group is being made.
    rank_map: Option<Arc<RankMap>>,
    /// Why it can run no more collectives.
    failure: Option<Error>,
    /// At least so many collectives had ended well by then.
    ended: u64,
    /// Why it cannot send or receive either.
    abort: Option<Error>,
    is_destroyed: bool,
    /// It is about to be destroyed, and a message that no receive waits for is refused.
    is_leaving: bool,
    /// It had not failed, and was running nothing, when it was dropped.
    ended_well: bool,
    /// What the program calls it.
    name: String,
}

/// What is remembered of a dropped group, for members that are still using it.
struct Dropped {
    id: GroupId,
    /// So many collectives ended well here, and may still be ending elsewhere.
    calls: u64,
    error: Error,
}

#[derive(Default)]
pub(crate) struct GroupTable {
    rank: usize,
    numbering: Numbering,
    /// By id. An id is never used again, so that a late message cannot reach another group.
    entries: Vec<Option<Box<Entry>>>,
    dropped: VecDeque<Dropped>,
    /// The groups whose collectives can go on without waiting.
    runnable: Vec<GroupId>,
    /// The unread notices, each with its group and its sender.
    notices: Vec<(GroupId, usize, Vec<u8>)>,
}

impl GroupTable {
    pub(crate) fn new(rank: usize, numbering: Numbering) -> Self {
        Self { rank, numbering, ..Self::default() }
    }

    #[inline(always)]
    fn entry(&self, id: GroupId) -> Option<&Entry> {
        self.entries.get(id.0 as usize)?.as_deref()
    }

    fn entry_mut(&mut self, id: GroupId) -> Option<&mut Entry> {
        self.entries.get_mut(id.0 as usize)?.as_deref_mut()
    }

    /// Sets message spaces aside for a group that is being made.
    pub(crate) fn reserve(&mut self) -> Result<GroupId> {
        let id = u32::try_from(self.entries.len()).ok().filter(|&id| id < GroupId::END);
        let text = || format!("a rank can make {} groups in its life", GroupId::END);
        let id = id.ok_or_else(|| Error::new(ErrorKind::Limit, text()))?;
        self.entries.push(Some(Box::default()));
        Ok(GroupId(id))
    }

    /// Returns a failure that has come meanwhile, and whether it is an abort.
    pub(crate) fn open(&mut self, id: GroupId, rank_map: Arc<RankMap>) -> Option<(Error, bool)> {
        let entry = self.entry_mut(id).expect("it was reserved");
        entry.rank_map = Some(rank_map);
        Some((entry.abort.clone().or(entry.failure.clone())?, entry.abort.is_some()))
    }

    pub(crate) fn rank_map(&self, id: GroupId) -> Option<&Arc<RankMap>> {
        self.entry(id)?.rank_map.as_ref()
    }

    pub(crate) fn name(&self, id: GroupId) -> &str {
        self.entry(id).map_or("", |entry| &entry.name)
    }

    pub(crate) fn set_name(&mut self, id: GroupId, name: &str) {
        if let Some(entry) = self.entry_mut(id) {
            entry.name = name.chars().take(LONGEST_NAME).collect();
        }
    }

    /// Why a group can run no more collectives.
    #[inline(always)]
    pub(crate) fn failure(&self, id: GroupId) -> Option<&Error> {
        self.entry(id)?.failure.as_ref()
    }

    /// Returns whether the other members have yet to hear of it. `None` if there is no such group.
    pub(crate) fn record_failure(
        &mut self,
        id: GroupId,
        error: &Error,
        aborts: bool,
    ) -> Option<bool> {
        let entry = self.entry_mut(id)?;
        let is_news = entry.failure.is_none() || (aborts && entry.abort.is_none());
        entry.failure.get_or_insert_with(|| error.clone());
        if aborts {
            entry.abort.get_or_insert_with(|| error.clone());
        }
        self.wake(id);
        Some(is_news)
    }

    /// Records how many collectives have ended well. Call it before recording a failure.
    pub(crate) fn note_ended(&mut self, id: GroupId, calls: u64) {
        if let Some(entry) = self.entry_mut(id).filter(|it| it.failure.is_none()) {
            entry.ended = calls;
        }
    }

    pub(crate) fn ended(&self, id: GroupId) -> u64 {
        self.entry(id).map_or(0, |entry| entry.ended)
    }

    pub(crate) fn stop_receiving(&mut self, id: GroupId) {
        self.entry_mut(id).into_iter().for_each(|entry| entry.is_leaving = true);
    }

    pub(crate) fn destroy(&mut self, id: GroupId, is_running: bool) {
        if let Some(entry) = self.entry_mut(id) {
            (entry.is_destroyed, entry.ended_well) = (true, entry.failure.is_none() && !is_running);
        }
    }

    /// For a group that has ended all of its `calls`. Returns whether it was destroyed, and is now forgotten.
    pub(crate) fn forget_if_destroyed(&mut self, id: GroupId, calls: u64) -> bool {
        let Some(entry) = self.entries[id.0 as usize].take_if(|it| it.is_destroyed) else {
            return false;
        };
        if self.dropped.len() == REMEMBERED {
            self.dropped.pop_front();
        }
        let calls = if entry.ended_well { calls } else { 0 };
        self.dropped.extend(entry.failure.map(|error| Dropped { id, calls, error }));
        true
    }

    /// For the fast paths. It is false for the world, whose abort turns them off instead: see
    /// `Peers::forbid_fast_paths`.
    #[inline(always)]
    pub(crate) fn is_aborted(&self, id: GroupId) -> bool {
        id != GroupId::WORLD && self.entry(id).is_none_or(|entry| entry.abort.is_some())
    }

    /// Fails if a group can no longer send and receive in this context.
    #[inline]
    pub(crate) fn check_context(&self, id: GroupId, context: u32) -> Result<()> {
        match self.entry(id) {
            Some(Entry { abort: Some(error), .. })
                if Space::of(context) == Some(Space::Messages) =>
            {
                Err(error.clone())
            }
            _ => Ok(()),
        }
    }

    /// Why no message in this context will ever be received.
    pub(crate) fn refusal(&self, context: u32) -> Option<Error> {
        let (id, space) = GroupId::of(context)?;
        let is_open = |it: &&Entry| !(it.is_destroyed || it.is_leaving && space == Space::Messages);
        let Some(entry) = self.entry(id).filter(is_open) else {
            return Some(Error::new(
                ErrorKind::Aborted,
                format!("rank {} has dropped the group", self.numbering.shown(self.rank)),
            ));
        };
        match space {
            Space::Collectives => entry.failure.clone(),
            Space::Messages => entry.abort.clone(),
            Space::Forming | Space::Notices => None,
        }
    }

    /// Why the group's call with this number will never end well, if it will not.
    pub(crate) fn failure_of_call(&self, id: GroupId, number: u64) -> Option<Error> {
        match (self.entry(id), self.dropped.iter().find(|it| it.id == id)) {
            (Some(entry), _) => entry.failure.clone(),
            (None, Some(dropped)) => {
                Some(dropped.error.clone()).filter(|_| number >= dropped.calls)
            }
            (None, None) => self.refusal(id.context(Space::Collectives)),
        }
    }

    /// Has the next poll run the group's collectives.
    pub(crate) fn wake(&mut self, id: GroupId) {
        if !self.runnable.contains(&id) {
            self.runnable.push(id);
        }
    }

    pub(crate) fn runnable_count(&self) -> usize {
        self.runnable.len()
    }

    pub(crate) fn take_runnable(&mut self) -> GroupId {
        self.runnable.remove(0)
    }

    pub(crate) fn push_notice(&mut self, id: GroupId, source: usize, notice: Vec<u8>) {
        self.notices.push((id, source, notice));
    }

    pub(crate) fn take_notices(&mut self) -> Vec<(GroupId, usize, Vec<u8>)> {
        std::mem::take(&mut self.notices)
    }

    /// An abort whose notice waits for the next poll. It says more than its sender's leaving does.
    pub(crate) fn unread_abort(&self, id: GroupId) -> Option<Error> {
        self.notices.iter().find_map(|(group, _, notice)| match decode(notice) {
            Ok(Notice::Failed { error, aborts: true, .. }) if *group == id => Some(error.into()),
            _ => None,
        })
    }

    #[inline]
    pub(crate) fn has_work(&self) -> bool {
        !(self.runnable.is_empty() && self.notices.is_empty())
    }
}
