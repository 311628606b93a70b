//! byway's protocol, with no I/O and no clock.

pub mod path;
