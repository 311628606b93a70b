//! `byway run`: starts the ranks of a program on this machine.

use std::ffi::OsString;
use std::path::Path;
use std::process::ExitCode;

use crate::Result;
use crate::launch::{self, Explainer, Program};
use crate::replace::{Library, Replacement};

#[derive(clap::Args)]
pub struct Options {
    /// How many ranks to start [default: 2, or with --replace the program once, as no rank]
    #[arg(short = 'n', long, value_parser = launch::parse_ranks)]
    ranks: Option<usize>,
    /// Have the program use byway in this library's place
    #[arg(long, value_name = "LIBRARY")]
    replace: Option<Library>,
    /// The program and its arguments
    #[arg(value_name = "PROGRAM", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

pub fn main(options: &Options, package: Option<&Path>) -> Result<ExitCode> {
    let (file, arguments) = options.command.split_first().ok_or("no program given")?;
    let replacement = options.replace.map(|it| Replacement::prepare(it, package)).transpose()?;
    let variables = replacement.as_ref().map_or(&[][..], |it| &it.variables);
    let program = Program { file, arguments, variables };
    let status = match options.ranks {
        None if replacement.is_some() => launch::run_once(&program),
        ranks => launch::run(&program, ranks.unwrap_or(launch::DEFAULT_RANKS), Explainer::Launcher),
    }?;
    if let Some(replacement) = replacement {
        replacement.warn_if_unused();
    }
    Ok(status)
}
