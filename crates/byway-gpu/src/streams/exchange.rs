//! Enqueues the chunks of messages between pairs: those of a collective, and a program's own.

use std::collections::BTreeSet;
use std::ops::Range;

use byway_proto::stream::{Chunk, Message, SLOTS};
use byway_sys::cuda::{self, MemoryOp};

use super::doorbells;
use super::pair::{MARK, Pair, Pairs, Purpose};
use super::traffic::Traffic;
use crate::connection::Placement;
use crate::device::{Device, doorbell};
use crate::kernels::{Batch, Enqueuer, fresh_mark};

/// The most chunks in one step.
const CHUNKS: usize = 16;
/// So many batches can wait on one GPU at once, on different streams.
const BATCHES: usize = 6;
/// The most sequences whose ends one step leaves.
const ENDINGS: usize = 32;

/// A program's send or receive: its buffer's address, and its tag.
pub type StreamMessage = Message<(u64, u64)>;

/// The messages of one operation.
pub(super) struct Exchange<'a> {
    device: &'a Device,
    pairs: &'a Pairs,
    purpose: Purpose,
    sequence: usize,
    /// The members whose chunks are relayed, each with a slot that has been sent from.
    relayed: BTreeSet<(usize, usize)>,
    traffic: &'a mut Traffic,
}

impl<'a> Exchange<'a> {
    /// The pairs must have been set up.
    pub(super) fn new(
        device: &'a Device,
        pairs: &'a Pairs,
        purpose: Purpose,
        sequence: usize,
        traffic: &'a mut Traffic,
    ) -> Self {
        Self { device, pairs, purpose, sequence, relayed: BTreeSet::new(), traffic }
    }

    pub(super) fn traffic(&mut self) -> &mut Traffic {
        self.traffic
    }

    fn pair(&self, member: usize) -> &'a Pair {
        self.pairs.get(member, self.purpose).expect("it has been set up")
    }

    /// `slots` are those that the bytes go through.
    fn note(&mut self, peer: usize, sends: bool, len: usize, slots: Range<usize>) {
        let connection = self.pair(peer).connection();
        // Only the engine knows which of those chunks a NIC brings to the GPU.
        if connection.placement() != Placement::Nic {
            self.traffic.add(peer, connection.path(), sends, len);
        }
        if sends && connection.is_relayed() {
            self.relayed.extend(slots.map(|slot| (peer, slot)));
        }
    }

    /// Moves chunks of different slots, as steps. `describe` gives a message's address, and what its stamp
    /// says of it.
    pub(super) fn move_chunks<T>(
        &mut self,
        out: &mut Enqueuer,
        chunks: &[Chunk<T>],
        describe: impl Fn(&T) -> (u64, [u64; 2]),
    ) -> cuda::Result<()> {
        chunks.chunks(CHUNKS).try_for_each(|chunks| {
            let mut step = self.device.step(self.sequence);
            for chunk in chunks {
                let Message { peer, sends, ref place, .. } = chunk.message;
                let (address, what) = describe(place);
                self.note(peer, sends, chunk.len, chunk.slot..chunk.slot + 1);
                self.pair(peer).add(&mut step, chunk, address, what);
            }
            out.step(&step)
        })
    }

    /// In a fixed order, as steps: a lap to each peer, then a lap from each, and again.
    pub(super) fn in_laps(
        &mut self,
        out: &mut Enqueuer,
        messages: &[StreamMessage],
    ) -> cuda::Result<()> {
        let turns = self.purpose.ring(self.device.group().size()).turns(messages, 0..SLOTS);
        for lap in turns.chunks(SLOTS) {
            let sends = Vec::from_iter(lap.iter().flat_map(|it| &it.sends).copied());
            let receives = Vec::from_iter(lap.iter().flat_map(|it| &it.receives).copied());
            for chunks in [sends, receives] {
                self.move_chunks(out, &chunks, |&(address, tag)| (address, [tag, 0]))?;
            }
        }
        Ok(())
    }

    /// In whatever order the peers allow, by the batch kernel. `batch` has what else that is to do.
    pub(super) fn in_any_order(
        &mut self,
        out: &mut Enqueuer,
        messages: &[StreamMessage],
        mut batch: Batch,
    ) -> cuda::Result<()> {
        // The sends come first, each rank beginning with the one after it.
        let (own, size) = (self.device.group().own(), self.device.group().size());
        let mut by_channel: Vec<_> = messages.iter().collect();
        by_channel.sort_by_key(|message| (!message.sends, (size + message.peer - own) % size));
        for &Message { peer, sends, len, place: (address, tag) } in by_channel {
            let pair = self.pair(peer);
            batch.add(pair.channel(sends), address, len, tag, pair.chunk_len(len));
            self.note(peer, sends, len, 0..pair.ring().chunks(len).min(SLOTS));
        }
        let pairs = || messages.iter().map(|it| self.pair(it.peer));
        if pairs().any(doorbells::are_used_by) && !pairs().any(Pair::is_wide) {
            batch.wait_at(
                self.device.status().address(doorbell(self.sequence)),
                self.sequence as u32,
            );
        }
        // Which other ranks are on this GPU is not known here, so all may be.
        let is_shared = pairs().any(|it| it.connection().is_on_one_gpu());
        let most_blocks =
            self.device.resident_blocks(BATCHES.max(if is_shared { size } else { 0 }));
        out.batch(&batch, &self.device.step(self.sequence), most_blocks)
    }

    /// Waits until the host has taken over what was sent, so that it outlives this process. Then poisons
    /// the outputs if the group has failed, and ends the operation.
    pub(super) fn finish(
        self,
        out: &mut Enqueuer,
        outputs: impl Iterator<Item = (u64, usize)>,
        ending: &[(u64, u64)],
    ) -> cuda::Result<()> {
        for &(member, slot) in &self.relayed {
            let pair = self.pair(member);
            let flag = pair.page().address(pair.awaited(true, slot));
            out.operate(MemoryOp::write(flag + MARK as u64, fresh_mark(1)));
            out.operate(MemoryOp::wait_for(flag, 1));
            out.operate(MemoryOp::write(flag + MARK as u64, 0));
        }
        let (mut step, (first, rest)) =
            (self.device.step(self.sequence), ending.split_at(ending.len().min(ENDINGS)));
        outputs.for_each(|(address, len)| step.add_poison(address, len));
        step.leaves.extend(first);
        out.step(&step)?;
        rest.iter().for_each(|&(to, value)| out.operate(MemoryOp::write(to, value)));
        Ok(())
    }
}
