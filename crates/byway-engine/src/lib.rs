//! Matches messages with receives, moves them over the transport's pairs, runs host collectives, and
//! watches that peers live.
//!
//! An [`Engine`] is the state of one rank. It never blocks and never reads a clock. [`SharedEngine`] puts
//! it under a lock and decides which thread drives it. Each part uses only those listed after it:
//!
//! | Part | Has |
//! |---|---|
//! | `report` | What this rank says of itself to `byway status` |
//! | `runner` | Host collectives, as steps that send, receive and reduce |
//! | `fast_path` | Small receives that need no operation |
//! | `keepalive`, `any_source`, `closing` | Silent peers, deaths that no wait names, and this rank's end |
//! | [`Messenger`] | Sends, receives, matching and failover |
//! | `op`, `peers`, `group`, `waiters`, `record` | The tables that all of those share |
//! | [`collective`] | What a collective call means, and its arithmetic |

#![expect(missing_docs, reason = "it is internal, and many of its names say it all")]

mod any_source;
mod closing;
pub mod collective;
mod driver;
mod engine;
mod fast_path;
mod frame_reader;
mod group;
mod handle;
mod keepalive;
mod message;
mod messenger;
mod op;
mod peers;
mod record;
mod report;
mod runner;
mod stream_record;
mod tables;
#[cfg(test)]
mod tests;
mod waiters;

pub use any_source::OnDeath;
pub use driver::{Guard, SharedEngine, Unfinished};
pub use engine::Engine;
pub use fast_path::{FastReceive, FastRequest};
pub use group::{CONTROL, GroupId, Member, RankMap, Space, USER};
pub use handle::GroupHandle;
pub use message::{Envelope, Part, Status};
pub use messenger::{Messenger, Sent};
pub use op::{GiveUp, MessageId, OpId, Parts, Transfer};
pub use runner::Arrivals;
pub use stream_record::{StreamRecord, StreamWait};
