//! `libnccl-net-byway.so`, a network plugin for stock NCCL. `docs/nccl-plugin.md` says what a job can expect of it.
//!
//! `versions` has a table of functions for each version of the interface, and `calls` has those functions. They use
//! [`byway::connections`]. The library is an environment plugin too, which finds NCCL's bootstrap an interface.

#![allow(non_camel_case_types, non_snake_case, non_upper_case_globals, reason = "NCCL's names")]

mod abi;
mod bootstrap;
mod bounce;
mod calls;
mod comm;
mod device;
mod environment;
#[cfg(test)]
mod header_check;
mod log;
mod meetings;
mod network;
mod versions;
