//! The order in which a GPU stream does a rank's part of a collective, as data.
//!
//! A stream does one thing at a time, and all of it is enqueued before any has run. So the order is
//! fixed here, from the call and the placement alone.

mod direct;
mod mesh;
mod rings;
mod schedule;
mod shape;
mod tuning;

pub use direct::{Direct, Move, Piece};
pub use mesh::{Capacity, Location, Mesh, Plan, Transfer, Work};
pub use rings::{Chunk, Message, Ring, SLOTS, Turn};
pub use schedule::{Act, Schedule};
pub use shape::{Algorithm, MESH_RANKS, PeerAccess, Protocol, Shape};
pub use tuning::{Shapes, TIMED_LENS, Timer, Trial};
