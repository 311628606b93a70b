//! The talk of some members of a group while they set up their streams.

use std::time::Duration;

use byway_proto::matching::Key;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Core;
use crate::clock::Instant;
use crate::collectives::digest;
use crate::engine::{Engine, Parts, Space, Transfer};
use crate::error::{Error, ErrorKind, Result};
use crate::paths::{Hangup, decode};
use crate::region::Region;

/// The longest thing that is said.
const LONGEST: usize = 256;

pub(super) struct Parley<'a> {
    pub core: &'a Core,
    /// Places in the group.
    members: &'a [usize],
    /// This rank's place in that list.
    pub own: usize,
    tag: u64,
}

impl Core {
    /// A message to or from a member. It ends when the group fails, as a collective's would.
    pub(super) fn transfer(&self, member: usize, sends: bool, tag: u64, parts: Parts) -> Transfer {
        let member = self.roll.members[member];
        let context = if sends { member.id } else { self.id }.context(Space::Collectives);
        let key = Key { context, source: Some(member.rank as u32), tag: Some(tag) };
        Transfer { group: self.id, key, parts, proving: None }
    }
}

impl<'a> Parley<'a> {
    pub(super) fn new(core: &'a Core, members: &'a [usize], purpose: u64) -> Self {
        let own = members.iter().take_while(|&&member| member != core.roll.own).count();
        Self { core, members, own, tag: digest([u64::from_be_bytes(*b"parleys!"), purpose]) }
    }

    /// The world's number for a place in the list.
    pub(super) fn rank_at(&self, at: usize) -> usize {
        self.core.roll.members[self.members[at]].rank
    }

    pub(super) fn others(&self) -> impl Iterator<Item = usize> + use<> {
        (0..self.own).chain(self.own + 1..self.members.len())
    }

    /// Tells the others a value, and returns everyone's.
    pub(super) fn swap<T: Serialize + DeserializeOwned>(&self, own: T) -> Result<Vec<T>> {
        let mut said = postcard::to_stdvec(&own).expect("plain data always serialises");
        self.others().try_for_each(|at| self.pass(at, true, &mut said).map(drop))?;
        let hear = |at| {
            let mut heard = [0; LONGEST];
            let len = self.pass(at, false, &mut heard)?;
            decode(&heard[..len]).map_err(|it| Error::peer_gone(self.rank_at(at), Hangup::from(it)))
        };
        let mut all = self.others().map(hear).collect::<Result<Vec<T>>>()?;
        all.insert(self.own, own);
        Ok(all)
    }

    fn pass(&self, at: usize, sends: bool, bytes: &mut [u8]) -> Result<usize> {
        // SAFETY: `bytes` stays borrowed until the operation has ended, below.
        let region = unsafe { Region::new(bytes.as_mut_ptr() as u64, bytes.len(), None) };
        let transfer =
            self.core.transfer(self.members[at], sends, self.tag, Parts::from_buf([region]));
        let mut engine = self.core.shared.lock();
        engine.check_collectives(self.core.id)?;
        let op =
            if sends { engine.post_send(transfer, &[]) } else { engine.post_receive(transfer) };
        match self.core.shared.finish(engine, op, self.core.timeout) {
            Err(error) if error.kind() == ErrorKind::Timeout => Err(self.late(self.rank_at(at))),
            ended => ended.map(|status| status.len),
        }
    }

    fn late(&self, rank: usize) -> Error {
        let (own, timeout) = (self.rank_at(self.own), self.core.timeout);
        let text = format!(
            "the first GPU call of rank {own} that needs rank {rank} timed out after {timeout:?}: rank {rank} never arrived"
        );
        Error::new(ErrorKind::Timeout, text).about(rank)
    }

    /// Waits for the engine to know something about a rank, unless the group fails first.
    pub(super) fn wait<T>(
        &self,
        rank: usize,
        mut known: impl FnMut(&mut Engine) -> Option<Result<T>>,
    ) -> Result<T> {
        let Core { shared, id, timeout, .. } = self.core;
        let check = |engine: &mut Engine| {
            engine.check_collectives(*id).err().map(Err).or_else(|| known(engine))
        };
        shared
            .wait(shared.lock(), Some(rank), *timeout, check)
            .unwrap_or_else(|| Err(self.late(rank)))
    }
}

/// Polls until `done`, at first closely. Returns whether it was within `patience`.
pub(crate) fn poll(patience: Duration, mut done: impl FnMut() -> bool) -> bool {
    let began = Instant::now();
    while !done() {
        match began.elapsed() {
            waited if waited > patience => return false,
            waited if waited < Duration::from_millis(1) => std::thread::yield_now(),
            waited => std::thread::sleep((waited / 32).min(Duration::from_millis(1))),
        }
    }
    true
}
