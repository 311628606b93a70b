//! Reaches peers, and moves bytes to them by paths that have been proved.
//!
//! It knows no tag and no group. A peer is a key with an index in the [`AddressTable`], which messages
//! for users call its rank. An [`Endpoint`]'s thread connects to peers and has their routes proved. The
//! result for each is a [`Pair`], which the layer above keeps under its own lock and drives.

#![expect(missing_docs, reason = "it is internal, and many of its names say it all")]

mod address;
mod channel;
pub mod config;
mod connection;
mod counters;
mod endpoint;
mod fault;
pub mod gpu;
mod handler;
pub mod memory;
mod nics;
mod numbering;
mod observer;
mod pair;
pub mod paths;
pub mod poller;
pub mod proof;
mod route;
mod setup;
mod sharing;
#[cfg(feature = "testing")]
pub mod testing;
mod worker;

pub use address::AddressTable;
pub use connection::{Connection, Hangup};
pub use counters::Counters;
pub use endpoint::{Contact, Endpoint, Silence, ask};
pub use fault::os_fault;
pub use handler::{Handler, PeerEvent};
pub use numbering::Numbering;
pub use observer::{Observer, Query};
pub use pair::{Pair, StreamAccess};
pub use route::{Refusal, Route};
pub use setup::helper;
pub use worker::Worker;
