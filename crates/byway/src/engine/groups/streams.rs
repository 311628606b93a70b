//! What a group's GPU streams ask of the engine.

use byway_proto::path::{Path, PathSet};
use byway_proto::route::Sites;
use byway_sys::cuda::{self, Context};
use rustc_hash::FxHashMap;

use super::GroupId;
use super::notices::{Elsewhere, Notice};
use crate::engine::op::Owner;
use crate::engine::{Engine, OpId, Transfer};
use crate::error::{Error, Result};

/// What the members know of each other's streams.
#[derive(Default)]
pub(super) struct Presence {
    /// A stream of this rank waits in one of the group's collectives.
    pub parked: bool,
    /// By rank: what it has last been asked, once it has answered. An error says that it will never come.
    pub answers: FxHashMap<usize, Option<Result<bool>>>,
    /// By rank: where it has last said that it waits, if that is not where it was asked about.
    pub elsewhere: FxHashMap<usize, Elsewhere>,
}

impl Engine {
    /// Fails if a group can run no more collectives.
    pub(crate) fn check_collectives(&mut self, id: GroupId) -> Result<()> {
        let failure = self.groups.slot(id).and_then(|slot| slot.failure.clone());
        failure.or_else(|| self.closed.then(crate::engine::peer::closed)).map_or(Ok(()), Err)
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.closed
    }

    /// Has proofs for this GPU use this context.
    pub(crate) fn use_context(&mut self, context: &'static Context) {
        self.contexts.retain(|known| known.ordinal() != context.ordinal());
        self.contexts.push(context);
    }

    /// The paths of a route to a connected rank, or `None` until it has been proved.
    pub(crate) fn proved_paths(&mut self, rank: usize, sites: Sites) -> Option<Result<Vec<Path>>> {
        match self
            .check_present(rank)
            .and_then(|()| self.choose(rank, sites, usize::MAX, PathSet::default()))
        {
            Ok(chosen) => chosen.and_then(|_| self.route(rank, sites)).map(|route| Ok(route.paths)),
            Err(error) => Some(Err(error)),
        }
    }

    pub(crate) fn count(&mut self, rank: usize, path: Path, sent: bool, len: usize) {
        let tally = &mut self.peers[rank].tally[path as usize];
        *(if sent { &mut tally.sent } else { &mut tally.received }) += len as u64;
    }

    pub(crate) fn report_unmapped(&self, owner: usize, error: &cuda::Error) {
        self.reporter.unmapped([self.rank, owner], error);
    }

    pub(crate) fn report_heap_in_host_memory(&mut self, why: &str) {
        self.reporter.heap_in_host_memory(why);
    }

    /// A transfer that is polled for, and that is no sign of anyone waiting.
    pub(crate) fn post_relayed(&mut self, transfer: Transfer, sends: bool) -> OpId {
        let op = if sends { self.post_send(transfer, &[]) } else { self.post_receive(transfer) };
        self.ops[op].owner = Owner::Relay;
        op
    }

    /// Lets a relayed transfer be waited for.
    pub(crate) fn reclaim(&mut self, op: OpId) {
        self.ops[op].owner = Owner::Caller;
    }

    pub(crate) fn set_parked(&mut self, id: GroupId, parked: bool) {
        self.groups.slot(id).into_iter().for_each(|slot| slot.presence.parked = parked);
    }

    /// Asks a member whether a stream of its own waits in a collective, unless it has yet to answer.
    pub(crate) fn ask_if_parked(&mut self, id: GroupId, member: usize) {
        let (own, Some(slot)) = (self.rank, self.groups.slot(id)) else { return };
        let Some(member) = slot.roll.as_ref().map(|roll| roll.members[member]) else { return };
        let answer = slot.presence.answers.entry(member.rank).or_insert(Some(Ok(true)));
        if member.rank != own && answer.take_if(|answer| answer.is_ok()).is_some() {
            self.notify(id, member.rank, member.id, &Notice::AskIfParked { reply_to: id.0 });
        }
        self.note_awaited(member.rank);
    }

    /// Each member's answer.
    pub(crate) fn who_is_parked(&mut self, id: GroupId) -> Vec<Option<bool>> {
        let Some(slot) = self.groups.slot(id) else { return Vec::new() };
        let answer = |rank| Some(slot.presence.answers.get(&rank)?.as_ref()? == &Ok(true));
        slot.roll.iter().flat_map(|roll| &roll.members).map(|member| answer(member.rank)).collect()
    }

    /// Why a member will raise no more flags, if it is known that it will not.
    pub(crate) fn end_of(&mut self, id: GroupId, member: usize) -> Option<Error> {
        let slot = self.groups.slot(id)?;
        let rank = slot.roll.as_ref()?.members[member].rank;
        let answer = slot.presence.answers.get(&rank).cloned().flatten();
        answer.and_then(Result::err).or_else(|| self.check_present(rank).err())
    }
}
