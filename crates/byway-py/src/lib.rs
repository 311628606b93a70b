//! `byway._native`: the calls of the Python package that touch memory or must be quick.
//!
//! Two rules keep the interpreter's lock and the engine's apart. Whatever may wait lets go of the
//! interpreter first, and no Python object is dropped under a mutex, since its finaliser may call
//! byway.

mod bell;
mod failure;
mod group;
mod interrupt;
mod log;
mod mpi;
mod raw_group;
mod table;
mod view;
mod waiting;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use pyo3::prelude::*;

/// Gives the command that runs the `byway` program.
#[pyfunction]
fn set_program(command: Vec<OsString>) {
    byway::front::set_program(command);
}

/// Runs the `byway` program, and returns its exit status.
#[pyfunction]
fn run_program(py: Python, arguments: Vec<OsString>, package: PathBuf) -> u8 {
    let code = py.detach(|| byway_cli::main(arguments, Some(&package)));
    (0..=u8::MAX).find(|&status| ExitCode::from(status) == code).unwrap_or(1)
}

/// Whether a launcher has given this process a rank.
#[pyfunction]
fn launched() -> bool {
    byway::World::launched()
}

/// The rank and the size that a launcher has given this process.
#[pyfunction]
fn place_in_job() -> Option<(usize, usize)> {
    byway::front::place_in_job().ok()?
}

/// Waits for what has been sent to reach the other hosts. The interpreter's other threads stand still.
#[pyfunction]
fn linger() {
    byway::front::linger();
}

/// Like `time.monotonic`, but it leaves out the time for which the process was stopped.
#[pyfunction]
fn running_time() -> f64 {
    byway::front::running_time().as_secs_f64()
}

/// The seconds that a process group may wait, if PyTorch has asked for these.
#[pyfunction]
fn group_timeout(seconds: f64) -> PyResult<f64> {
    Ok(table::group_timeout(failure::duration(seconds)?).as_secs_f64())
}

/// Why this would not do as `BYWAY_INTERFACES`, if it would not.
#[pyfunction]
fn check_interfaces(names: &str) -> Option<String> {
    byway::front::check_interfaces(names)
}

/// Why no group can be formed of these handles, if that shows without asking anyone.
#[pyfunction]
fn check_handles(texts: Vec<String>) -> Option<String> {
    let handles = match byway::front::read_handles(&texts) {
        Ok(handles) => handles,
        Err(error) => return Some(error.to_string()),
    };
    let mut places = std::collections::HashMap::new();
    handles.iter().enumerate().find_map(|(place, handle)| {
        let first = places.insert(handle, place)?;
        Some(format!("ranks {first} and {place} have the same handle"))
    })
}

#[pymodule]
mod _native {
    #[pymodule_export]
    use super::{
        bell::Bell,
        check_handles, check_interfaces,
        group::Group,
        group_timeout, launched, linger,
        log::{listen, next_lines},
        mpi::semantics::{Combiner, Grid, Ranks, balanced_dimensions},
        mpi::{Comm, Datatype, specified, wait_all},
        place_in_job,
        raw_group::RawGroup,
        raw_group::collective::{Operation, Reduction},
        raw_group::message::Message,
        raw_group::request::{Request, Status},
        raw_group::session::{Role, start},
        run_program, running_time, set_program,
        table::{lend, table},
        view::{Buffer, dlpack::read_dlpack, gpu::wait_for_stream},
        waiting::waiters,
    };

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
