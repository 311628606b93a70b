//! Moves host and GPU tensors between processes by the fastest path that really works.
//!
//! A path carries user data only after it has carried a random pattern between that very pair of
//! ranks. One that fails costs that path, for that pair, and [`World::routes`] says why.
//!
//! ```
//! use byway::World;
//!
//! fn rank(world: World) -> byway::Result<()> {
//!     if world.rank() == 0 {
//!         world.send(&vec![0.5f32; 1 << 20], 1, 7)?;
//!     } else {
//!         let mut tensor = vec![0f32; 1 << 20];
//!         world.recv(&mut tensor, 0, 7)?;
//!         assert!(tensor.iter().all(|&x| x == 0.5));
//!         println!("{}", world.routes()[0]);
//!     }
//!     Ok(())
//! }
//!
//! // Here the ranks are threads. Under `byway run`, each process calls `World::from_env()`.
//! let worlds = World::builder().build_local(2)?;
//! let threads: Vec<_> = worlds.into_iter().map(|w| std::thread::spawn(|| rank(w))).collect();
//! threads.into_iter().try_for_each(|thread| thread.join().unwrap())?;
//! # Ok::<(), byway::Error>(())
//! ```

mod buffer;
#[doc(hidden)]
pub mod connections;
#[doc(hidden)]
pub mod front;
#[cfg(any(test, fuzzing))]
#[doc(hidden)]
pub mod fuzzing;
mod group;
mod handle;
#[doc(hidden)]
pub mod heap;
mod helper;
mod rendezvous;
mod replacement;
mod settings;
#[doc(hidden)]
pub mod status;
mod world;

pub use buffer::{Buffer, BufferMut, Owned, RawBuffer};
pub use byway_base::error::{Error, ErrorKind, Result};
pub use byway_engine::collective::{Collective, Element, Reduction};
pub use byway_engine::{Envelope, Part, Status};
pub use byway_proto::route::{Memory, Verdict};
pub use byway_transport::paths::Path;
pub use byway_transport::{Counters, Refusal, Route};
pub use group::{Batch, Claimed, Group, OnStream, Request, StreamBatch};
pub use handle::Handle;
#[doc(hidden)]
pub use helper::serve_gpu_proof;
pub use settings::UniqueId;
pub use world::{Builder, World};

/// The version of all that ranks say to each other. Ranks whose versions differ refuse to start.
const WIRE_VERSION: u32 = 6;
