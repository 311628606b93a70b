//! `ncclCommGrow`. One rank of the communicator, the *root*, meets the new ranks at the unique id. It passes the
//! handles on to both sides, and then all form one group.

use byway::{Builder, Collective, Group, Handle, UniqueId, World};

use crate::abi::ncclRemoteError;
use crate::failure::{Failure, Result};

/// The room for a handle in an all-gather.
const HANDLE_LEN: usize = 4096;

/// Where the root and the new ranks meet. The root is rank 0 there.
#[derive(Clone)]
pub struct Meeting(Box<Builder>);

impl Meeting {
    /// `builder` has the id. `rank` is a new one's, or `None` for the root.
    pub fn new(builder: Builder, [old, new]: [usize; 2], rank: Option<usize>) -> Self {
        let place = rank.map_or(0, |rank| rank - old + 1);
        Self(Box::new(builder.rank(place).size(new - old + 1)))
    }

    /// Gives all the handles. Only the root has those of the `old` ranks.
    fn hold(&self, world: &World, mut old: Vec<Handle>) -> Result<Vec<Handle>> {
        let met = self.0.gather_handles(&world.handle())?;
        old.extend_from_slice(&met[1..]);
        let group = world.form(&met)?;
        let all = broadcast(&group, 0, Ok(old))?;
        Ok(group.barrier().map(|()| all)?)
    }

    /// For a new rank.
    pub fn join(&self, world: &World) -> Result<Group> {
        Ok(world.form(&self.hold(world, Vec::new())?)?)
    }
}

/// A rank's offer to be the root.
#[derive(Clone)]
pub struct Bid {
    meeting: Meeting,
    weight: u8,
}

impl Bid {
    /// As in NCCL, the id that counts is the one that a rank has `made`, and no rank of the communicator need give it.
    /// So one that is `given` may be from an earlier growth, and weighs less.
    pub fn new(
        made: Option<UniqueId>,
        given: Option<UniqueId>,
        meeting: impl FnOnce(&UniqueId) -> Result<Meeting>,
    ) -> Result<Option<Self>> {
        let weight = made.as_ref().map_or(1, |it| 2 + u8::from(given.as_ref() == Some(it)));
        made.or(given).map(|id| Ok(Self { meeting: meeting(&id)?, weight })).transpose()
    }
}

/// For a rank of `parent`. The weightiest bid makes the root. The growth's `number` tells it from one that was aborted.
pub fn grow(world: &World, parent: &Group, number: u64, bid: Option<&Bid>) -> Result<Group> {
    // It can run collectives, whatever has become of the parent's.
    let group = parent.subgroup_tagged(&Vec::from_iter(0..parent.size()), number)?;
    let mut own =
        format!("{}{:HANDLE_LEN$}", bid.map_or(0, |it| it.weight), world.handle().to_string());
    own.truncate(1 + HANDLE_LEN);
    let mut all = vec![0; own.len() * group.size()];
    group.run(Collective::AllGather { counts: None }, own.as_bytes(), &mut all)?;
    let weights = all.chunks(own.len()).map(|it| it[0]).enumerate();
    let unmade = || Failure::argument("no rank of the communicator has called ncclCommGetUniqueId");
    let (root, _) = weights.filter(|it| it.1 != b'0').max_by_key(|it| it.1).ok_or_else(unmade)?;
    let old = all.chunks(own.len()).map(|it| String::from_utf8_lossy(&it[1..]).parse());
    let old = old.collect::<byway::Result<_>>()?;
    let bid = bid.filter(|_| group.rank() == root);
    let met = bid.map_or(Ok(Vec::new()), |it| it.meeting.hold(world, old));
    Ok(world.form(&broadcast(&group, root, met)?)?)
}

/// If the root has none, that is an error on every rank.
fn broadcast(group: &Group, root: usize, handles: Result<Vec<Handle>>) -> Result<Vec<Handle>> {
    let lines = handles.iter().flatten().map(|it| format!("{it}\n"));
    let mut text = lines.collect::<String>().into_bytes();
    let mut len = [text.len()];
    group.broadcast(&mut len, root)?;
    handles?;
    if len == [0] {
        return Err(Failure::new(
            ncclRemoteError,
            format!("rank {root} has not met the new ranks, and its own error says why"),
        ));
    }
    text.resize(len[0], 0);
    group.broadcast(&mut text, root)?;
    Ok(String::from_utf8_lossy(&text).lines().map(str::parse).collect::<byway::Result<_>>()?)
}
