//! GPU memory on one healthy GPU: the stand-in driver's, or with `TESTBED_GPU=real` a real card.

#[path = "../conformance/mod.rs"]
mod conformance;
#[path = "../support/mod.rs"]
mod support;

mod idle;
mod killed;
mod pointers;
mod reuse;
mod stopped;

use conformance::conformance;

conformance!(cuda_ipc: "", [Gpu(0), Gpu(0)], CudaIpc over Shm);
conformance!(staged_over_shm: "shm,staged", [Gpu(0), Gpu(0)], Staged over Shm);
conformance!(staged_over_tcp: "tcp,staged", [Gpu(0), Gpu(0)], Staged over Tcp);
conformance!(mixed_over_shm: "", [Host, Gpu(0)], Staged over Shm);
conformance!(mixed_over_tcp: "tcp,staged", [Host, Gpu(0)], Staged over Tcp);
