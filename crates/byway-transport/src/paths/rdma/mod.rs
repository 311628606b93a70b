//! `rdma` and `gpudirect`: reliable connections through libibverbs.
//!
//! A *rail* joins two ports, and moves large parts from one user's buffer into the other's. Both paths
//! are a [`Bulk`] over some rails, and differ in the memory that they register. The *eager channel* is a
//! ring of small slots beside one rail. It carries the pair's frames as one more link of the `tcp`
//! wire, which replays whatever it loses.

mod bulk;
mod eager;
mod proof;
mod queue_pairs;
mod rail;

use byway_proto::route::{Fault, Memory};

use super::{Access, Mover, PairConfig, Path, Provider};
use bulk::Bulk;

pub(super) const RDMA: Provider = Provider {
    prove: proof::prove,
    needs: Some(Path::Tcp),
    least: 64 << 10,
    access: Access::Nic,
    ..Provider::mover("rdma", Memory::Host, open)
};

pub(super) const GPUDIRECT: Provider = Provider {
    name: "gpudirect",
    memory: Memory::Gpu,
    needs: Some(Path::Rdma),
    least: 256 << 10,
    ..RDMA
};

/// It has no rail until its proof has connected one.
fn open(_: &PairConfig) -> Result<Box<dyn Mover>, Fault> {
    Ok(Box::new(Bulk::default()))
}
