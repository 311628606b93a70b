//! `byway run`: starts the ranks of a program on this machine.

use std::ffi::OsString;
use std::process::ExitCode;

use crate::Result;
use crate::launch::{self, Explainer};

#[derive(clap::Args)]
pub struct Options {
    /// How many ranks to start
    #[arg(short = 'n', long, default_value_t = launch::DEFAULT_RANKS, value_parser = launch::parse_ranks)]
    ranks: usize,
    /// The program and its arguments
    #[arg(value_name = "PROGRAM", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

pub fn main(options: &Options) -> Result<ExitCode> {
    let (program, arguments) = options.command.split_first().ok_or("no program given")?;
    launch::run(program, arguments, options.ranks, Explainer::Launcher)
}
