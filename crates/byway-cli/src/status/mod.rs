//! `byway status`: who holds up the user's running jobs.

mod prometheus;
mod table;
mod view;

use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use serde::Serialize;

use crate::text::{print_json, print_lines, say};
use crate::{COULD_NOT_RUN, Result};
use view::JobView;

/// How often `--watch` asks.
const PERIOD: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub struct Options {
    /// Ask again every 2 s, until Ctrl-C
    #[arg(long, conflicts_with = "prometheus")]
    watch: bool,
    /// List every rank, group and pair, and whole stacks
    #[arg(long, conflicts_with_all = ["json", "prometheus"])]
    all: bool,
    /// Print one JSON object, or with --watch one a line
    #[arg(long, conflicts_with = "prometheus")]
    json: bool,
    /// Print the counters and the findings in Prometheus's text format
    #[arg(long)]
    prometheus: bool,
}

pub fn main(options: &Options) -> Result<ExitCode> {
    loop {
        let (began, is_complete) = (Instant::now(), show(options)?);
        if !options.watch {
            return Ok(if is_complete { ExitCode::SUCCESS } else { COULD_NOT_RUN.into() });
        } else if has_no_reader() {
            return Ok(ExitCode::SUCCESS);
        }
        std::thread::sleep(PERIOD.saturating_sub(began.elapsed()));
    }
}

/// Whether stdout is a pipe that has been closed, as by `head`.
fn has_no_reader() -> bool {
    use rustix::event::{PollFd, PollFlags, Timespec, poll};
    let stdout = io::stdout();
    poll(&mut [PollFd::new(&stdout, PollFlags::empty())], Some(&Timespec::default())) == Ok(1)
}

/// Returns whether every job could be asked.
fn show(options: &Options) -> Result<bool> {
    #[derive(Serialize)]
    struct Jobs {
        jobs: Vec<JobView>,
    }
    let (mut jobs, mut errors) = (Vec::new(), Vec::new());
    for status in byway::status::jobs()? {
        match status {
            Ok(status) => jobs.push(JobView::new(&status)),
            Err(error) => errors.push(error),
        }
    }
    jobs.sort_by_key(|job| (job.findings.is_empty(), std::cmp::Reverse(job.size)));
    if options.json {
        print_json(Jobs { jobs }).or_else(|it| if has_no_reader() { Ok(()) } else { Err(it) })?;
    } else if options.prometheus {
        print_lines(&prometheus::lines(&jobs))?;
    } else {
        if options.watch && io::stdout().is_terminal() {
            // To the top, and clear the screen.
            io::stdout().write_all(b"\x1b[H\x1b[2J")?;
        }
        print_lines(&table::lines(&jobs, options.all))?;
    }
    errors.iter().for_each(say);
    Ok(errors.is_empty())
}
