//! What the engine does for the transport's threads, which connect to peers and prove their routes.

use std::time::Duration;

use byway_base::clock::Instant;
use byway_base::error::{Error, Result};
use byway_proto::frame::MAX_NOTE;
use byway_proto::matching::Key;
use byway_transport::memory::Region;
use byway_transport::paths::{Path, Transfers};
use byway_transport::{Handler, Pair, PeerEvent};

use super::{Guard, SharedEngine};
use crate::group::{CONTROL, GroupId};
use crate::op::{GiveUp, OpId, Parts, Transfer};

fn transfer(peer: usize, tag: u64, region: Region, proving: Option<Path>) -> Transfer {
    let key = Key { context: CONTROL, source: Some(peer as u32), tag: Some(tag) };
    Transfer { proving, ..Transfer::new(GroupId::WORLD, key, Parts::from_buf([region])) }
}

impl SharedEngine {
    /// The peer may have been added to the table of addresses since the engine was made.
    fn lock_for(&self, peer: usize) -> Guard<'_> {
        let mut engine = self.lock();
        engine.grow(peer + 1);
        engine
    }
}

impl Handler for SharedEngine {
    fn change_pair(&self, peer: usize, change: &mut dyn FnMut(&mut Pair)) {
        self.lock_for(peer).change_pair(peer, change);
    }

    fn on_event(&self, peer: usize, event: PeerEvent) {
        self.lock_for(peer).on_peer_event(peer, event);
    }

    fn exchange(&self, peer: usize, tag: u64, bytes: &[u8]) -> Result<Vec<u8>> {
        let mut answer = vec![0; MAX_NOTE];
        // SAFETY: `answer` is left alone until the receive has ended, below.
        let region = unsafe { Region::new(answer.as_mut_ptr() as u64, answer.len(), None) };
        let mut engine = self.lock();
        engine.send_control(peer, tag, bytes)?;
        let id = engine.post_receive(transfer(peer, tag, region, None));
        answer.truncate(self.finish(engine, id, Duration::MAX)?.len);
        Ok(answer)
    }

    unsafe fn begin_transfers(
        &self,
        peer: usize,
        tag: u64,
        path: Path,
        [from, into]: [Region; 2],
    ) -> Box<dyn Transfers + '_> {
        let mut engine = self.lock();
        let receive = engine.post_receive(transfer(peer, tag, into, Some(path)));
        let send = engine.post_send(transfer(peer, tag, from, Some(path)), &[]);
        Box::new(ProofTransfers { shared: self, ops: [receive, send] })
    }
}

struct ProofTransfers<'a> {
    shared: &'a SharedEngine,
    ops: [OpId; 2],
}

impl Transfers for ProofTransfers<'_> {
    fn wait(&self, timeout: Duration) -> bool {
        let deadline = Instant::now() + timeout;
        self.ops
            .iter()
            .all(|&id| self.shared.await_op(self.shared.lock(), id, deadline - Instant::now()).1)
    }

    fn end(self: Box<Self>) -> Vec<Error> {
        self.ops
            .iter()
            .for_each(|&id| self.shared.lock().give_up(id, GiveUp::TimedOut(Duration::ZERO)));
        self.ops
            .iter()
            .filter_map(|&id| self.shared.finish(self.shared.lock(), id, Duration::MAX).err())
            .collect()
    }
}
