//! The library under `nvshmem.h` and `nvshmemx.h`. `docs/nvshmem.md` says what a program can expect.
//!
//! The headers turn NVSHMEM's typed functions into the few that are exported here, and those into
//! calls on a [`byway::heap::Heap`].

mod access;
mod allocation;
mod entry;
mod modules;
mod mpi;
mod settings;
mod start;
mod teams;
