//! A team's barriers and collectives, on memory of the heap.

use super::team::Team;
use super::{Heap, Memory, OnStream, misuse};
use crate::buffer::RawBuffer;
use byway_base::error::Result;
use byway_engine::collective::{Collective, Element};

/// A collective's buffers, at their addresses on this rank's heap.
#[derive(Clone, Copy)]
#[expect(missing_docs, reason = "the names say it")]
pub struct Operands {
    pub output: u64,
    pub input: u64,
    pub element: Element,
    /// The elements in one rank's block.
    pub count: usize,
}

impl Operands {
    /// The input unless the call is in place, and the other buffer. `None` if they are empty.
    fn resolve(
        self,
        collective: Collective,
        team: &Team,
        memory: &Memory,
        on_stream: bool,
    ) -> Result<Option<(Option<RawBuffer>, RawBuffer)>> {
        let (size, own) = (team.group.size(), team.group.rank());
        let block = self.count.saturating_mul(self.element.size());
        let blocks = match collective {
            _ if block == 0 => return Ok(None),
            Collective::Broadcast { .. } | Collective::AllReduce { .. } => [1, 1],
            Collective::AllGather { .. } => [1, size],
            Collective::ReduceScatter { .. } => [size, 1],
            Collective::AllToAll { .. } => [size, size],
            _ => return Err(misuse("a team has no such collective")),
        };
        let lend = |address: u64, blocks: usize| {
            let len = block.saturating_mul(blocks);
            let (offset, _) = memory.state().locate(address, len, 1, memory.rank() as i32)?;
            // SAFETY: the range is the heap's, which outlives its teams' operations.
            let buffer = unsafe {
                match memory.own_view().filter(|_| !on_stream) {
                    Some(heap) => RawBuffer::host(heap.as_ptr().add(offset), len),
                    None => RawBuffer::gpu(address, len),
                }
            };
            Result::<_>::Ok(buffer.of(self.element))
        };
        let (input, output) = (lend(self.input, blocks[0])?, lend(self.output, blocks[1])?);
        let own_block = (own * block) as u64;
        Ok(Some(match blocks {
            [a, b] if a == b && self.input == self.output => (None, output),
            [a, b] if a < b && self.input == self.output + own_block => (None, output),
            [a, b] if a > b && self.output == self.input + own_block => (None, input),
            _ => (Some(input), output),
        }))
    }
}

impl Heap {
    /// Returns when every member has called it. It completes nothing: see [`quiet`](Self::quiet).
    pub fn barrier(&self, team: i32) -> Result<()> {
        self.team(team)?.group.barrier()
    }

    /// A broadcast, an all-gather, an all-to-all, an all-reduce or a reduce-scatter, with even blocks.
    pub fn run(&self, team: i32, collective: Collective, operands: Operands) -> Result<()> {
        let team = self.team(team)?;
        match operands.resolve(collective, &team, self.memory()?, false)? {
            Some((Some(input), mut output)) => team.group.run(collective, &input, &mut output),
            Some((None, mut buffer)) => team.group.run_in_place(collective, &mut buffer),
            None => team.group.barrier(),
        }
    }

    /// Like [`barrier`](Self::barrier), on a stream.
    pub fn barrier_on(&self, on: &OnStream, number: i32) -> Result<()> {
        let team = self.team(number)?;
        if on.count_barrier(number as usize)? { Ok(()) } else { team.on_stream(on)?.barrier() }
    }

    /// Like [`run`](Self::run), on a stream.
    pub fn run_on(
        &self,
        on: &OnStream,
        number: i32,
        collective: Collective,
        operands: Operands,
    ) -> Result<()> {
        let team = self.team(number)?;
        match operands.resolve(collective, &team, on.memory(), true)? {
            Some((Some(input), output)) => team.on_stream(on)?.run(collective, input, output),
            Some((None, buffer)) => team.on_stream(on)?.run_in_place(collective, buffer),
            None => self.barrier_on(on, number),
        }
    }
}

impl Team {
    fn on_stream(&self, on: &OnStream) -> Result<crate::OnStream<'_>> {
        // Binds the group, which for a default stream would otherwise need the thread to have a context.
        self.group.streams(on.memory().context())?;
        // SAFETY: the stream is live during the call, and the buffers will be the heap's.
        Ok(unsafe { self.group.on_stream(on.stream().raw()) })
    }
}
