//! What all of byway's layers share: errors, the clock, and one way each to wait, to log and to fail
//! an allocation.

#![forbid(unsafe_code)]
#![expect(missing_docs, reason = "it is internal, and many of its names say it all")]

pub mod alloc;
pub mod clock;
pub mod doorbell;
pub mod error;
pub mod log;
pub mod text;
pub mod thread;
pub mod wait;
