//! What an endpoint's threads need of the layer above, which keeps the pairs.

use byway_base::error::{Error, Result};
use byway_proto::frame::Goodbye;

use crate::memory::Region;
use crate::pair::Pair;
use crate::paths::{Path, Transfers};

pub enum PeerEvent {
    /// The pair should be [dialled](Pair::dial) although nothing waits for it yet.
    Wanted,
    /// A peer that has no connection has said this.
    Goodbye(Goodbye),
    /// This rank's goodbye has been told, or has been given up.
    GoodbyeSaid,
    /// The peer cannot be reached any more, and with `is_dead` is known to have ended.
    Unreachable { error: Error, is_dead: bool },
    /// The pair's set-up has broken off.
    Failed(Error),
}

/// A proof's messages have tags of their own, and flow before the pair is open.
pub trait Handler: Send + Sync {
    /// Calls `change` under the owner's lock. The owner then acts on a new connection or route.
    fn change_pair(&self, peer: usize, change: &mut dyn FnMut(&mut Pair));

    fn on_event(&self, peer: usize, event: PeerEvent);

    /// Sends a short message to a connected peer, and waits for the peer's with the same tag.
    fn exchange(&self, peer: usize, tag: u64, bytes: &[u8]) -> Result<Vec<u8>>;

    /// Sends from the first region and receives into the second, by this path alone.
    ///
    /// # Safety
    /// Both are lent until the result has been ended.
    unsafe fn begin_transfers(
        &self,
        peer: usize,
        tag: u64,
        path: Path,
        regions: [Region; 2],
    ) -> Box<dyn Transfers + '_>;
}

impl dyn Handler {
    pub(crate) fn with_pair<T>(&self, peer: usize, call: impl FnOnce(&mut Pair) -> T) -> T {
        let (mut call, mut result) = (Some(call), None);
        self.change_pair(peer, &mut |pair| result = call.take().map(|call| call(pair)));
        result.expect("the handler calls it once")
    }
}
