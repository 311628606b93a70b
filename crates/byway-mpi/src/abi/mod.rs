//! Every number and layout that is MPICH's choice, and their meanings in `byway-mpi-core`'s terms. Another ABI
//! needs another of this module, and little else.

mod constants;
mod counts;
mod handles;
mod meanings;
mod pointers;
mod status;

pub use constants::*;
pub use counts::{Aint, Bytes, Count, Displacement, MpiCount, natural, signed};
pub use handles::*;
pub use meanings::*;
pub use pointers::{Dest, In, Out, OutPointer, Source, Weights};
pub use status::Status;
