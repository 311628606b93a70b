//! The parameter of the kernel in `batch.cuh`, which moves each message of a batch as its peer allows.

use byway_sys::cuda::{self, MemoryOp};
use smallvec::SmallVec;

use super::{BATCH, Enqueuer, Step, fresh_mark};

/// The most messages that one launch takes.
pub(crate) const MESSAGES: usize = 56;
/// The most slots that a ring has.
pub(crate) const MOST_SLOTS: usize = 32;
const POOL: usize = 8 * MESSAGES;
/// A rank's message to itself gets a block for so many bytes.
const COPIED: usize = 64 << 10;

/// One direction of a pair.
#[derive(Clone, Copy)]
pub(crate) struct Channel {
    /// The first slot's control: that whose flag this rank waits for, and that whose flag it raises.
    pub controls: [u64; 2],
    pub slots: u64,
    pub mark: u64,
    pub member: usize,
    pub sends: bool,
    /// Each control then says where its chunk has landed.
    pub is_relayed: bool,
    pub slot_count: usize,
    /// A power of two.
    pub slot_len: usize,
    /// The blocks that keep its link busy.
    pub most_blocks: usize,
}

#[derive(Default)]
pub(crate) struct Batch {
    /// Each with the slots that have a chunk, and the number of the message after its last.
    channels: SmallVec<[(Channel, usize, usize); 8]>,
    messages: SmallVec<[[u64; 3]; 8]>,
    copy: [u64; 3],
    leaves: SmallVec<[(u64, u64); 8]>,
    /// How often its messages go round their rings, all together.
    laps: usize,
    /// The doorbell's address, and what the marks hold.
    doorbell: Option<(u64, u32)>,
}

#[repr(C)]
struct Parameter {
    abort_flag: u64,
    evidence: u64,
    has_failed: u64,
    ended_blocks: u64,
    copy: [u64; 3],
    doorbell: u64,
    marking: u64,
    resumes: u64,
    counts: [u16; 4],
    pool: [u64; POOL],
}

impl Batch {
    /// A channel's messages must be added one after the other. `chunk` is a power of two.
    pub(crate) fn add(
        &mut self,
        channel: Channel,
        address: u64,
        len: usize,
        tag: u64,
        chunk: usize,
    ) {
        if self.channels.last().is_none_or(|(last, ..)| last.mark != channel.mark) {
            self.channels.push((channel, 1, 0));
        }
        self.messages.push([address, tag, u64::from(chunk.ilog2()) << 56 | len as u64]);
        self.laps += len.div_ceil(chunk * channel.slot_count).max(1);
        let (_, used, end) = self.channels.last_mut().expect("there is one");
        (*used, *end) = (len.div_ceil(chunk).clamp(*used, channel.slot_count), self.messages.len());
    }

    /// Whether a batch of so many messages has room for so many [leaves](Self::leave).
    pub(crate) fn has_room(messages: usize, leaves: usize) -> bool {
        8 * messages + 2 * leaves <= POOL
    }

    /// It can make one copy as well.
    pub(crate) fn copy(&mut self, to: u64, from: u64, len: usize) {
        self.copy = [to, from, len as u64];
    }

    /// Has the stream wait for this flag rather than a kernel spin, as long as the launches last. There is
    /// one for each lap. The rings' flags must be in host memory, where their marks get `marking`.
    pub(crate) fn wait_at(&mut self, doorbell: u64, marking: u32) {
        self.doorbell = Some((doorbell, marking));
    }

    /// Has it write these words at its end.
    pub(crate) fn leave(&mut self, words: &[(u64, u64)]) {
        self.leaves.extend_from_slice(words);
    }
}

impl Enqueuer<'_> {
    /// It fails as `like` would, and counts its blocks in that step's memory.
    pub(crate) fn batch(
        &mut self,
        batch: &Batch,
        like: &Step,
        most_blocks: usize,
    ) -> cuda::Result<()> {
        let mut first = 0;
        let channels = batch.channels.iter().flat_map(|&(it, used, end)| {
            let fields = [
                usize::from(it.sends) | it.slot_count << 1,
                used,
                std::mem::replace(&mut first, end),
                end,
            ];
            let ring = (it.slot_len.ilog2() as u64) << 24
                | u64::from(it.is_relayed) << 23
                | it.member as u64;
            let packed = u64::from(u32::from_le_bytes(fields.map(|it| it as u8))) << 32 | ring;
            [it.controls[0], it.controls[1], it.slots, it.mark, packed]
        });
        let leaves = batch.leaves.iter().flat_map(|&(address, value)| [address, value]);
        let cursors = batch.channels.iter().map(|it| it.1).sum();
        let mut parameter = Parameter {
            abort_flag: like.abort_flags[0],
            evidence: like.evidence,
            has_failed: like.has_failed,
            ended_blocks: like.snapshot + super::step::FINISHED,
            copy: batch.copy,
            doorbell: 0,
            marking: 0,
            resumes: 0,
            counts: [batch.channels.len(), batch.messages.len(), batch.leaves.len(), cursors]
                .map(|it| it as u16),
            pool: [0; POOL],
        };
        for (at, word) in
            channels.chain(batch.messages.iter().flatten().copied()).chain(leaves).enumerate()
        {
            parameter.pool[at] = word;
        }
        let moving =
            batch.channels.iter().map(|(it, used, _)| it.most_blocks.min(*used)).sum::<usize>();
        let most_copying =
            batch.channels.iter().map(|it| it.0.most_blocks).max().unwrap_or(most_blocks);
        let blocks =
            (moving + (batch.copy[2] as usize / COPIED).min(most_copying)).clamp(1, most_blocks);
        for (doorbell, marking) in std::iter::repeat_n(batch.doorbell, batch.laps).flatten() {
            (parameter.doorbell, parameter.marking) = (doorbell, fresh_mark(marking));
            self.launch(self.kernels.functions[BATCH], blocks, &parameter)?;
            self.operate(MemoryOp::wait_for(doorbell, 1));
            (parameter.doorbell, parameter.resumes) = (0, 1);
        }
        self.launch(self.kernels.functions[BATCH], blocks, &parameter)
    }
}
