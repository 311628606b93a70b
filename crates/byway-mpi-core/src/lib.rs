//! MPI's semantics on byway's groups. It knows no handle and no constant of any ABI.
//!
//! Each part uses only those listed after it:
//!
//! | Part | Has |
//! |---|---|
//! | `world` | The start and the end, and the requests that the program has let go of |
//! | `window` | One-sided calls |
//! | `fast_path` | The commonest messages and reductions, at the least cost |
//! | `collective` | Collectives, each made of the engine's or of messages |
//! | `comm` | Communicators: making them, and their messages |
//! | `request`, `context` | Operations under way, and the groups that they keep alive |
//! | `op`, `packed`, `buffer`, `memory` | Arithmetic, and getting at a program's bytes on the host or a GPU |
//! | `datatype`, `group`, `topology` | Descriptions, which need no other rank |

#![expect(missing_docs, reason = "it is internal, and its names are MPI's")]

mod buffer;
mod collective;
mod comm;
mod context;
mod datatype;
mod error;
mod fast_path;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
mod group;
mod host_bytes;
mod memory;
mod op;
mod packed;
mod reference;
mod request;
mod topology;
mod window;
mod world;

pub use buffer::{Blocks, Buffer};
pub use collective::{Collective, Recipients, Root};
pub use comm::{Comm, Message, Mode};
pub use datatype::{Axis, Basic, Datatype, Distribution, Number, Part};
pub use error::{Class, Error, Result};
pub use fast_path::FastReceive;
pub use group::{Group, Likeness, Peer};
pub use host_bytes::HostBytes;
pub use op::{Builtin, Op};
pub use reference::Ref;
pub use request::{Canceller, Completer, Request, Status};
pub use topology::{Cartesian, Edges, Graph, Topology, balanced_dimensions};
pub use window::{LockKind, Target, Window};
pub use world::World;
