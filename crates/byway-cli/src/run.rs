//! `byway run`: starts the ranks of a program on this machine.

use std::ffi::OsString;
use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::process::ExitCode;

use rustix::fs::{Access, access};

use crate::Result;
use crate::launch::{self, Explainer, Program};
use crate::plugin::{self, Plugin};
use crate::replace::{Choice, Replacement, Reports};

#[derive(clap::Args)]
pub struct Options {
    /// How many ranks to start; also -np. The default is 2. With --replace or --plugin and no -n,
    /// runs PROGRAM once, for use with another launcher
    #[arg(short = 'n', long, alias = "np", value_parser = launch::parse_ranks)]
    ranks: Option<usize>,
    /// Use byway in place of these libraries
    #[arg(long, value_name = "LIBRARY", value_delimiter = ',')]
    replace: Vec<Choice>,
    /// Keep this library, and plug byway into it
    #[arg(long, value_name = "LIBRARY")]
    plugin: Option<Plugin>,
    /// Put the rank before each line that a rank prints
    #[arg(long)]
    label: bool,
    /// The program or Python script, and its arguments
    #[arg(value_name = "PROGRAM", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

/// Respells mpirun's `-np`, which clap would read as `-n p`. `arguments` follow `run`.
pub fn accept_np(arguments: &mut [OsString]) {
    let mut arguments = arguments.iter_mut();
    while let Some(argument) = arguments.next() {
        if argument == "-np" {
            *argument = "-n".into();
        }
        match argument.to_str() {
            Some("-n" | "--np" | "--ranks" | "--replace" | "--plugin") => _ = arguments.next(),
            Some(option) if option.starts_with('-') && option != "--" => {}
            _ => return,
        }
    }
}

pub fn main(options: &Options, package: Option<&Path>) -> Result<ExitCode> {
    let runs_once =
        options.ranks.is_none() && (!options.replace.is_empty() || options.plugin.is_some());
    if runs_once && options.label {
        return Err("--label needs -n here, since without it byway starts no ranks".into());
    }
    let (file, arguments) = match options.command.split_first().ok_or("no program given")? {
        (file, _) if needs_python(Path::new(file)) => (crate::python(), &options.command[..]),
        (file, arguments) => (file.as_os_str(), arguments),
    };
    let mut variables = plugin::variables(options.plugin, &options.replace, package)?;
    let replacement = Replacement::prepare(&options.replace, package)?;
    let reports = Reports::listen(&replacement)?;
    variables.extend_from_slice(replacement.variables());
    variables.extend(reports.as_ref().map(Reports::variable));

    let program = Program { file, arguments, variables: &variables, is_labelled: options.label };
    let status = match options.ranks.unwrap_or(launch::DEFAULT_RANKS) {
        _ if runs_once => launch::run_once(&program),
        ranks => launch::run(&program, ranks, Explainer::Launcher),
    }?;
    if let Some(reports) = reports {
        reports.warn_of_unused();
    }
    Ok(status)
}

/// Whether it is a Python script that a shell would not run under this name.
fn needs_python(file: &Path) -> bool {
    let has_shebang = || {
        let mut start = [0; 2];
        File::open(file).and_then(|mut it| it.read_exact(&mut start)).is_ok() && start == *b"#!"
    };
    let has_folder = file.as_os_str().as_encoded_bytes().contains(&b'/');
    file.extension().is_some_and(|it| it == "py")
        && file.is_file()
        && !(has_folder && access(file, Access::EXEC_OK).is_ok() && has_shebang())
}
