//! Carries the chunks of a pair that shares no memory, as messages. Each slot is on its own, with
//! its own tag. So a failover happens below the slots, and no stream sees it.

use std::time::Duration;

use byway_base::error::Error;
use byway_engine::collective::digest;
use byway_engine::{Engine, GroupHandle, OpId, Space, Transfer};
use byway_proto::frame::Side;
use byway_proto::stream::SLOTS;

use super::pair::{ARRIVAL, CHUNK_LEN, EMPTY, FULL, HEADER_LEN, Pair};

pub(super) struct Relay<'a> {
    pair: &'a Pair,
    /// In the order of [`Pair::slots`].
    transfers: [Option<OpId>; 2 * SLOTS],
    /// Why a transfer has failed. That matters only once a stream waits for it.
    failure: Option<Error>,
}

impl<'a> Relay<'a> {
    pub(super) fn new(pair: &'a Pair) -> Self {
        Self { pair, transfers: Default::default(), failure: None }
    }

    pub(super) fn is_for(&self, pair: &Pair) -> bool {
        std::ptr::eq(self.pair, pair)
    }

    pub(super) fn failure_with(&self, member: usize) -> Option<Error> {
        self.failure.clone().filter(|_| self.pair.member() == member)
    }

    /// Returns whether anything happened.
    pub(super) fn poll(&mut self, group: &GroupHandle, engine: &mut Engine) -> bool {
        let (pair, page, slot_len, mut moved) =
            (self.pair, self.pair.page(), self.pair.ring().slot, false);
        for ((sends, slot), transfer) in Pair::slots().zip(&mut self.transfers) {
            let control = pair.control(sends, slot);
            let handed = control + if sends { FULL } else { EMPTY };
            if transfer.is_none() && page.flag(handed) != 0 {
                page.set_flag(handed, 0);
                let (side, len) = if sends {
                    (Side::Sender, page.get(control + CHUNK_LEN) as usize)
                } else {
                    (Side::Receiver, slot_len)
                };
                // SAFETY: the stream has handed the slot over, and gets it back only below. The pair
                // outlives the transfer, which `stop` ends.
                let parts = unsafe {
                    [
                        page.lend(control, HEADER_LEN),
                        pair.connection().lend(pair.receiver(sends), slot * slot_len, len),
                    ]
                };
                let tag =
                    digest([u64::from_be_bytes(*b"relayed!"), pair.purpose() as u64, slot as u64]);
                // In this space it ends when the group fails.
                let new = Transfer::new(
                    group.id(),
                    group.key(Space::Collectives, side, pair.member(), tag),
                    parts.into_iter().collect(),
                );
                let op = if sends { engine.post_send(new, &[]) } else { engine.post_receive(new) };
                engine.set_polled(op, true);
                (*transfer, moved) = (Some(op), true);
            }
            if let Some(op) = transfer.take_if(|op| engine.has_ended(*op)) {
                match engine.take_result(op) {
                    Ok(status) => {
                        let arrivals = pair.connection().arrivals(status.path);
                        page.set(control + ARRIVAL, arrivals + (slot * slot_len) as u64);
                        page.set_flag(pair.awaited(sends, slot), 1);
                    }
                    Err(error) => drop(self.failure.get_or_insert(error)),
                }
                moved = true;
            }
        }
        moved
    }

    pub(super) fn stop(self, group: &GroupHandle) {
        for op in self.transfers.into_iter().flatten() {
            let mut engine = group.engine().lock();
            engine.set_polled(op, false);
            // Nobody waits for it any more.
            let _ = group.engine().finish(engine, op, Duration::ZERO);
        }
    }
}
