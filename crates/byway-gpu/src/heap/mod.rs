//! The memory of a symmetric heap, and the puts, gets and atomics on it. `docs/nvshmem.md` says how it works.
//! The `byway` crate adds allocation and teams.

mod access;
mod crash;
mod fault;
mod memory;
mod messages;
mod proxy;
mod ring;
mod stream;
mod team;
mod watchdog;
mod wire;

pub use access::Word;
pub use crash::watch_for_crash;
pub use fault::{exit_status, job_ended, misuse};
pub use memory::{MOST_ALIGNMENT, Memory, driver_error};
pub use messages::LEAVING;
pub use proxy::run_proxy;
pub use stream::OnStream;

pub use crate::kernels::heap_layout::{Atomic, RESERVED, State, TEAMS};

/// The headers with the heap's device code, each with the name under which a front includes it.
pub const HEADERS: [(&str, &str); 2] = [
    ("byway/heap_gpu.cuh", include_str!("../kernels/heap_gpu.cuh")),
    ("byway/heap.cuh", include_str!("../kernels/heap.cuh")),
];
