//! The two ends of a connection. Each has a group of its own, so that closing it discards what it has not received.
//!
//! A message's tag is its number, so none can ever land in another's buffer. Two empty messages go in the groups'
//! forming space: the sender's first has its group's id for a tag, and each end's last has the number of messages that
//! it has completed.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use byway_base::error::{Error, ErrorKind, Result};
use byway_engine::{
    Engine, GiveUp, GroupId, Member, OpId, Parts, RankMap, SharedEngine, Space, Transfer,
};
use byway_proto::frame::Side;
use byway_proto::matching::Key;
use byway_transport::memory::Region;

use crate::buffer::RawBuffer;
use crate::buffer::sealed::Readable;

fn empty_message(group: GroupId, to: GroupId, peer: Option<usize>, tag: Option<u64>) -> Transfer {
    let key = Key { context: to.context(Space::Forming), source: peer.map(|it| it as u32), tag };
    // SAFETY: it has no bytes.
    let nothing = unsafe { Region::new(std::ptr::dangling::<u8>() as u64, 0, None) };
    Transfer::new(group, key, Parts::from_buf([nothing]))
}

/// Sends `number` as the tag of an empty message. The send belongs to the world's group, so it outlives
/// the connection's.
fn tell(engine: &mut Engine, peer: usize, to: GroupId, number: u64) {
    let op = engine.post_send(empty_message(GroupId::WORLD, to, Some(peer), Some(number)), &[]);
    engine.detach(op);
}

/// Gives an operation up unless it has ended, and returns whether it succeeded. Its buffer is free afterwards.
fn end(shared: &SharedEngine, op: OpId) -> bool {
    let mut engine = shared.lock();
    if !engine.has_ended(op) {
        engine.give_up(op, GiveUp::Dropped);
    }
    shared.finish(engine, op, Duration::MAX).is_ok()
}

/// Waits for one connection. It has nothing posted, since NCCL abandons the listeners of a start that is aborted.
pub struct Listener {
    shared: Arc<SharedEngine>,
    id: GroupId,
    has_accepted: bool,
}

impl Listener {
    pub(super) fn new(shared: &Arc<SharedEngine>) -> Result<Self> {
        let id = shared.peek().reserve_group()?;
        Ok(Self { shared: shared.clone(), id, has_accepted: false })
    }

    pub(super) fn id(&self) -> GroupId {
        self.id
    }

    /// `None` while nobody has connected.
    pub fn accept(&mut self) -> Result<Option<Connection>> {
        if self.has_accepted {
            return Err(Error::new(ErrorKind::Limit, "a listener accepts only one connection"));
        }
        let (id, mut engine) = (self.id, self.shared.lock());
        self.shared.step(&mut engine);
        let any = Key { context: id.context(Space::Forming), source: None, tag: None };
        let Some((_, first)) = engine.probe(id, &any, false)? else { return Ok(None) };
        let op = engine.post_receive(empty_message(id, id, Some(first.source), None));
        engine.detach(op);
        self.has_accepted = true;
        let ids = [id, GroupId(first.tag as u32 % GroupId::END)];
        Ok(Some(Connection::open(&self.shared, &mut engine, Side::Receiver, first.source, ids)))
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        // A sender that has connected already is told of the end.
        if self.shared.is_own() && !self.has_accepted && !matches!(self.accept(), Ok(Some(_))) {
            self.shared.lock().destroy_group(self.id);
        }
    }
}

/// What is known of the other end's closing.
enum Closure {
    Awaited(OpId),
    /// It had completed this many messages.
    After(u64),
    /// Its process has gone, which fails the messages by itself.
    Unsaid,
}

/// Carries messages one way, in order. Dropping it gives up those that are under way, and the other end's that have
/// no counterpart fail.
pub struct Connection {
    shared: Arc<SharedEngine>,
    side: Side,
    peer: usize,
    /// This end's group, and the other's.
    ids: [GroupId; 2],
    /// The messages that have not been seen to end, with their numbers.
    pending: VecDeque<(u64, OpId)>,
    posted: u64,
    /// The first message that has failed, and why.
    failure: Option<(u64, Error)>,
    closure: Closure,
}

impl Connection {
    /// `None` while the pair is being set up.
    pub(super) fn dial(
        shared: &Arc<SharedEngine>,
        peer: usize,
        listener: GroupId,
    ) -> Result<Option<Self>> {
        let mut engine = shared.lock();
        engine.check_present(peer)?;
        engine.dial(peer);
        shared.step(&mut engine);
        if !engine.pair(peer).is_open() {
            return Ok(None);
        }
        let id = engine.reserve_group()?;
        tell(&mut engine, peer, listener, id.0.into());
        Ok(Some(Self::open(shared, &mut engine, Side::Sender, peer, [id, listener])))
    }

    fn open(
        shared: &Arc<SharedEngine>,
        engine: &mut Engine,
        side: Side,
        peer: usize,
        ids: [GroupId; 2],
    ) -> Self {
        let own = shared.worker().rank();
        let member = |(rank, id)| Member { rank, id, host: rank };
        let members = [own, peer].into_iter().zip(ids).take(1 + usize::from(peer != own));
        engine
            .open_group(ids[0], Arc::new(RankMap::new(members.map(member).collect(), own, false)));
        let last = engine.post_receive(empty_message(ids[0], ids[0], Some(peer), None));
        let (pending, posted, failure) = Default::default();
        let (shared, closure) = (shared.clone(), Closure::Awaited(last));
        Self { shared, side, peer, ids, pending, posted, failure, closure }
    }

    /// Starts the next send or receive, and gives its number. A receive's buffer may be longer than the message.
    pub fn post(&mut self, buffer: RawBuffer) -> Result<u64> {
        self.check()?;
        let (number, to) = (self.posted, self.ids[usize::from(self.side == Side::Sender)]);
        let (context, source) = (to.context(Space::Messages), Some(self.peer as u32));
        // SAFETY: a raw buffer is lent until its operation has ended.
        let parts = Parts::from_buf([unsafe { buffer.lend().region() }?]);
        let transfer =
            Transfer::new(self.ids[0], Key { context, source, tag: Some(number) }, parts);
        let mut engine = self.shared.lock();
        self.shared.note_activity();
        let op = match self.side {
            Side::Sender => engine.post_send(transfer, &[]),
            Side::Receiver => engine.post_receive(transfer),
        };
        self.pending.push_back((number, op));
        self.posted += 1;
        Ok(number)
    }

    /// Makes some progress. Gives the message's length once it has ended, and then forgets it.
    pub fn test(&mut self, number: u64) -> Result<Option<usize>> {
        self.check()?;
        let at = self.pending.iter().position(|it| it.0 == number).expect("it is under way");
        let (op, mut engine) = (self.pending[at].1, self.shared.lock());
        if !engine.has_ended(op) {
            self.shared.step_for(&mut engine, self.peer);
        }
        if let Closure::Awaited(last) = self.closure
            && engine.has_ended(last)
        {
            let said = engine.take_result(last);
            self.closure = said.map_or(Closure::Unsaid, |it| Closure::After(it.tag));
        }
        let result = match self.closure {
            _ if engine.has_ended(op) => {
                self.pending.remove(at);
                engine.take_result(op)
            }
            Closure::After(completed) if number >= completed => {
                Err(Error::new(ErrorKind::Aborted, ""))
            }
            _ => return Ok(None),
        };
        result.map(|status| Some(status.len)).map_err(|error| {
            let peer = self.shared.worker().shown(self.peer);
            let error = match error.kind() {
                ErrorKind::Aborted => {
                    error.reworded(format!("rank {peer} has closed the connection"))
                }
                _ => error,
            };
            self.failure.insert((number, error)).1.clone()
        })
    }

    /// Gives up the messages that are under way, if there are any, and then can only be dropped. Their buffers are free
    /// afterwards.
    pub fn stop(&mut self) {
        let pending = std::mem::take(&mut self.pending);
        if pending.is_empty() || !self.shared.is_own() {
            return;
        }
        let unfinished = pending.iter().filter(|it| !end(&self.shared, it.1)).map(|it| it.0);
        let first = unfinished.chain(self.failure.as_ref().map(|it| it.0)).min();
        let error =
            Error::new(ErrorKind::Cancelled, "the connection's messages have been given up");
        self.failure = Some((first.unwrap_or(self.posted), error));
    }

    fn check(&self) -> Result<()> {
        match &self.failure {
            _ if !self.shared.is_own() => Err(Error::forked()),
            Some((_, error)) => Err(error.clone()),
            None => Ok(()),
        }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        if !self.shared.is_own() {
            return;
        }
        self.stop();
        let completed = self.failure.as_ref().map(|it| it.0);
        if let Closure::Awaited(last) = self.closure {
            end(&self.shared, last);
        }
        let mut engine = self.shared.lock();
        engine.destroy_group(self.ids[0]);
        tell(&mut engine, self.peer, self.ids[1], completed.unwrap_or(self.posted));
    }
}
