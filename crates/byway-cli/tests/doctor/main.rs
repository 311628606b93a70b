//! `byway doctor` on healthy machines, under real faults, on scripted GPUs and beside stock libraries.

#[path = "../common/mod.rs"]
mod common;
mod fabric;
mod gpus;
mod hosts;
mod machine;
mod routes;
mod stock;
mod support;
