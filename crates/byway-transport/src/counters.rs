//! What a rank has counted of its traffic.

use crate::paths::Path;

/// The traffic between this rank and one peer on one path, since the world started.
///
/// Bytes are those of messages' buffers, counted once when a send or receive succeeds, on the path
/// that its `Status` names. Headers, proofs and replays are left out.
/// Work on a stream is counted when it is enqueued or captured, and again on the host's path if it takes one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counters {
    /// The other rank.
    pub peer: usize,
    /// The path.
    pub path: Path,
    /// The bytes sent to the peer.
    pub bytes_sent: u64,
    /// The bytes received from it.
    pub bytes_received: u64,
    /// How often the path died, or for `tcp` lost a link, while the peer lived on.
    pub failovers: u64,
    /// How many segments, in either direction, this rank has found changed by the network. Each was
    /// sent again. One rank of the pair counts each.
    pub checksum_errors: u64,
}

/// The counts of one pair and path.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Tally {
    pub sent: u64,
    pub received: u64,
    pub failovers: u64,
    pub checksum_errors: u64,
}

impl Tally {
    /// `None` if nothing has happened.
    pub(crate) fn show(self, peer: usize, path: Path) -> Option<Counters> {
        let Self { sent: bytes_sent, received: bytes_received, failovers, checksum_errors } = self;
        (self != Self::default()).then_some(Counters {
            peer,
            path,
            bytes_sent,
            bytes_received,
            failovers,
            checksum_errors,
        })
    }
}
