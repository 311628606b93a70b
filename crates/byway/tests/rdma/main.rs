//! `rdma` and `gpudirect` over Soft-RoCE. `scripts/test-rdma` runs this in the guest, a test at a time.

#[path = "../conformance/mod.rs"]
#[allow(dead_code, unused_imports, unused_macros, reason = "the guest needs a job of its own")]
mod conformance;
#[path = "../collectives/every_shape.rs"]
mod every_shape;
#[path = "../support/mod.rs"]
mod support;

mod doctor;
mod failover;
mod gpus;
mod guest;
mod healthy;
mod nccl_plugin;
mod nvshmem;
mod refusals;
mod verbs;
mod wrapper;
mod yama;
/// It takes the guest's devices away, so its name comes last.
mod zero_devices;
