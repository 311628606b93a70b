//! Moves host and GPU tensors between processes by the fastest path that really works.

mod error;
mod rendezvous;
mod settings;

pub use error::{Error, ErrorKind, Result};
