//! All of a path: it moves host memory in notes, a chunk for each that the receiver asks for.

use std::collections::HashMap;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use byway_proto::Malformed;
use byway_proto::frame::{MoveId, Side};
use byway_proto::route::Memory;
use byway_transport::memory::Region;
use byway_transport::paths::{Job, Mover, MoverContext, Origin, Provider};
use byway_transport::proof::decode;

const CHUNK: usize = 15 << 10;

/// The bytes that have come to this process by it.
pub static RECEIVED: AtomicUsize = AtomicUsize::new(0);

pub static TOY: Provider = Provider {
    prove: |proof| {
        // It is slower than the wire that it rides on.
        proof.never_demote();
        proof.by_messages()
    },
    ..Provider::mover("toy", Memory::Host, |_| Ok(Box::new(Toy::default())))
};

/// What is left of each move, by side.
#[derive(Default)]
struct Toy([HashMap<(u64, u32, u32), Region>; 2]);

fn key(id: MoveId) -> (u64, u32, u32) {
    (id.message, id.part, id.round)
}

impl Mover for Toy {
    fn receive(&mut self, job: Job, cx: &mut MoverContext) {
        self.0[Side::Receiver as usize].insert(key(job.id), job.region);
        cx.start(&job, &());
    }

    fn send(&mut self, job: Job, _: &[u8], cx: &mut MoverContext) -> Result<(), Malformed> {
        self.0[Side::Sender as usize].insert(key(job.id), job.region);
        self.note(Side::Sender, job.id, &[], cx)
    }

    fn note(
        &mut self,
        side: Side,
        id: MoveId,
        note: &[u8],
        cx: &mut MoverContext,
    ) -> Result<(), Malformed> {
        let Some(left) = self.0[side as usize].remove(&key(id)) else { return Ok(()) };
        let (mut chunk, rest) = (left.part(0, CHUNK), left.part(left.len().min(CHUNK), usize::MAX));
        if rest.len() > 0 {
            self.0[side as usize].insert(key(id), rest);
        }
        if side == Side::Sender {
            cx.note(Side::Receiver, id, &chunk.bytes());
            return Ok(());
        }
        chunk.bytes_mut().copy_from_slice(decode(note)?);
        RECEIVED.fetch_add(chunk.len(), Relaxed);
        match rest.len() {
            0 => cx.landed(id, Origin::Handed),
            _ => cx.note(Side::Sender, id, &()),
        }
        Ok(())
    }

    fn stop(&mut self, side: Side, message: u64, _: &mut MoverContext) {
        self.0[side as usize].retain(|key, _| key.0 != message);
    }
}
