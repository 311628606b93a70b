//! The `byway` program.

mod bench;
mod doctor;
mod job;
mod launch;
mod placement;
mod run;
mod text;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// The status when a command could not do its work, the same as for bad arguments.
const COULD_NOT_RUN: u8 = 2;

/// Moves host and GPU tensors between processes by the fastest path that really works.
#[derive(Parser)]
#[command(name = "byway", version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Move, verify and time tensors
    Bench(bench::Options),
    /// Prove every path between every pair of ranks
    Doctor(doctor::Options),
    /// Start the ranks of a program on this machine
    Run(run::Options),
    /// The library starts this to try a pair of GPUs in a process that it can kill
    #[command(hide = true)]
    ProveGpuPair,
}

fn main() -> ExitCode {
    let outcome = match Arguments::parse().command {
        Command::Bench(options) => bench::main(&options),
        Command::Doctor(options) => doctor::main(&options),
        Command::Run(options) => run::main(&options),
        Command::ProveGpuPair => Ok(byway::serve_gpu_proof()),
    };
    outcome.unwrap_or_else(|error| {
        text::say(error);
        ExitCode::from(COULD_NOT_RUN)
    })
}
