//! Has an unedited program use byway in the place of other libraries.

mod reports;

use std::ffi::OsString;
use std::io::Write;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};
use std::{env, io};

use byway::front;

use crate::Result;
use crate::carried::{MPI, NCCL, check_preloadable};
pub use reports::Reports;

/// Names the replaced libraries to the Python package.
const REPLACE: &str = "BYWAY_REPLACE";

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Choice {
    /// NCCL, Gloo and TensorPipe, as far as this installation can replace them
    All,
    /// `libnccl.so.2`, in any program that loads it
    Nccl,
    /// PyTorch's Gloo backend, however a program asks for it
    Gloo,
    /// TensorPipe, the default backend of `torch.distributed.rpc`
    Tensorpipe,
    /// `libmpi.so.12`, in mpi4py and in any program that was built for MPICH
    Mpi,
}

#[derive(Clone, Copy, PartialEq)]
enum Library {
    Nccl,
    Gloo,
    Tensorpipe,
    Mpi,
}

impl Library {
    fn name(self) -> &'static str {
        match self {
            Self::Nccl => "nccl",
            Self::Gloo => "gloo",
            Self::Tensorpipe => "tensorpipe",
            Self::Mpi => "mpi",
        }
    }
}

pub type Variable = (&'static str, OsString);

/// The libraries that byway stands in for, and the variables that make it so.
#[derive(Default)]
pub struct Replacement {
    /// Asked for by name, so the user expects each to be used.
    named: Vec<Library>,
    libraries: Vec<Library>,
    variables: Vec<Variable>,
}

impl Replacement {
    /// `package` is the folder of the Python package, if this program is part of it.
    pub fn prepare(choices: &[Choice], package: Option<&Path>) -> Result<Self> {
        let mut new = Self::default();
        if choices.is_empty() {
            return Ok(new);
        }
        let python = package.map(PathBuf::from).or_else(installed_package);
        let is_all = choices.contains(&Choice::All);

        let (is_named, mut preloaded) = (choices.contains(&Choice::Nccl), Vec::new());
        if is_named || (is_all && NCCL.exists(package)) {
            preloaded.push(NCCL.locate(package)?);
            new.add(Library::Nccl, is_named);
        }
        // `all` leaves it out, since it would stop a program that was built for Open MPI, or uses MPI's files.
        if choices.contains(&Choice::Mpi) {
            preloaded.push(MPI.locate(package)?);
            new.add(Library::Mpi, true);
        }
        if !preloaded.is_empty() {
            new.variables.extend(preloading(preloaded)?);
        }
        for (choice, library) in
            [(Choice::Gloo, Library::Gloo), (Choice::Tensorpipe, Library::Tensorpipe)]
        {
            let is_named = choices.contains(&choice);
            if python.is_some() && (is_named || is_all) {
                new.add(library, is_named);
            } else if is_named {
                return Err(needs_the_package(library.name()).into());
            }
        }
        if new.libraries.is_empty() {
            return Err(needs_the_package("all").into());
        }
        if let Some(package) = python.filter(|_| new.libraries != [Library::Mpi]) {
            new.variables.push(first_on("PYTHONPATH", vec![package.join("_replace")])?);
            new.variables.push((REPLACE, new.names().into()));
        }
        Ok(new)
    }

    fn add(&mut self, library: Library, is_named: bool) {
        self.libraries.push(library);
        self.named.extend(is_named.then_some(library));
    }

    /// With those that an outer launcher has replaced.
    fn names(&self) -> String {
        let outer = env::var(REPLACE).unwrap_or_default();
        let mut names: Vec<_> = outer.split(',').filter(|it| !it.is_empty()).collect();
        names.extend(self.libraries.iter().map(|it| it.name()));
        names.sort_unstable();
        names.dedup();
        names.join(",")
    }

    pub fn variables(&self) -> &[Variable] {
        &self.variables
    }
}

fn needs_the_package(name: &str) -> String {
    format!(
        "--replace {name} needs byway's Python package, which python3 does not find; install it, \
         and use the `byway` program that comes with it"
    )
}

fn preloading(files: Vec<PathBuf>) -> Result<[Variable; 2]> {
    files.iter().try_for_each(|file| check_preloadable(file))?;
    let program = match front::program() {
        Some(command) => env::join_paths(command).map_err(|_| has_a_colon(&command))?,
        None => env::join_paths([env::current_exe()?]).map_err(|_| has_a_colon(&"byway's path"))?,
    };
    Ok([first_on("LD_PRELOAD", files)?, (front::PROGRAM, program)])
}

/// `byway nccl-path`.
pub fn print_nccl_path(package: Option<&Path>) -> Result<ExitCode> {
    let file = NCCL.locate(package)?;
    io::stdout().write_all(&[file.as_os_str().as_encoded_bytes(), b"\n"].concat())?;
    Ok(ExitCode::SUCCESS)
}

/// A variable that holds a list, with these entries in front and nowhere else.
fn first_on(name: &'static str, entries: Vec<PathBuf>) -> Result<Variable> {
    let old = env::var_os(name).filter(|it| !it.is_empty());
    let rest = old.iter().flat_map(env::split_paths).filter(|it| !entries.contains(it));
    let list = env::join_paths(entries.iter().cloned().chain(rest));
    Ok((name, list.map_err(|_| has_a_colon(&entries[0]))?))
}

fn has_a_colon(path: &dyn std::fmt::Debug) -> String {
    format!("{path:?} cannot go on a list of paths, since it has a colon")
}

fn installed_package() -> Option<PathBuf> {
    let code = "import importlib.util as it, os, sys
sys.path[:] = filter(None, sys.path)
sys.stdout.buffer.write(os.fsencode(os.path.dirname(it.find_spec('byway').origin)))";
    let found = Command::new("python3").args(["-c", code]).stdin(Stdio::null()).output().ok()?;
    found.status.success().then(|| OsString::from_vec(found.stdout).into())
}
