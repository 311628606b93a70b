//! The timed loop of a collective, which every rank runs.
//!
//! benches/peers/collectives.c does the same to MPI; a change of method belongs in both.

use std::thread;
use std::time::{Duration, Instant};

use byway::{Collective, Counters, Element, Memory, Path, Reduction, World};

use super::buffers::{Buffers, Source};
use super::method::{self, Measurement};
use super::options::{Op, Options};
use super::queue::Queue;
use super::values::Values;
use crate::Result;

/// Peers map a GPU buffer in the background once it has been used twice. This leaves them time to.
const SETTLING: [Duration; 3] = [Duration::from_millis(10); 3];

/// Every rank gets the same time, which is the slowest rank's, and the same verdict.
pub fn measure(
    world: &World,
    op: Op,
    options: &Options,
    source: Source,
    bytes: usize,
) -> Result<Measurement> {
    let mut calls = Calls::new(world, op, options, source, bytes)?;
    let mut verified = calls.verify_once()?;
    let mut at_once = 1;
    if calls.queue.is_some() {
        for pause in SETTLING {
            calls.run(calls.roots as u64)?;
            thread::sleep(pause);
        }
        at_once = options.queued();
    }
    let repeats = at_once * method::warm_up(|repeats| calls.batch(repeats * at_once))?;

    calls.new_values()?;
    let before = world.counters();
    let median = method::median_batch(|| calls.batch(repeats))?;
    let path = busiest_path(&before, &world.counters());
    // Sums of sums have long overflowed.
    verified &= if options.in_place { calls.verify_once()? } else { calls.are_right(repeats)? };

    let mut verified = [u8::from(verified)];
    world.all_reduce(&mut verified, Reduction::Min)?;
    Measurement::new(median, repeats, path, verified == [1])
}

/// A GPU path if any has moved bytes, since the host's paths also carry what it stages.
fn busiest_path(before: &[Counters], after: &[Counters]) -> Option<Path> {
    let bytes = |counters: &[Counters], path| -> u64 {
        let on_path = counters.iter().filter(|it| it.path == path);
        on_path.map(|it| it.bytes_sent + it.bytes_received).sum()
    };
    after.iter().map(|it| it.path).max_by_key(|&path| {
        let moved = bytes(after, path) - bytes(before, path);
        (moved > 0 && path.provider().memory == Memory::Gpu, moved)
    })
}

struct Calls<'w> {
    world: &'w World,
    op: Op,
    /// The root goes round this many ranks, from 0 in each batch.
    roots: usize,
    values: Values,
    /// `None` in place.
    input: Option<Buffers>,
    output: Buffers,
    /// For GPU memory, with the number of calls between waits.
    queue: Option<(Queue, u64)>,
}

impl<'w> Calls<'w> {
    fn new(
        world: &'w World,
        op: Op,
        options: &Options,
        source: Source,
        bytes: usize,
    ) -> Result<Self> {
        let ranks = world.size();
        let buffer = |has_all| Buffers::new(source, if has_all { bytes * ranks } else { bytes }, 1);
        let input = (!options.in_place && op != Op::Broadcast)
            .then(|| buffer(matches!(op, Op::ReduceScatter | Op::Scatter | Op::AllToAll)));
        Ok(Self {
            world,
            op,
            roots: if op.has_root() && !options.fixed_root { ranks } else { 1 },
            values: Values { seed: 0, ranks, block: bytes / 4 },
            input: input.transpose()?,
            output: buffer(matches!(op, Op::AllGather | Op::Gather | Op::AllToAll))?,
            queue: match source {
                Source::Host { .. } => None,
                Source::Gpu(context, _) => {
                    Some((Queue::new(context, options.kernel_between)?, options.queued()))
                }
            },
        })
    }

    fn new_values(&mut self) -> Result<()> {
        let mut seed = [fastrand::u32(..)];
        self.world.broadcast(&mut seed, 0)?;
        [self.values.seed] = seed;
        let input = self.input.as_mut().unwrap_or(&mut self.output);
        input.fill(self.values.input(self.world.rank()))?;
        // Where ranks are threads, one's copy would wait for another's stream, which waits for it.
        Ok(self.world.barrier()?)
    }

    fn verify_once(&mut self) -> Result<bool> {
        self.new_values()?;
        self.run(self.roots as u64)?;
        let right = self.are_right(self.roots as u64)?;
        self.world.barrier()?;
        Ok(right)
    }

    /// Whether the output is what this many calls must leave.
    fn are_right(&self, calls: u64) -> Result<bool> {
        let (own, calls) = (self.world.rank(), calls as usize);
        let root = match self.op {
            Op::Reduce | Op::Gather if own >= calls.min(self.roots) => return Ok(true),
            Op::Scatter => (calls - 1) % self.roots,
            // Later roots of a broadcast pass on what the first gave them.
            _ => 0,
        };
        self.output.holds(self.values.output(self.op, own, root))
    }

    /// Starts all ranks together, and returns the time of the slowest.
    fn batch(&mut self, repeats: u64) -> Result<Duration> {
        self.world.barrier()?;
        let began = Instant::now();
        self.run(repeats)?;
        let mut nanoseconds = [began.elapsed().as_nanos() as u64];
        self.world.all_reduce(&mut nanoseconds, Reduction::Max)?;
        Ok(Duration::from_nanos(nanoseconds[0]))
    }

    fn run(&mut self, calls: u64) -> Result<()> {
        // SAFETY: a call has ended when it returns, or when the queue has been finished.
        let lent = unsafe { (self.input.as_mut().map(|input| input.lend()), self.output.lend()) };
        let input = lent.0.as_ref().map(|input| input.raw[0].of(Element::F32));
        let mut output = lent.1.raw[0].of(Element::F32);
        let mut roots = (0..self.roots).cycle().take(calls as usize);
        if let Some((queue, at_once)) = &self.queue {
            for _ in 0..calls.div_ceil(*at_once) {
                let pushed = roots.by_ref().take(*at_once as usize).try_for_each(|root| {
                    // SAFETY: the queue is finished below, also after an error.
                    unsafe { queue.push(self.world, collective(self.op, root), input, output) }
                });
                pushed.and(queue.finish(self.world))?;
            }
        }
        for root in roots {
            let collective = collective(self.op, root);
            match &input {
                Some(input) => self.world.run(collective, input, &mut output)?,
                None => self.world.run_in_place(collective, &mut output)?,
            }
        }
        Ok(())
    }
}

#[inline]
fn collective(op: Op, root: usize) -> Collective<'static> {
    let (reduction, counts) = (Reduction::Sum, None);
    match op {
        Op::AllReduce => Collective::AllReduce { reduction },
        Op::Reduce => Collective::Reduce { reduction, root },
        Op::Broadcast => Collective::Broadcast { root },
        Op::AllGather => Collective::AllGather { counts },
        Op::ReduceScatter => Collective::ReduceScatter { reduction, counts },
        Op::Gather => Collective::Gather { root, counts },
        Op::Scatter => Collective::Scatter { root, counts },
        Op::AllToAll => Collective::AllToAll { counts: None },
        Op::Barrier => Collective::Barrier,
        Op::PingPong | Op::Stream => unreachable!("it is no collective"),
    }
}
