//! The driver's behaviour. These tests run unchanged on the stand-in and, with `TESTBED_GPU=real`,
//! on a real GPU, which keeps the stand-in honest.

mod blocking;
#[path = "../common/mod.rs"]
mod common;
mod contexts;
mod graphs;
mod ipc;
mod kernels;
mod memory;
mod order;
mod streams;
