//! The kinds of rendezvous.

use std::net::IpAddr;
use std::os::fd::RawFd;
use std::path::PathBuf;

use super::UniqueId;

/// Where the ranks meet.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Place {
    Tcp {
        host: String,
        port: u16,
    },
    File(PathBuf),
    /// The `TCPStore` of torchrun's agent.
    Store {
        host: String,
        port: u16,
    },
    /// The launcher's PMIx server.
    Pmix,
    /// The launcher's PMI server, behind this descriptor.
    Pmi(RawFd),
    /// A port that follows from a Slurm job step's numbers.
    Step {
        host: String,
        port: u16,
        job: u32,
        step: u32,
    },
    Id(UniqueId),
}

pub(super) fn parse_host(text: &str) -> Result<String, String> {
    let bare = text.strip_prefix('[').and_then(|t| t.strip_suffix(']'));
    let bare = bare.unwrap_or(text);
    if bare.eq_ignore_ascii_case("localhost") {
        return Ok("127.0.0.1".into());
    }
    let in_name = |c: char| c.is_ascii_alphanumeric() || "-._".contains(c);
    if bare.parse::<IpAddr>().is_ok() || !bare.is_empty() && bare.chars().all(in_name) {
        return Ok(bare.into());
    }
    Err(format!("{text:?} is not a host name or an address"))
}
