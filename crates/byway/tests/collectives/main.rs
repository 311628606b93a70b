//! Groups and their collectives, on host memory.

#[path = "../support/mod.rs"]
mod support;

mod arithmetic;
mod faults;
mod groups;
mod shapes;
