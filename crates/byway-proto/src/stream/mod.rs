//! The order in which a GPU stream does a rank's part of a collective, as data.
//!
//! A stream does one thing at a time, and all of it is enqueued before any has run. So the order is
//! fixed here, from the call and the placement alone.

mod direct;
mod rings;

pub use direct::{Direct, Move, Piece};
pub use rings::{Act, Chunk, Message, Ring, SLOTS, Schedule};
