//! One end of a connection, with its requests.

use std::ops::Range;
use std::sync::Arc;

use byway::connections::Connection;
use byway::{RawBuffer, Result};

use crate::abi::NCCL_NET_MAX_REQUESTS;
use crate::bounce::Bounce;
use crate::network::Network;

struct Request {
    number: u64,
    /// Where NCCL's buffer begins.
    address: usize,
    bounce: Option<Bounce>,
}

/// Its alignment leaves room for a slot's number in its address.
#[repr(align(32))]
pub struct Comm {
    // Declared first, so that its messages have ended before their buffers are freed.
    connection: Connection,
    slots: [Option<Request>; NCCL_NET_MAX_REQUESTS],
    spares: Vec<Vec<u8>>,
    _network: Arc<Network>,
}

const _: () = assert!(align_of::<Comm>() == NCCL_NET_MAX_REQUESTS);

impl Comm {
    pub fn new(connection: Connection, network: Arc<Network>) -> Self {
        Self { connection, slots: Default::default(), spares: Vec::new(), _network: network }
    }

    /// Memory for a bounce buffer, which may have no room yet.
    pub fn take_spare(&mut self) -> Vec<u8> {
        self.spares.pop().unwrap_or_default()
    }

    /// Gives the request's slot, or `None` if all are taken.
    pub fn post(
        &mut self,
        address: usize,
        buffer: RawBuffer,
        bounce: Option<Bounce>,
    ) -> Result<Option<usize>> {
        let Some(slot) = self.slots.iter().position(Option::is_none) else { return Ok(None) };
        self.slots[slot] = Some(Request { number: self.connection.post(buffer)?, address, bounce });
        Ok(Some(slot))
    }

    /// After an abort NCCL frees its buffers before it closes, with requests still open.
    pub fn release(&mut self, memory: &Range<usize>) {
        if self.slots.iter().flatten().any(|it| memory.contains(&it.address)) {
            self.connection.stop();
        }
    }

    /// Gives the message's length once it has ended, and then frees the slot.
    pub fn test(&mut self, slot: usize) -> Result<Option<usize>> {
        let number = self.slots[slot].as_ref().expect("NCCL tests only open requests").number;
        let Some(len) = self.connection.test(number)? else { return Ok(None) };
        if let Some(bounce) = self.slots[slot].take().and_then(|it| it.bounce) {
            // SAFETY: the receive has written that much.
            self.spares.push(unsafe { bounce.deliver(len) });
        }
        Ok(Some(len))
    }
}
