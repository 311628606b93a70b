//! libibverbs, loaded at run time: devices, registered memory and reliable connections.
//!
//! Only what every RDMA device with reliable connections has is asked for: no shared receive queue,
//! no atomics, no extended verbs. In a forked child nothing here may be used, and dropping does nothing.

mod abi;
mod device;
#[cfg(test)]
mod header_check;
mod memory;
mod queue;
mod table;

pub use device::{Device, Listed, News, PortState, list};
pub use memory::{Access, Registration, Span};
pub use queue::{Completion, Done, Far, Marks, Near, Queue, Role, Target, Work};
pub use table::LoadError;
