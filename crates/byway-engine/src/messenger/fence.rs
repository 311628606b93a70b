//! A buffer goes back to its owner only when nothing can touch it any more.

use std::time::Duration;

use byway_base::clock::Instant;
use byway_base::error::{Error, ErrorKind};
use byway_proto::frame::Side;
use byway_transport::paths::{Hold, PathSet};

use crate::peers::Peers;

/// How long a stopped GPU copy may take to end before its buffer is declared lost.
const GPU_GRACE: Duration = Duration::from_secs(5);

/// The time for which a stopped GPU copy has been waited for.
#[derive(Clone, Copy, Default)]
pub(super) struct Grace {
    since: Option<Instant>,
    is_over: bool,
}

impl Grace {
    /// Time does not count while the driver `is_blocked`, since nobody is then looking at the copy.
    pub(super) fn tick(&mut self, now: Instant, is_blocked: bool) {
        let since = *self.since.insert(self.since.filter(|_| !is_blocked).unwrap_or(now));
        self.is_over |= now - since > GPU_GRACE;
    }

    pub(super) fn is_over(&self) -> bool {
        self.is_over
    }
}

/// The stopped moves of one message, and what is to follow when they have let go of its buffers.
#[derive(Clone, Copy)]
pub(super) struct Fence<T> {
    pub peer: usize,
    pub then: T,
    /// The moves were abandoned, not ended.
    pub is_lost: bool,
    message: u64,
    movers: PathSet,
    /// It runs while only a GPU copy holds them.
    grace: Option<Grace>,
}

/// One side's fences that have not cleared.
pub(super) struct Fences<T> {
    side: Side,
    waiting: Vec<Fence<T>>,
}

impl<T: Copy> Fences<T> {
    pub(super) fn new(side: Side) -> Self {
        Self { side, waiting: Vec::new() }
    }

    #[inline(always)]
    pub(super) fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    pub(super) fn waits_for(&self, peer: usize) -> bool {
        self.waiting.iter().any(|fence| fence.peer == peer)
    }

    /// Fences moves that have been stopped. Returns the fence if it has cleared at once, as most do.
    pub(super) fn add(
        &mut self,
        peers: &mut Peers,
        peer: usize,
        message: u64,
        movers: PathSet,
        then: T,
    ) -> Option<Fence<T>> {
        self.waiting.push(Fence { peer, then, is_lost: false, message, movers, grace: None });
        self.has_cleared(peers, self.waiting.len() - 1).then(|| self.waiting.pop())?
    }

    /// Takes the oldest fence that has cleared.
    pub(super) fn next_cleared(&mut self, peers: &mut Peers) -> Option<Fence<T>> {
        let at = (0..self.waiting.len()).find(|&at| self.has_cleared(peers, at))?;
        Some(self.waiting.remove(at))
    }

    pub(super) fn tick(&mut self, now: Instant, is_blocked: bool) {
        self.waiting
            .iter_mut()
            .filter_map(|it| it.grace.as_mut())
            .for_each(|it| it.tick(now, is_blocked));
    }

    fn has_cleared(&mut self, peers: &mut Peers, at: usize) -> bool {
        let Fence { peer, message, movers, .. } = self.waiting[at];
        let (has_hung_up, connection) = (peers[peer].has_hung_up(), peers[peer].connection());
        match connection.holds(self.side, message, movers, has_hung_up) {
            Hold::Nothing => true,
            Hold::Gpu if self.waiting[at].grace.get_or_insert_default().is_over() => {
                connection.abandon(self.side, message);
                // Another fence on the same moves must not mistake this for their end.
                self.waiting
                    .iter_mut()
                    .for_each(|it| it.is_lost |= (it.peer, it.message) == (peer, message));
                true
            }
            Hold::Gpu | Hold::Host => false,
        }
    }
}

pub(super) fn buffer_lost(peer: usize, first: Option<Error>) -> Error {
    let first = first.map_or_else(
        || format!("a transfer with rank {peer} was stopped"),
        |error| error.to_string(),
    );
    let grace = GPU_GRACE.as_secs();
    let text = format!(
        "{first}, and its GPU copy had not ended {grace} s later; the buffer must not be used again"
    );
    Error::new(ErrorKind::BufferLost, text).about(peer)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copys_time_does_not_run_while_the_driver_is_blocked() {
        let (mut grace, at) =
            (Grace::default(), |seconds| Instant::default() + Duration::from_secs(seconds));
        for (second, is_blocked, is_over) in [
            (0, false, false),
            (4, false, false),
            (60, true, false),
            (65, false, false),
            (66, false, true),
        ] {
            grace.tick(at(second), is_blocked);
            assert_eq!(grace.is_over(), is_over, "at {second} s");
        }
    }
}
