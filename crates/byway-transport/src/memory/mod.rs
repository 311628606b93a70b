//! Memory that a GPU, a NIC or a peer can reach: registering, exporting, attaching and releasing it.
//!
//! | For | See |
//! |---|---|
//! | A GPU, of host memory | [`PinnedMemory`] |
//! | A peer on this host, of GPU memory | [`ipc`] |
//! | A peer on this host, of host memory | [`descriptors`] |
//! | A NIC | [`NicBuffer`], and `pieces` for other memory, which `registrations` caches |
//!
//! All of it is released through [`deferred`], and copied through a [`CopyQueue`].

pub(crate) mod budget;
mod copies;
pub mod deferred;
pub mod descriptors;
pub mod gate;
pub mod ipc;
pub(crate) mod pieces;
mod pinned;
mod region;
pub(crate) mod registrations;
pub(crate) mod verbs;

pub use copies::{Copier, Copiers, CopyQueue, Task};
pub use deferred::Deferred;
pub use pinned::{PAGE_ALIGNMENT, PinnedMemory};
pub use region::Region;
pub use verbs::{NicBuffer, mirror_of};
