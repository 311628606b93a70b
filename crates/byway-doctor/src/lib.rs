//! What `byway doctor` and `byway explain` know: how to survey a machine, and how to read a log.

#![forbid(unsafe_code)]

pub mod explain;
mod fix;

pub use fix::Fix;
