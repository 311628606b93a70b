//! `byway bench`: moves, verifies and times tensors between pairs of ranks, or among all.

mod buffers;
mod collective;
mod method;
mod nccl;
mod options;
mod pair;
mod streams;
mod table;
mod together;
mod values;
mod work;

use std::process::ExitCode;

use byway::World;
use byway_sys::cuda::{self, Context};
use serde::Serialize;

use crate::job::{recv_report, send_report};
use crate::{COULD_NOT_RUN, Result, placement, text};
pub use buffers::{Buffers, Source};
use method::{Measurement, Timing};
use nccl::Loaded;
pub use options::Allocator;
pub use options::Options;
use options::{DataType, Memory, Op};
use pair::Pair;
use streams::Streams;
use values::MOST_RANKS_IN_BF16;
use work::Work;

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
    graph: bool,
    #[serde(flatten)]
    slowest: Measurement,
    #[serde(skip_serializing_if = "Option::is_none")]
    nccl: Option<Beside>,
}

/// NCCL's part of a row.
#[derive(Serialize)]
struct Beside {
    #[serde(flatten)]
    timing: Timing,
    /// Its time over byway's.
    ratio: f64,
}

impl Row {
    fn is_verified(&self) -> bool {
        self.slowest.verified && self.nccl.as_ref().is_none_or(|it| it.timing.verified)
    }
}

pub fn main(options: &Options) -> Result<ExitCode> {
    options.check()?;
    if options.is_beside() && options.threads && options.separate_gpus {
        nccl::restart_with_settings(options.job.ranks())?;
    }
    let nccl = options.is_beside().then(|| Loaded::find(options.nccl.as_deref())).transpose()?;
    let work = |world: &World| {
        if options.kind() == DataType::Bf16 && world.size() > MOST_RANKS_IN_BF16 {
            let most = MOST_RANKS_IN_BF16;
            return Err(format!("sums in bf16 can be verified for at most {most} ranks").into());
        }
        if options.separate_gpus {
            world.treat_gpus_as_separate();
        }
        let pairs = world.size() / 2;
        let ranks = if options.is_collective() { world.size() } else { pairs * 2 };
        if world.rank() >= ranks {
            text::say(format_args!("rank {} has no partner and sits out", world.rank()));
            return Ok(ExitCode::SUCCESS);
        }
        Bench { world, options, nccl: nccl.as_ref(), ranks, pairs, rows: Vec::new() }.run()
    };
    // On streams, either library's proxy thread would share its CPU with a caller that spins in the driver.
    let pins = !(options.is_collective() && options.only_memory() == Some(Memory::Gpu));
    if options.threads {
        return options.job.run_as_threads(|world| {
            pins.then(|| placement::pin(world.rank(), world.size()));
            work(world)
        });
    } else if !World::launched() {
        return options.job.start_ranks();
    }
    pins.then(placement::pin_to_own_cpu);
    options.job.join(World::builder(), work)
}

/// Rank `r` of the first half leads a pair with rank `r` of the second.
struct Bench<'a> {
    world: &'a World,
    options: &'a Options,
    nccl: Option<&'a Loaded>,
    /// How many take part.
    ranks: usize,
    pairs: usize,
    /// Kept by rank 0.
    rows: Vec<Row>,
}

impl<'a> Bench<'a> {
    fn run(&mut self) -> Result<ExitCode> {
        let (options, reports) = (self.options, self.world.rank() == 0);
        let (only, mut streams) = (options.only_memory(), None);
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
                    let context = driver.primary(ordinal)?;
                    if options.is_collective() {
                        streams = Some(context.while_current(|| self.measure_streams(context))??);
                    } else {
                        let allocator = options.allocator.unwrap_or_default();
                        self.measure_all(Memory::Gpu, Source::Gpu(context, allocator))?;
                    }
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
            let mut report = serde_json::json!({ "results": self.rows });
            if let Some(nccl) = self.nccl {
                report["nccl"] = serde_json::to_value(nccl)?;
            }
            text::print_json(report)?;
        }
        streams.map_or(Ok(()), Streams::close)?;
        if self.rows.iter().all(Row::is_verified) {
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
        for (op, bytes) in self.options.rows() {
            if let Some(slowest) = self.measure(op, source, bytes)? {
                let ranks = self.ranks;
                self.report(Row { op, memory, ranks, bytes, graph: false, slowest, nccl: None })?;
            }
        }
        Ok(())
    }

    /// The collectives on GPU memory. The caller closes the streams, once the results are out.
    fn measure_streams(&mut self, context: &'static Context) -> Result<Streams<'a>> {
        let Self { world, options, nccl, ranks, .. } = *self;
        if let Some(nccl) = nccl.filter(|_| world.rank() == 0 && !options.job.json) {
            text::print_lines(&[nccl.to_string()])?;
        }
        let rows =
            Vec::from_iter(options.rows().map(|(op, len)| Work::new(world, options, op, len)));
        let mut streams = Streams::open(world, options, context, nccl, &rows)?;
        for &graph in options.passes() {
            for &work in &rows {
                let (slowest, theirs) = streams.measure(work, graph)?;
                let ratio = |timing: Timing| timing.median_us / slowest.median_us;
                let nccl = theirs.map(|timing| Beside { timing, ratio: ratio(timing) });
                let (op, memory, bytes) = (work.op(), Memory::Gpu, work.bytes());
                if world.rank() == 0 {
                    self.report(Row { op, memory, ranks, bytes, graph, slowest, nccl })?;
                }
            }
        }
        Ok(streams)
    }

    fn report(&mut self, row: Row) -> Result<()> {
        if !self.options.job.json {
            table::print(&row, self.options, self.rows.is_empty())?;
        }
        self.rows.push(row);
        Ok(())
    }

    /// Measures all pairs at once, or a collective. Rank 0 gets the slowest's result, verified if all were.
    fn measure(&self, op: Op, source: Source, bytes: usize) -> Result<Option<Measurement>> {
        let (world, rank) = (self.world, self.world.rank());
        if op.is_collective() {
            let slowest =
                collective::measure(world, Work::new(world, self.options, op, bytes), source)?;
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
