//! An open group, as the layers above hold it.

use std::sync::Arc;
use std::time::Duration;

use byway_base::error::{Error, Result};
use byway_proto::frame::Side;
use byway_proto::matching::Key;
use byway_transport::memory::Region;

use crate::collective::Call;
use crate::driver::SharedEngine;
use crate::group::{GroupId, RankMap, Space};
use crate::op::{Parts, Transfer};

/// It names members by their places in the group. Errors name them by their ranks in the world, or in its latest
/// membership.
#[derive(Clone)]
pub struct GroupHandle {
    engine: Arc<SharedEngine>,
    id: GroupId,
    rank_map: Arc<RankMap>,
    timeout: Duration,
}

impl GroupHandle {
    /// Opens a group whose id has been reserved.
    pub fn open(
        engine: Arc<SharedEngine>,
        id: GroupId,
        rank_map: RankMap,
        timeout: Duration,
    ) -> Self {
        let rank_map = Arc::new(rank_map);
        engine.peek().open_group(id, rank_map.clone());
        Self { engine, id, rank_map, timeout }
    }

    /// For ranks that are about to form a group. It has only the [forming space](Space::Forming) of each one's world.
    pub fn of_candidates(engine: Arc<SharedEngine>, rank_map: RankMap, timeout: Duration) -> Self {
        Self { engine, id: GroupId::WORLD, rank_map: Arc::new(rank_map), timeout }
    }

    #[inline(always)]
    pub fn engine(&self) -> &Arc<SharedEngine> {
        &self.engine
    }

    #[inline(always)]
    pub fn id(&self) -> GroupId {
        self.id
    }

    #[inline(always)]
    pub fn rank_map(&self) -> &RankMap {
        &self.rank_map
    }

    /// This rank's place.
    #[inline(always)]
    pub fn own(&self) -> usize {
        self.rank_map.own()
    }

    #[inline(always)]
    pub fn size(&self) -> usize {
        self.rank_map.members().len()
    }

    /// A member's index in the engine.
    #[inline(always)]
    pub fn index_of(&self, member: usize) -> usize {
        self.rank_map.members()[member].rank
    }

    /// The number by which errors name a member.
    pub fn rank_of(&self, member: usize) -> usize {
        self.engine.worker().shown(self.index_of(member))
    }

    /// How long an operation may take.
    #[inline(always)]
    pub fn timeout(&self) -> Duration {
        self.timeout
    }

    pub fn set_timeout(&mut self, timeout: Duration) {
        self.timeout = timeout;
    }

    /// Runs a collective on host memory, and waits.
    #[inline(always)]
    pub fn collective(&self, call: Call) -> Result<()> {
        self.engine.collective(self.id, call, self.timeout)
    }

    /// Fails if the group can run no more collectives.
    pub fn check(&self) -> Result<()> {
        self.engine.peek().check_collectives(self.id)
    }

    /// Ends its collectives on every member. Returns the error that they get, which may be an earlier one.
    pub fn fail(&self, error: Error) -> Error {
        let mut engine = self.engine.lock();
        engine.fail_group(self.id, error.clone());
        engine.check_collectives(self.id).err().unwrap_or(error)
    }

    /// Fails if nothing more can be exchanged with a member.
    pub fn check_present(&self, member: usize) -> Result<()> {
        self.engine.peek().check_present(self.index_of(member))
    }

    /// What this rank's `side` of a message with a member is addressed by.
    #[inline]
    pub fn key(&self, space: Space, side: Side, member: usize, tag: u64) -> Key {
        let member = self.rank_map.members()[member];
        let context = if side == Side::Sender { member.id } else { self.id }.context(space);
        Key { context, source: Some(member.rank as u32), tag: Some(tag) }
    }

    /// Sends or receives a message of byway's own, and waits. Returns its length. One in the space of
    /// collectives fails with the group.
    pub fn transfer(
        &self,
        (space, tag): (Space, u64),
        side: Side,
        member: usize,
        bytes: &mut [u8],
        timeout: Duration,
    ) -> Result<usize> {
        // SAFETY: `bytes` stays borrowed until the operation has ended, below.
        let region = unsafe { Region::new(bytes.as_mut_ptr() as u64, bytes.len(), None) };
        let transfer =
            Transfer::new(self.id, self.key(space, side, member, tag), Parts::from_buf([region]));
        let mut engine = self.engine.lock();
        if space == Space::Collectives {
            engine.check_collectives(self.id)?;
        }
        let op = if side == Side::Sender {
            engine.post_send(transfer, &[])
        } else {
            engine.post_receive(transfer)
        };
        self.engine.finish(engine, op, timeout).map(|status| status.len)
    }
}
