//! What the user has allowed an endpoint.

mod interfaces;
mod nics;
mod p2p_level;

use std::ops::RangeInclusive;
use std::time::Duration;

use byway_proto::liveness::OUTAGE;

pub use interfaces::Interfaces;
pub use nics::NicChoice;
pub use p2p_level::P2pLevel;

/// What an endpoint may use, besides its paths.
#[derive(Clone, Debug)]
pub struct Config {
    pub interfaces: Interfaces,
    pub nics: NicChoice,
    /// Where to listen. `None` lets the kernel choose.
    pub ports: Option<RangeInclusive<u16>>,
    /// GPUs that are further apart do not map each other. `None` allows all.
    pub p2p_level: Option<P2pLevel>,
    /// How long a peer's host may be out of reach.
    pub outage: Duration,
    /// Whether links are encrypted. `None` leaves it to their addresses.
    pub encrypt: Option<bool>,
    /// A degraded route is an error.
    pub strict: bool,
    /// This process is a [helper](crate::helper), which exists to risk a proof.
    pub is_helper: bool,
    /// Its owner posts receives ahead and polls without a pause, as NCCL's proxy does.
    pub is_polled: bool,
}

impl Default for Config {
    fn default() -> Self {
        let (interfaces, nics, ports, p2p_level, encrypt, strict, is_helper, is_polled) =
            Default::default();
        Self {
            interfaces,
            nics,
            ports,
            p2p_level,
            outage: OUTAGE,
            encrypt,
            strict,
            is_helper,
            is_polled,
        }
    }
}
