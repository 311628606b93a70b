//! The `byway` program. It is a library so that the Python package can hold it too.

mod bench;
mod carried;
mod doctor;
mod env;
mod explain;
mod flags;
mod job;
mod launch;
mod placement;
mod plugin;
mod replace;
mod run;
mod status;
mod text;

use std::ffi::{OsStr, OsString};
use std::io;
use std::path::Path;
use std::process::ExitCode;
use std::sync::OnceLock;

use clap::{Parser, Subcommand};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// The status when a command could not do its work, the same as for bad arguments.
const COULD_NOT_RUN: u8 = 2;

static ARGUMENTS: OnceLock<Vec<OsString>> = OnceLock::new();

/// Moves host and GPU tensors between processes by the fastest path that really works.
#[derive(Parser)]
#[command(name = "byway", version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a program on this machine, with byway in place of NCCL, Gloo or MPI if asked
    Run(run::Options),
    /// Print the settings that do what `run --replace` does, for a container or a batch script
    Env(env::Options),
    /// Show who holds up a running job, and what each of its ranks waits for
    Status(status::Options),
    /// Find the cause of a failure in the log of a job that uses byway, NCCL, MPI, PyTorch, vLLM and others
    Explain(explain::Options),
    /// Check the machines, and test every path between every pair of ranks and of GPUs
    Doctor(doctor::Options),
    /// Measure how fast tensors move, and check every byte
    Bench(bench::Options),
    /// Print where byway's libnccl.so.2 is, for LD_PRELOAD
    NcclPath,
    /// Print the flags with which nvcc builds a program that uses nvshmem.h
    NvshmemFlags,
    /// Print the flags with which a C or C++ compiler builds a program that uses mpi.h
    MpiFlags,
    /// The library starts this to try a pair of GPUs in a process that it can kill
    #[command(hide = true)]
    ProveGpuPair,
    /// `byway doctor` starts this to use the GPU driver in a process that it can kill
    #[command(hide = true)]
    DoctorProbe {
        #[arg(value_parser = doctor::Probe::parse)]
        probe: doctor::Probe,
    },
}

/// The file and the first arguments that run this program.
fn own_program() -> io::Result<(OsString, &'static [OsString])> {
    Ok(match byway::front::program().and_then(<[_]>::split_first) {
        Some((interpreter, first)) => (interpreter.clone(), first),
        None => (std::env::current_exe()?.into(), &[]),
    })
}

/// The Python that runs this program, as torchrun would choose, or else `python3`.
fn python() -> &'static OsStr {
    byway::front::program().and_then(<[_]>::first).map_or(OsStr::new("python3"), |it| it)
}

/// The file and the arguments that run this very command again.
fn command_line() -> io::Result<(OsString, Vec<OsString>)> {
    let (program, first) = own_program()?;
    Ok((program, first.iter().chain(ARGUMENTS.get().into_iter().flatten()).cloned().collect()))
}

/// Runs the program, once in a process. `arguments` do not begin with its name. `package` is the
/// folder of the Python package, where the program is part of that.
pub fn main(mut arguments: Vec<OsString>, package: Option<&Path>) -> ExitCode {
    if let Some((_, options)) = arguments.split_first_mut().filter(|(first, _)| *first == "run") {
        run::accept_np(options);
    }
    let arguments = ARGUMENTS.get_or_init(|| arguments).iter().cloned();
    let outcome = match Arguments::parse_from(["byway".into()].into_iter().chain(arguments)).command
    {
        Command::Bench(options) => bench::main(&options),
        Command::Doctor(options) => doctor::main(&options),
        Command::Env(options) => env::main(&options, package),
        Command::Explain(options) => explain::main(&options),
        Command::Run(options) => run::main(&options, package),
        Command::Status(options) => status::main(&options),
        Command::DoctorProbe { probe } => probe.main(),
        Command::NcclPath => replace::print_nccl_path(package),
        Command::NvshmemFlags => flags::print_nvshmem(package),
        Command::MpiFlags => flags::print_mpi(package),
        Command::ProveGpuPair => Ok(byway::serve_gpu_proof()),
    };
    outcome.unwrap_or_else(|error| {
        text::say(error);
        ExitCode::from(COULD_NOT_RUN)
    })
}
