//! Groups and their collectives, on host memory.

#[path = "../support/mod.rs"]
mod support;

mod arithmetic;
mod every_shape;
mod faults;
mod groups;
mod shapes;
mod shared_buffer;
