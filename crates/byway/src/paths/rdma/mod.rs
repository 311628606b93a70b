//! `rdma` and `gpudirect`: reliable connections through libibverbs.
//!
//! A *rail* joins two ports, and moves large parts from one user buffer into the other. Both paths
//! are a [`Bulk`] over some rails, and differ in the memory that they register. The *lane* is a
//! ring of small slots beside one rail. It carries the pair's frames as one more link of the `tcp`
//! wire, which replays whatever the lane loses.

mod allowance;
mod bulk;
mod faults;
mod lane;
mod nics;
mod pinning;
mod rail;
mod tie;
mod topology;

use byway_proto::route::Fault;

pub(crate) use bulk::Bulk;
pub(crate) use faults::unreachable;
pub(crate) use lane::Lane;
pub(crate) use nics::{Nic, Nics, Port};
pub(crate) use pinning::{Window, is_window};
pub(crate) use rail::Rail;
pub(crate) use tie::Tie;

use super::{Mover, Pair};

/// It has no rail until one has been connected and given to it.
pub(super) fn open(_: &Pair) -> Result<Box<dyn Mover>, Fault> {
    Ok(Box::new(Bulk::default()))
}
