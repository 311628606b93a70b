//! The functions, a file for each chapter of the standard.

mod accesses;
mod annotations;
mod bindings;
mod collectives;
mod communicators;
mod completion;
mod constructors;
mod datatypes;
mod environment;
mod groups;
mod hints;
mod left_out;
mod messages;
mod reductions;
mod statuses;
mod topologies;
mod windows;

use byway_mpi_core::{Collective, Result};

use crate::abi::{Comm, Out, Request};

/// What every file here needs.
mod prelude {
    pub use std::ffi::{c_char, c_int};

    pub use byway_mpi_core::{self as mpi, Class, Result, ensure};
    pub use byway_mpi_macros::export;

    pub use crate::abi::*;
    pub use crate::objects::annotations::Annotated;
    pub use crate::objects::comm::world;
}

/// The blocking form of a collective. `#[export]` calls this and the next two.
#[inline(never)]
fn run(comm: Comm, collective: &Collective) -> Result {
    comm.get()?.run(collective)
}

fn start(comm: Comm, collective: Collective, request: Out<Request>) -> Result {
    request.check()?;
    request.set(Request::new(comm, comm.get()?.start(&collective)?)?)
}

/// The ranks may start their persistent collectives in different orders, so each has a communicator to itself.
fn persist(comm: Comm, collective: Collective, request: Out<Request>) -> Result {
    let on = comm.get()?.duplicate()?;
    request.set(Request::persistent(comm, move || on.start(&collective))?)
}
