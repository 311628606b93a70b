//! What the protocols in shared memory are made of. `tests/loom` compiles their source over a model
//! of these names, so they must take no atomic or fence from elsewhere.

pub(crate) use std::sync::atomic::{AtomicU64, compiler_fence, fence};

pub(crate) use byway_sys::os::{Mapping, Stores};
