//! `byway doctor`: proves every path between every pair of ranks.

mod report;
mod table;

use std::process::ExitCode;
use std::{env, io};

use byway::{Memory, World};
use serde::{Deserialize, Serialize};

use crate::job::{JobOptions, recv_report, send_report};
use crate::placement::{self, NoGpu};
use crate::{Result, text};
use report::{Pair, Report};

const GPU_ORDINAL: u64 = 0;
const PROOFS_DONE: u64 = 1;
const SHARE: u64 = 2;

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    job: JobOptions,
}

/// What one rank found out about itself and the ranks above it.
#[derive(Serialize, Deserialize)]
struct Share {
    pairs: Vec<Pair>,
    /// Why it has no GPU.
    no_gpu: Option<String>,
}

pub fn main(options: &Options) -> Result<ExitCode> {
    if !World::launched() {
        return options.job.start_ranks();
    }
    // A degraded route is what this command reports, so it is neither an error nor a warning.
    let mut builder = World::builder().strict(false);
    if env::var_os("BYWAY_LOG").is_none() {
        builder = builder.log("off");
    }
    options.job.join(builder, |world| {
        let (share, reachable) = examine(world)?;
        if world.rank() != 0 {
            // Rank 0 reports a rank that it cannot reach.
            if reachable.contains(&0) {
                send_report(world, &share, 0, SHARE)?;
            }
            return Ok(ExitCode::SUCCESS);
        }
        let report = gather(world, share, &reachable)?;
        if options.job.json {
            text::print_json(&report)?;
        } else {
            table::print(&report, &mut io::stdout().lock())?;
        }
        Ok(if report.healthy { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    })
}

/// Proves this rank's routes to the higher ranks. Also returns all the ranks that it can reach.
fn examine(world: &World) -> Result<(Share, Vec<usize>)> {
    let rank = world.rank();
    let (mut pairs, mut reachable) = (Vec::new(), Vec::new());
    for peer in (0..world.size()).filter(|&peer| peer != rank) {
        let proof = world.prove_host(peer);
        if proof.is_ok() {
            reachable.push(peer);
        }
        if peer > rank {
            pairs.push(Pair::of(world, peer, Memory::Host, proof));
        }
    }

    let (gpu, no_gpu) = match placement::own_gpu(rank) {
        Ok(ordinal) => (Some(ordinal), None),
        Err(NoGpu::Absent(why)) => (None, Some(why)),
        // The proof fails in the same way, and its refusal names the cause.
        Err(NoGpu::Broken(why)) => (Some(0), Some(why)),
    };
    let (lower, higher) = reachable.split_at(reachable.partition_point(|&peer| peer < rank));
    for &peer in lower {
        send_report(world, &gpu, peer, GPU_ORDINAL)?;
    }
    for &peer in higher {
        if let (Some(own), Some(theirs)) = (gpu, recv_report(world, peer, GPU_ORDINAL)?) {
            let proof = world.prove_gpus(peer, own, theirs);
            pairs.push(Pair::of(world, peer, Memory::Gpu, proof));
        }
        send_report(world, &(), peer, PROOFS_DONE)?;
    }
    // A proof needs both ranks alive.
    for &peer in lower {
        recv_report::<()>(world, peer, PROOFS_DONE)?;
    }
    Ok((Share { pairs, no_gpu }, reachable))
}

fn gather(world: &World, own: Share, reachable: &[usize]) -> Result<Report> {
    let mut shares = vec![(0, own)];
    for &rank in reachable {
        shares.push((rank, recv_report(world, rank, SHARE)?));
    }
    let mut notes = Vec::new();
    let mut without_gpu =
        shares.iter().filter_map(|(rank, share)| Some((rank, share.no_gpu.as_ref()?)));
    if let Some((rank, why)) = without_gpu.next() {
        let (count, size) = (without_gpu.count() + 1, world.size());
        notes.push(format!("{count} of {size} ranks have no usable GPU. Rank {rank}: {why}"));
    }
    if (1..world.size() - 1).any(|rank| !reachable.contains(&rank)) {
        notes.push(
            "A rank that rank 0 cannot reach has not reported its pairs with higher ranks.".into(),
        );
    }
    let pairs = shares.into_iter().flat_map(|(_, share)| share.pairs);
    Ok(Report::new(pairs.collect(), notes))
}
