//! What `byway doctor` and `byway explain` know: how to survey a machine, and how to read a log.

#![forbid(unsafe_code)]

pub mod explain;
pub mod findings;
mod fix;
pub mod pair;
pub mod remedies;
pub mod survey;

pub use fix::Fix;
