//! `byway run`: starts the ranks of a program on this machine.

use std::ffi::OsString;
use std::path::Path;
use std::process::ExitCode;

use clap::ValueEnum;

use crate::Result;
use crate::launch::{self, Explainer, Program};
use crate::replace::{Library, Replacement};

#[derive(clap::Args)]
pub struct Options {
    /// How many ranks to start [default: 2, or with --replace the program once, as no rank]
    #[arg(short = 'n', long, value_parser = launch::parse_ranks)]
    ranks: Option<usize>,
    /// Have the program use byway in the place of these libraries
    #[arg(long, value_name = "LIBRARY", value_delimiter = ',')]
    replace: Vec<Library>,
    /// The program and its arguments
    #[arg(value_name = "PROGRAM", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

pub fn main(options: &Options, package: Option<&Path>) -> Result<ExitCode> {
    let (file, arguments) = options.command.split_first().ok_or("no program given")?;
    let libraries = Library::value_variants().iter().filter(|it| options.replace.contains(it));
    let replacements = libraries.map(|&it| Replacement::prepare(it, package));
    let replacements = replacements.collect::<Result<Vec<_>>>()?;
    let variables = &Vec::from_iter(replacements.iter().flat_map(|it| it.variables.clone()));
    let program = Program { file, arguments, variables };
    let status = match options.ranks {
        None if !replacements.is_empty() => launch::run_once(&program),
        ranks => launch::run(&program, ranks.unwrap_or(launch::DEFAULT_RANKS), Explainer::Launcher),
    }?;
    replacements.into_iter().for_each(Replacement::warn_if_unused);
    Ok(status)
}
