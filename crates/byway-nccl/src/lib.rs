//! A `libnccl.so.2` that runs on byway. `docs/nccl.md` says what a program can expect of it.
//!
//! A communicator is a [`byway::Group`], and those that descend from one unique id share a world.
//! `exports` checks each function's arguments and makes a request of them. `grouping` holds requests
//! back until `ncclGroupEnd`, and `init` and `launch` carry them out.

#![allow(non_camel_case_types, non_snake_case, non_upper_case_globals, reason = "NCCL's names")]

mod abi;
mod arguments;
mod call;
mod comm;
mod config;
mod entry;
mod exports;
mod failure;
mod gpu;
mod grouping;
mod growth;
#[cfg(test)]
mod header_check;
mod init;
mod launch;
mod log;
mod settings;
mod threads;
