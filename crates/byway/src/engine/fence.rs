//! A buffer goes back to its owner only when nothing can touch it any more.

use std::time::Duration;

use byway_proto::path::PathSet;

use super::op::{Place, State};
use super::{Engine, MessageId, OpId};
use crate::clock::Instant;
use crate::error::{Error, ErrorKind};
use crate::paths::{Activity, Hold, Side};

/// How long a stopped GPU copy may take to end before its buffer is declared lost.
pub(super) const GPU_GRACE: Duration = Duration::from_secs(5);

/// Stopped moves that may still touch their buffers.
#[derive(Clone, Copy)]
pub(super) struct Fence {
    pub peer: usize,
    side: Side,
    message: u64,
    movers: PathSet,
    since: Option<Instant>,
    /// The moves were abandoned, not ended.
    lost: bool,
    then: Then,
}

/// What waits behind a fence.
#[derive(Clone, Copy)]
pub(super) enum Then {
    /// The end of an operation that is `Fencing`.
    End(OpId),
    /// This round of a message, on other paths.
    Restart(MessageId, u32),
}

impl Engine {
    /// Lets nothing new touch this rank's buffers of an offered message.
    pub(super) fn stop_moves(&mut self, rank: usize, side: Side, message: u64, movers: PathSet) {
        let link = self.peers[rank].link();
        for path in movers.iter() {
            link.with_mover(path, |mover, post| mover.stop(side, message, post));
        }
        match side {
            Side::Sender => link.outlet.forget(message),
            Side::Receiver => link.inlet.forget(message),
        }
    }

    /// Goes on with `then` once the stopped moves have let go, which is usually at once.
    pub(super) fn fence(
        &mut self,
        peer: usize,
        side: Side,
        message: u64,
        movers: PathSet,
        then: Then,
    ) {
        let mut fence = Fence { peer, side, message, movers, since: None, lost: false, then };
        if self.has_cleared(&mut fence) {
            self.pass_fence(&fence);
        } else {
            self.fences.push(fence);
        }
    }

    pub(super) fn poll_fences(&mut self) -> Activity {
        let (mut activity, mut at) = (Activity::Waiting, 0);
        while let Some(mut fence) = self.fences.get(at).copied() {
            if self.has_cleared(&mut fence) {
                self.fences.remove(at);
                self.pass_fence(&fence);
                self.unlink_if_fenced(fence.peer);
                activity = Activity::Moved;
            } else {
                self.fences[at] = fence;
                at += 1;
            }
        }
        activity
    }

    fn has_cleared(&mut self, fence: &mut Fence) -> bool {
        let peer = &mut self.peers[fence.peer];
        let (gone, link) = (peer.hung_up, peer.link());
        let holds = fence.movers.iter().filter_map(|path| {
            link.movers[path as usize]
                .as_mut()
                .map(|mover| mover.holds(fence.side, fence.message, gone))
        });
        match holds.max().unwrap_or(Hold::Nothing) {
            Hold::Nothing => true,
            Hold::Gpu if fence.since.get_or_insert_with(Instant::now).elapsed() > GPU_GRACE => {
                link.movers
                    .iter_mut()
                    .flatten()
                    .for_each(|mover| mover.abandon(fence.side, fence.message));
                // Another fence on the same moves must not mistake this for their end.
                let moves = |fence: &Fence| (fence.peer, fence.side, fence.message);
                self.fences.iter_mut().for_each(|other| other.lost |= moves(other) == moves(fence));
                fence.lost = true;
                true
            }
            Hold::Gpu | Hold::Host => false,
        }
    }

    fn pass_fence(&mut self, fence: &Fence) {
        let lost = fence.lost;
        match fence.then {
            Then::Restart(message, round) if !lost => self.restart(fence.peer, message, round),
            Then::Restart(message, _) => {
                if let Some(Place::Matched(op)) =
                    self.messages.get(message).map(|message| message.place)
                {
                    self.fail(op, buffer_lost(fence.peer, None));
                }
            }
            Then::End(op) => match std::mem::replace(&mut self.ops[op].state, State::Fencing(None))
            {
                State::Fencing(result) if lost => {
                    self.finish(op, Err(buffer_lost(fence.peer, result.and_then(Result::err))))
                }
                State::Fencing(Some(result)) => self.finish(op, result),
                _ => self.seek(op),
            },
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
