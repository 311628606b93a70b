//! Carries the chunks of a pair that shares no memory, as messages. Each slot is on its own, with
//! its own tag. So a failover happens below the slots, and no stream sees it. Slots on a GPU have
//! only `gpudirect` below them.

use std::sync::Arc;
use std::time::Duration;

use byway_proto::stream::SLOTS;

use super::Core;
use super::circle::Circle;
use super::pair::{CHUNK_LEN, EMPTY, FULL, HEADER_LEN, Pair};
use crate::collectives::digest;
use crate::engine::{Engine, OpId};
use crate::error::Error;

pub(super) struct Relay {
    pub pair: Arc<Pair>,
    /// In the order of [`Pair::slots`].
    transfers: [Option<OpId>; 2 * SLOTS],
    /// Why a transfer has failed. That matters only once a stream waits for it.
    pub broken: Option<Error>,
}

impl Relay {
    pub(super) fn new(pair: Arc<Pair>) -> Self {
        Self { pair, transfers: Default::default(), broken: None }
    }

    /// Returns whether anything happened.
    pub(super) fn turn(&mut self, core: &Core, engine: &mut Engine) -> bool {
        let (pair, mut moved) = (&*self.pair, false);
        let Circle { page, pinned, remote, .. } = &pair.circle;
        for ((sends, slot), transfer) in Pair::slots().zip(&mut self.transfers) {
            let control = pair.control(sends, slot);
            let handed = control + if sends { FULL } else { EMPTY };
            if transfer.is_none() && page.flag(handed) != 0 {
                page.set_flag(handed, 0);
                let len =
                    if sends { page.get(control + CHUNK_LEN) as usize } else { pair.ring.slot };
                let start = (pair.receiver(sends) * SLOTS + slot) * pair.ring.slot;
                // SAFETY: the stream has handed the slot over, and gets it back only below. The pair
                // outlives the transfer, which `stop` ends.
                let parts = unsafe {
                    let chunk = match remote {
                        Some(windows) => windows.lend(start, len),
                        None => pinned.as_ref().expect("it is apart").lend(start, len),
                    };
                    [page.lend(control, HEADER_LEN), chunk]
                };
                let tag =
                    digest([u64::from_be_bytes(*b"relayed!"), pair.purpose as u64, slot as u64]);
                let posted = core.transfer(pair.member, sends, tag, parts.into_iter().collect());
                (*transfer, moved) = (Some(engine.post_relayed(posted, sends)), true);
            }
            if let Some(op) = transfer.take_if(|op| engine.has_ended(*op)) {
                match engine.take_result(op) {
                    Ok(_) => page.set_flag(pair.awaited(sends, slot), 1),
                    Err(error) => drop(self.broken.get_or_insert(error)),
                }
                moved = true;
            }
        }
        moved
    }

    pub(super) fn stop(self, core: &Core) {
        for op in self.transfers.into_iter().flatten() {
            let mut engine = core.shared.lock();
            engine.reclaim(op);
            // Nobody waits for it any more.
            let _ = core.shared.finish(engine, op, Duration::ZERO);
        }
    }
}
