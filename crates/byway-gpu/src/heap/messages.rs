//! The proxies' messages: sent without waiting, and received from each rank in order.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use byway_base::error::{Error, Result};
use byway_engine::{Engine, GiveUp, GroupHandle, OpId, Parts, Space, Transfer};
use byway_proto::frame::Side;
use byway_proto::matching::Key;
use byway_transport::memory::Region;
use byway_transport::paths::Activity;

use super::wire::LONGEST;

/// The batches that may be on their way to one rank.
pub(super) const WINDOW: usize = 16;
/// The tag of the empty message by which a rank says that it exits in good order, without closing its heap.
pub const LEAVING: u64 = Tag::Leaving as u64;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Tag {
    Batch,
    Reply,
    Leaving,
}

/// A send or a receive, and the bytes that it has borrowed.
type UnderWay = (OpId, Tag, Vec<u8>);

/// Its group has all ranks, in the world's order.
pub(super) struct Messages<'g> {
    group: &'g GroupHandle,
    /// `None` once no message can come.
    claim: Option<OpId>,
    /// By rank, so that a slow one holds up no other.
    arriving: BTreeMap<usize, VecDeque<UnderWay>>,
    leaving: Vec<UnderWay>,
}

fn post_claim(group: &GroupHandle, engine: &mut Engine) -> OpId {
    let key = Key { context: group.id().context(Space::Messages), source: None, tag: None };
    engine.post_claim(Transfer::new(group.id(), key, Parts::new()))
}

impl<'g> Messages<'g> {
    pub(super) fn new(group: &'g GroupHandle) -> Self {
        let claim = Some(post_claim(group, &mut group.engine().lock()));
        Self { group, claim, arriving: BTreeMap::new(), leaving: Vec::new() }
    }

    pub(super) fn is_busy(&self) -> bool {
        !self.arriving.is_empty() || !self.leaving.is_empty()
    }

    /// Drives the engine once, and says whether anything moved.
    pub(super) fn step(&self) -> bool {
        self.group.engine().step(&mut self.group.engine().lock()) == Activity::Moved
    }

    fn transfer(&self, side: Side, rank: usize, tag: Tag, bytes: &mut [u8]) -> Transfer {
        // SAFETY: the bytes are kept beside their operation until it has ended, which the drop waits for.
        let region = unsafe { Region::new(bytes.as_mut_ptr() as u64, bytes.len(), None) };
        Transfer::new(
            self.group.id(),
            self.group.key(Space::Messages, side, rank, tag as u64),
            Parts::from_buf([region]),
        )
    }

    pub(super) fn send(&mut self, rank: usize, tag: Tag, mut bytes: Vec<u8>) {
        let op = self
            .group
            .engine()
            .lock()
            .post_send(self.transfer(Side::Sender, rank, tag, &mut bytes), &[]);
        self.leaving.push((op, tag, bytes));
    }

    /// What has arrived whole since the last call. It fails if a batch could not be sent.
    pub(super) fn collect(&mut self) -> Result<Vec<(usize, Tag, Vec<u8>)>> {
        let (mut engine, mut whole) = (self.group.engine().peek(), Vec::new());
        while let Some(at) = self.leaving.iter().position(|it| engine.has_ended(it.0)) {
            let (op, tag, _) = self.leaving.swap_remove(at);
            // A rank that has gone needs no reply.
            engine
                .take_result(op)
                .map(drop)
                .or_else(|it| if tag == Tag::Reply { Ok(()) } else { Err(it) })?;
        }
        while let Some(claim) = self.claim.take_if(|it| engine.has_ended(*it))
            && let Ok((message, envelope)) = engine.take_claim(claim)
        {
            let (rank, tag) = (
                envelope.source,
                [Tag::Batch, Tag::Reply, Tag::Leaving].get(envelope.tag as usize),
            );
            let waiting = self.arriving.get(&rank).map_or(0, VecDeque::len);
            let Some(&tag) = tag.filter(|_| envelope.len() <= LONGEST && waiting <= 2 * WINDOW)
            else {
                return Err(Error::peer_gone(rank, "it broke the symmetric heap's protocol"));
            };
            let mut bytes = vec![0; envelope.len()];
            self.group.engine().wake_sleeper(&mut engine);
            let op = engine
                .receive_claimed(message, self.transfer(Side::Receiver, rank, tag, &mut bytes));
            self.arriving.entry(rank).or_default().push_back((op, tag, bytes));
            self.claim = Some(post_claim(self.group, &mut engine));
        }
        for (&rank, queue) in &mut self.arriving {
            while let Some((op, tag, bytes)) = queue.pop_front_if(|it| engine.has_ended(it.0)) {
                engine.take_result(op)?;
                whole.push((rank, tag, bytes));
            }
        }
        self.arriving.retain(|_, queue| !queue.is_empty());
        Ok(whole)
    }
}

impl Drop for Messages<'_> {
    fn drop(&mut self) {
        let shared = self.group.engine();
        for op in
            self.arriving.values().flatten().chain(&self.leaving).map(|it| it.0).chain(self.claim)
        {
            let mut engine = shared.lock();
            engine.give_up(op, GiveUp::Dropped);
            let _ = shared.finish(engine, op, Duration::MAX);
        }
    }
}
