//! `byway bench`: moves, verifies and times tensors between pairs of ranks, or among all.

mod buffers;
mod collective;
mod method;
mod options;
mod pair;
mod queue;
mod table;
mod values;

use std::process::ExitCode;

use byway::World;
use byway_sys::cuda;
use serde::Serialize;

use crate::job::{recv_report, send_report};
use crate::{COULD_NOT_RUN, Result, placement, text};
pub use buffers::{Buffers, Source};
use method::Measurement;
pub use options::Allocator;
pub use options::Options;
use options::{Memory, Op};
use pair::Pair;

/// Above the tags that a pair uses while it measures.
const REPORT: u64 = 100;

/// One line of the output.
#[derive(Serialize)]
struct Row {
    op: Op,
    memory: Memory,
    /// How many ranks took part.
    ranks: usize,
    bytes: usize,
    #[serde(flatten)]
    slowest: Measurement,
}

pub fn main(options: &Options) -> Result<ExitCode> {
    options.check()?;
    let work = |world: &World| {
        if options.separate_gpus {
            world.treat_gpus_as_separate();
        }
        let pairs = world.size() / 2;
        let ranks = if options.is_collective() { world.size() } else { pairs * 2 };
        if world.rank() >= ranks {
            text::say(format_args!("rank {} has no partner and sits out", world.rank()));
            return Ok(ExitCode::SUCCESS);
        }
        Bench { world, options, ranks, pairs, rows: Vec::new() }.run()
    };
    if options.threads {
        return options.job.run_as_threads(work);
    } else if !World::launched() {
        return options.job.start_ranks();
    }
    placement::pin_to_own_cpu();
    options.job.join(World::builder(), work)
}

/// Rank `r` of the first half leads a pair with rank `r` of the second.
struct Bench<'a> {
    world: &'a World,
    options: &'a Options,
    /// How many take part.
    ranks: usize,
    pairs: usize,
    /// Kept by rank 0.
    rows: Vec<Row>,
}

impl Bench<'_> {
    fn run(&mut self) -> Result<ExitCode> {
        let (options, reports) = (self.options, self.world.rank() == 0);
        let only = options.only_memory();
        if only != Some(Memory::Gpu) {
            if reports && options.huge_pages && buffers::huge_pages_are_off() {
                text::say("transparent huge pages are off here, so --huge-pages has no effect");
            }
            let huge_pages = options.huge_pages;
            self.measure_all(Memory::Host, Source::Host { huge_pages })?;
        }
        if only != Some(Memory::Host) && (only.is_some() || !options.is_collective()) {
            match self.gpu_if_all_have_one()? {
                Ok(ordinal) => {
                    let driver = cuda::driver().map_err(|error| error.to_string())?;
                    let allocator = options.allocator.unwrap_or_default();
                    self.measure_all(
                        Memory::Gpu,
                        Source::Gpu(driver.primary(ordinal)?, allocator),
                    )?;
                }
                Err(why) => {
                    if reports {
                        text::say(format_args!("GPU memory is not measured: {why}"));
                    }
                    if only.is_some() {
                        return Ok(COULD_NOT_RUN.into());
                    }
                }
            }
        }
        if reports && options.job.json {
            text::print_json(serde_json::json!({ "results": self.rows }))?;
        }
        if self.rows.iter().all(|row| row.slowest.verified) {
            return Ok(ExitCode::SUCCESS);
        }
        text::say("data arrived changed");
        Ok(ExitCode::FAILURE)
    }

    /// This rank's GPU, or why some rank has none.
    fn gpu_if_all_have_one(&self) -> Result<std::result::Result<usize, String>> {
        let (world, rank) = (self.world, self.world.rank());
        let own = placement::own_gpu(rank);
        let own = own.map_err(|why| format!("rank {rank} has no usable GPU: {why}"));
        let mut obstacle = own.clone().err();
        if rank == 0 {
            for other in 1..self.ranks {
                obstacle = obstacle.or(recv_report(world, other, REPORT)?);
            }
            for other in 1..self.ranks {
                send_report(world, &obstacle, other, REPORT)?;
            }
        } else {
            send_report(world, &obstacle, 0, REPORT)?;
            obstacle = recv_report(world, 0, REPORT)?;
        }
        Ok(obstacle.map_or(own, Err))
    }

    fn measure_all(&mut self, memory: Memory, source: Source) -> Result<()> {
        for op in self.options.ops() {
            for &bytes in self.options.sizes() {
                let Some(slowest) = self.measure(op, source, bytes)? else {
                    continue;
                };
                let row = Row { op, memory, ranks: self.ranks, bytes, slowest };
                if !self.options.job.json {
                    table::print(&row, self.rows.is_empty())?;
                }
                self.rows.push(row);
            }
        }
        Ok(())
    }

    /// Measures all pairs at once, or a collective. Rank 0 gets the slowest's result, verified if all were.
    fn measure(&self, op: Op, source: Source, bytes: usize) -> Result<Option<Measurement>> {
        let (world, rank) = (self.world, self.world.rank());
        if op.is_collective() {
            let slowest = collective::measure(world, op, self.options, source, bytes)?;
            return Ok((rank == 0).then_some(slowest));
        }
        let peer = (rank + self.pairs) % self.ranks;
        let mut pair = Pair::new(world, peer, op, source, bytes)?;
        if rank >= self.pairs {
            pair.follow()?;
            return Ok(None);
        }
        let own = pair.lead(|| self.gather_leaders())?;
        if rank != 0 {
            send_report(world, &own, 0, REPORT)?;
            return Ok(None);
        }
        let mut others = (1..self.pairs).map(|leader| recv_report(world, leader, REPORT));
        let slowest = others.try_fold(own, |worst, next| next.map(|next| worst.worse(next)));
        slowest.map(Some)
    }

    /// Returns when every pair's leader has called it.
    fn gather_leaders(&self) -> Result<()> {
        let world = self.world;
        if world.rank() != 0 {
            send_report(world, &(), 0, REPORT)?;
            return recv_report(world, 0, REPORT);
        }
        (1..self.pairs).try_for_each(|leader| recv_report(world, leader, REPORT))?;
        (1..self.pairs).try_for_each(|leader| send_report(world, &(), leader, REPORT))
    }
}
