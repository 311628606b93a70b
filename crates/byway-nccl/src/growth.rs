//! `ncclCommGrow`. One rank of the communicator, the *root*, meets the new ranks at the unique id. It passes the
//! handles on to both sides, and then all form one group.

use byway::{Builder, Collective, Group, Handle, World};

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

/// For a rank of `parent`, of which the first that has a `meeting` is the root.
pub fn grow(world: &World, parent: &Group, meeting: Option<&Meeting>) -> Result<Group> {
    // It can run collectives, whatever has become of the parent's.
    let group = parent.subgroup(&Vec::from_iter(0..parent.size()))?;
    let mut own =
        format!("{}{:HANDLE_LEN$}", u8::from(meeting.is_some()), world.handle().to_string());
    own.truncate(1 + HANDLE_LEN);
    let mut all = vec![0; own.len() * group.size()];
    group.run(Collective::AllGather { counts: None }, own.as_bytes(), &mut all)?;
    let root = all.chunks(own.len()).position(|it| it[0] == b'1');
    let root = root
        .ok_or_else(|| Failure::argument("no rank of the communicator has given the unique id"))?;
    let old = all.chunks(own.len()).map(|it| String::from_utf8_lossy(&it[1..]).parse());
    let old = old.collect::<byway::Result<_>>()?;
    let met =
        meeting.filter(|_| group.rank() == root).map_or(Ok(Vec::new()), |it| it.hold(world, old));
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
