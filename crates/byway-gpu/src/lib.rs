//! Work on CUDA streams: a group's collectives and messages, and the memory of the symmetric heap.
//!
//! | Module | Has |
//! |---|---|
//! | [`heap`] | Puts, gets and atomics on a symmetric heap |
//! | `streams` | A group's operations, which [`Streams`] enqueues |
//! | `connection` | The set-up that gives some ranks memory in common, and proves it with kernels |
//! | `device`, `page` | A group's GPU, and the memory in which streams and the host meet |
//! | `kernels` | The CUDA code, and its parameters |

#![expect(missing_docs, reason = "it is internal, and many of its names say it all")]

mod connection;
mod device;
pub mod heap;
mod kernels;
mod page;
mod streams;

pub use streams::{Fatal, Options, StreamMessage, Streams};
