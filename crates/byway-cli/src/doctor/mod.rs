//! `byway doctor`: surveys the machines, and proves every path between every pair.
//!
//! A rank never touches the GPU driver. It has child processes do that, so that a hang or a crash
//! there is a finding like any other.

mod child;
mod coordinator;
mod examine;
mod gpu_workers;
mod machines;
mod matrix;
mod probe;
mod proof;
mod report;
mod script;

use std::env;
use std::process::ExitCode;
use std::time::Duration;

use byway::{Builder, ErrorKind, World};
use byway_causes::Library;
use byway_doctor::findings::{Examination, Severity};
use byway_doctor::remedies::Remedies;
use byway_doctor::survey::Port;
use clap::ValueEnum;

pub use probe::Probe;

use crate::job::JobOptions;
use crate::{Result, text};
use report::Report;

/// Set in the ranks that this command starts itself, to the `MASTER_PORT` that it had.
const STARTED_HERE: &str = "DOCTOR_OUTER_MASTER_PORT";
const PYTORCHS_PORT: u16 = 29500;

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    job: JobOptions,
    /// Print only the settings that LIBRARY needs to work here without byway, in a form for `eval`
    #[arg(long, value_name = "LIBRARY", ignore_case = true)]
    env: Option<OtherLibrary>,
    /// Examine only this machine, even where a launcher's variables are set
    #[arg(long)]
    local: bool,
    /// Exit with status 1 if a finding is this severe, or more so
    #[arg(long, value_name = "SEVERITY", default_value = "error")]
    fail_on: Threshold,
    /// How long to wait for the driver, or for the proofs of one pair. Ranks get twice as long to meet
    #[arg(long, value_name = "SECONDS", default_value_t = 90)]
    #[arg(value_parser = clap::value_parser!(u64).range(1..=86_400))]
    timeout: u64,
}

#[derive(Clone, Copy, ValueEnum)]
enum OtherLibrary {
    Nccl,
    Tensorpipe,
    Nvshmem,
    Openmpi,
    Ucx,
    Gloo,
}

#[derive(Clone, Copy, ValueEnum)]
enum Threshold {
    Error,
    Warning,
}

impl From<OtherLibrary> for Library {
    fn from(library: OtherLibrary) -> Self {
        match library {
            OtherLibrary::Nccl => Self::Nccl,
            OtherLibrary::Tensorpipe => Self::TensorPipe,
            OtherLibrary::Nvshmem => Self::Nvshmem,
            OtherLibrary::Openmpi => Self::OpenMpi,
            OtherLibrary::Ucx => Self::Ucx,
            OtherLibrary::Gloo => Self::Gloo,
        }
    }
}

/// Turns off strict mode and the log, because this command reports degraded routes itself.
fn builder(timeout: Duration) -> Builder {
    let builder = World::builder().strict(false).timeout(timeout).outage(timeout / 3);
    if env::var_os("BYWAY_LOG").is_none() { builder.log("off") } else { builder }
}

/// The port that PyTorch would want, unless its launcher holds that for it.
fn pytorchs_port() -> Option<Port> {
    let named = env::var(STARTED_HERE).or_else(|_| env::var("MASTER_PORT")).ok();
    let number = named.and_then(|port| port.parse().ok());
    let port = Port { number: number.unwrap_or(PYTORCHS_PORT), chosen: number.is_some() };
    env::var_os("TORCHELASTIC_RUN_ID").is_none().then_some(port)
}

pub fn main(options: &Options) -> Result<ExitCode> {
    let start_ranks = || {
        let port = env::var_os("MASTER_PORT").unwrap_or_default();
        options.job.start_ranks_with(&[(STARTED_HERE, port)])
    };
    let launched = env::var_os(STARTED_HERE).is_none();
    let place = byway::front::place_in_job()?
        .filter(|&(_, size)| !launched || (size > 1 && !options.local));
    let Some((rank, size)) = place else { return start_ranks() };
    options.job.check_against(size)?;

    // The world raises limits and takes ports, so the survey comes first.
    let timeout = Duration::from_secs(options.timeout);
    let survey = examine::survey(rank, pytorchs_port().filter(|_| rank == 0), timeout);
    // Another rank may spend all of the timeout on a driver that hangs, and then still arrive.
    let examination = match builder(2 * timeout).build() {
        Ok(world) => examine::together(&world, survey, timeout)
            .map_err(|error| format!("rank {rank}: {error}"))?,
        Err(error) if error.kind() == ErrorKind::Setting => return Err(error.into()),
        Err(error) if rank == 0 => Some(examine::alone(survey, &error)),
        Err(error) => {
            text::say(format_args!("rank {rank}: {error}"));
            return Ok(ExitCode::FAILURE);
        }
    };
    match examination {
        Some(examination) => present(options, &Examination { launched, ..examination }),
        None => Ok(ExitCode::SUCCESS),
    }
}

fn present(options: &Options, examination: &Examination) -> Result<ExitCode> {
    let threshold = match options.fail_on {
        Threshold::Error => Severity::Error,
        Threshold::Warning => Severity::Warning,
    };
    let mut report = Report::new(examination, threshold);
    let library = options.env.map(Library::from);
    report.settings = library.map(|it| Remedies::new(it, &report.findings, examination));
    match (library, &report.settings) {
        _ if options.job.json => text::print_json(&report)?,
        (Some(library), Some(remedies)) => script::print(library, remedies)?,
        _ => text::print_lines(&report.lines())?,
    }
    Ok(if report.healthy || library.is_some() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
