//! The messages of some members of a group while they set up a GPU connection.

use byway_base::error::{Error, ErrorKind, Result};
use byway_engine::collective::digest;
use byway_engine::{Engine, GroupHandle, Space};
use byway_proto::frame::Side;
use byway_transport::proof::{decode, encode};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// The most bytes in a message. The longest is an encoded fault.
const LONGEST: usize = 4096;

/// Its methods name a rank by its place in `members`.
pub(crate) struct SetupExchange<'a> {
    group: &'a GroupHandle,
    /// Places in the group.
    members: &'a [usize],
    own: usize,
    tag: u64,
}

impl<'a> SetupExchange<'a> {
    pub(crate) fn new(group: &'a GroupHandle, members: &'a [usize], purpose: u64) -> Self {
        let own = members.iter().take_while(|&&member| member != group.own()).count();
        Self { group, members, own, tag: digest([u64::from_be_bytes(*b"gpu set-"), purpose]) }
    }

    pub(crate) fn own(&self) -> usize {
        self.own
    }

    /// The engine's index for a place.
    pub(crate) fn index_at(&self, at: usize) -> usize {
        self.group.index_of(self.members[at])
    }

    /// The number by which errors name a place.
    pub(crate) fn rank_at(&self, at: usize) -> usize {
        self.group.rank_of(self.members[at])
    }

    /// The number by which errors name this rank.
    pub(crate) fn own_rank(&self) -> usize {
        self.rank_at(self.own)
    }

    pub(crate) fn others(&self) -> impl Iterator<Item = usize> + use<> {
        (0..self.own).chain(self.own + 1..self.members.len())
    }

    /// Tells the others a value, and returns everyone's.
    pub(crate) fn all_gather<T: Serialize + DeserializeOwned>(&self, own: T) -> Result<Vec<T>> {
        let mut said = encode(&own);
        self.others().try_for_each(|at| self.transfer(at, Side::Sender, &mut said).map(drop))?;
        let hear =
            |at| decode(&self.receive(at)?).map_err(|it| Error::malformed(self.rank_at(at), it));
        let mut all = self.others().map(hear).collect::<Result<Vec<T>>>()?;
        all.insert(self.own, own);
        Ok(all)
    }

    /// Whether it holds on every rank.
    pub(crate) fn all(&self, holds: bool) -> Result<bool> {
        Ok(!self.all_gather(holds)?.contains(&false))
    }

    /// Tells one rank something, and returns what that one has said.
    pub(crate) fn swap(&self, at: usize, said: &[u8]) -> Result<Vec<u8>> {
        self.transfer(at, Side::Sender, &mut said.to_vec())?;
        self.receive(at)
    }

    fn receive(&self, at: usize) -> Result<Vec<u8>> {
        let mut heard = [0; LONGEST];
        self.transfer(at, Side::Receiver, &mut heard).map(|len| heard[..len].to_vec())
    }

    fn transfer(&self, at: usize, side: Side, bytes: &mut [u8]) -> Result<usize> {
        let ended = self.group.transfer(
            (Space::Collectives, self.tag),
            side,
            self.members[at],
            bytes,
            self.group.timeout(),
        );
        ended.map_err(|error| {
            if error.kind() == ErrorKind::Timeout { self.late(self.rank_at(at)) } else { error }
        })
    }

    fn late(&self, rank: usize) -> Error {
        let (own, timeout) = (self.own_rank(), self.group.timeout());
        let text = format!(
            "the first GPU call of rank {own} that needs rank {rank} timed out after {timeout:?}: rank {rank} never arrived"
        );
        Error::new(ErrorKind::Timeout, text).about(rank)
    }

    /// Waits for the engine to know something about the peer whose index is `rank`, unless the group fails first.
    pub(crate) fn wait<T>(
        &self,
        rank: usize,
        mut known: impl FnMut(&mut Engine) -> Result<Option<T>>,
    ) -> Result<T> {
        let (shared, id) = (self.group.engine(), self.group.id());
        let check = |engine: &mut Engine| {
            engine.check_collectives(id).and_then(|()| known(engine)).transpose()
        };
        shared
            .wait(shared.lock(), Some(rank), self.group.timeout(), check)
            .unwrap_or_else(|| Err(self.late(shared.worker().shown(rank))))
    }
}
