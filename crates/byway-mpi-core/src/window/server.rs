//! The thread that carries out other ranks' orders on this rank's part of a window, one at a time.

use std::collections::VecDeque;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use byway::{Element, ErrorKind, front};
use byway_base::thread;
use rustc_hash::FxHashMap;

use super::exposed::Exposed;
use super::order::{Action, LockKind, ORDER, ORDER_LEN, Order};
use super::update::update;
use crate::comm::Comm;
use crate::error::{Error, Result};
use crate::memory::Scratch;
use crate::packed::Packed;

/// A lock is granted in the order of asking.
#[derive(Default)]
struct Locks {
    holders: FxHashMap<usize, LockKind>,
    /// Each with the tag of its order.
    waiting: VecDeque<(usize, LockKind, u64)>,
}

impl Locks {
    fn grant_next(&mut self) -> Option<(usize, u64)> {
        let held = self.holders.values().next().copied();
        let can_join =
            |it: &mut (_, _, _)| held.is_none_or(|held| [held, it.1] == [LockKind::Shared; 2]);
        let (origin, kind, tag) = self.waiting.pop_front_if(can_join)?;
        self.holders.insert(origin, kind);
        Some((origin, tag))
    }
}

struct Server<'a> {
    group: &'a byway::Group,
    exposed: &'a Exposed,
    locks: Locks,
    /// Each origin's first error since its last flush.
    errors: FxHashMap<usize, Error>,
}

pub(super) fn start(comm: Comm, exposed: Arc<Exposed>) -> Result<JoinHandle<()>> {
    Ok(thread::spawn("byway-window", move || {
        thread::become_server();
        let Ok(group) = comm.context().main() else { return };
        let mut server = Server {
            group,
            exposed: &exposed,
            locks: Locks::default(),
            errors: FxHashMap::default(),
        };
        // A rank that has died may have held a lock, so everybody's calls on the window end, and say why.
        if let Err(error) = server.run() {
            front::abort_because(group, error);
        }
    })?)
}

/// It ends the server.
fn fatal(error: impl ToString) -> byway::Error {
    byway::Error::new(
        ErrorKind::Aborted,
        format!("a window can no longer be served: {}", error.to_string()),
    )
}

impl Server<'_> {
    fn run(&mut self) -> byway::Result<()> {
        let mut received = vec![0; ORDER_LEN];
        loop {
            let status = self.group.recv_timeout(&mut received, None, ORDER, Duration::MAX)?;
            let (origin, long) = (status.peer, &mut None);
            let mut order: Order = postcard::from_bytes(&received[..status.len]).map_err(fatal)?;
            if let Action::Long(len) = order.action {
                order = postcard::from_bytes(long.insert(self.receive(len, origin, order.tag)?))
                    .map_err(fatal)?;
            }
            if matches!(order.action, Action::Stop) {
                return Ok(());
            }
            if let Err(error) = self.carry_out(origin, order)? {
                self.errors.entry(origin).or_insert(error);
            }
            while let Some((origin, tag)) = self.locks.grant_next() {
                self.group.send(&[0u8; 0], origin, tag + 1)?;
            }
        }
    }

    fn receive(&self, len: usize, origin: usize, tag: u64) -> byway::Result<Scratch> {
        let mut data = Scratch::new(len).map_err(fatal)?;
        self.group.recv(&mut *data, origin, tag).map(|_| data)
    }

    /// The inner error is the origin's own.
    fn carry_out(&mut self, origin: usize, Order { tag, action }: Order) -> byway::Result<Result> {
        let exposed = self.exposed.hold();
        let answer = |bytes: &[u8]| self.group.send(bytes, origin, tag + 1).map(drop);
        Ok(match action {
            Action::Put(runs, []) => match exposed
                .find(&runs)
                .and_then(|(it, memory)| Packed::of(&it, memory, false))
            {
                Ok(packed) => {
                    // SAFETY: it is kept until the call has returned.
                    self.group.recv(&mut unsafe { packed.lend(Element::Opaque) }, origin, tag)?;
                    packed.unpack(usize::MAX)
                }
                Err(error) => {
                    // A receive with no room drops the data.
                    let _ = self.group.recv(&mut [0u8; 0], origin, tag);
                    Err(error)
                }
            },
            Action::Put(runs, bytes) => {
                exposed.find(&runs).and_then(|(it, memory)| it.unpack_to(memory, bytes))
            }
            Action::Get(runs) => {
                match exposed.find(&runs).and_then(|(it, memory)| Packed::of(&it, memory, true)) {
                    Ok(packed) => {
                        // SAFETY: it is kept until the call has returned.
                        let raw = unsafe { packed.lend(Element::Opaque) };
                        self.group.send(&raw, origin, tag + 1).map(|_| Ok(()))?
                    }
                    Err(error) => answer(&[]).map(|()| Err(error))?,
                }
            }
            Action::Update { runs, change, operand, operand_len, fetches } => {
                let data = (operand_len > operand.len())
                    .then(|| self.receive(operand_len, origin, tag))
                    .transpose()?;
                let old = exposed.find(&runs).and_then(|(target, memory)| {
                    let mut old = Scratch::new(if fetches { target.size() } else { 0 })?;
                    update(&target, memory, (change, data.as_deref().unwrap_or(operand)), &mut old)
                        .map(|()| old)
                });
                if fetches {
                    answer(old.as_deref().unwrap_or_default())?;
                }
                old.map(drop)
            }
            Action::Lock(kind) => {
                self.locks.waiting.push_back((origin, kind, tag));
                Ok(())
            }
            Action::Flush { unlocks } => {
                if unlocks {
                    self.locks.holders.remove(&origin);
                }
                Ok(answer(&postcard::to_stdvec(&self.errors.remove(&origin)).map_err(fatal)?)?)
            }
            Action::Long(_) | Action::Stop => return Err(fatal("an order is out of place")),
        })
    }
}
