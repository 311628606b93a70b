//! Finds the peers that are being waited for, and pings them to see whether they still run.

use rustc_hash::FxHashSet;

use crate::any_source::AnySource;
use crate::messenger::Messenger;
use crate::op::{Owner, State};
use crate::waiters::Interest;

/// A wait for any source asks about this many peers in a tick. With more, they take turns.
const MOST_ASKED: usize = 256;

#[derive(Default)]
pub(crate) struct Keepalive {
    /// The ranks that have been waited for since the last tick.
    awaited: FxHashSet<usize>,
    /// Something that is no operation, such as a probe, has waited since the last tick.
    has_probes: bool,
    /// `has_probes` as it was at the last tick. Those waiters may not have probed again yet.
    had_probes: bool,
}

impl Keepalive {
    /// Something that is no operation waits for this rank, or for any.
    pub(crate) fn note_wait(&mut self, rank: Option<usize>) {
        self.has_probes = true;
        self.awaited.extend(rank);
    }

    pub(crate) fn has_probes(&self) -> bool {
        self.has_probes || self.had_probes
    }

    pub(crate) fn tick(&mut self, messenger: &mut Messenger, any_source: &mut AnySource) {
        let t = messenger.tables();
        self.had_probes = std::mem::take(&mut self.has_probes);
        if self.had_probes {
            // They probe again, and so say that they are still waiting.
            t.waiters.notify(Interest::News);
        }
        for op in t.ops.values().filter(|op| op.owner != Owner::Proxy) {
            match (&op.state, op.transfer.peer()) {
                (State::Done(_) | State::Failed(_) | State::Collective, _) => {}
                (_, Some(rank)) | (&State::Filling(rank), _) => drop(self.awaited.insert(rank)),
                (_, None) => any_source.note_wait(op.transfer.group),
            }
        }
        let (any_ticks, t) = (any_source.tick(messenger), messenger.tables());
        let (own, count) = (t.rank(), t.peers.connected().len());
        for at in 0..count {
            let rank = t.peers.connected()[at];
            let has_turn =
                any_ticks > 0 && (at + any_ticks).is_multiple_of(count.div_ceil(MOST_ASKED));
            if (has_turn || self.awaited.contains(&rank))
                && rank != own
                && t.peers[rank].gone().is_none()
            {
                t.peers[rank].keep_alive();
            }
        }
        self.awaited.clear();
    }
}
