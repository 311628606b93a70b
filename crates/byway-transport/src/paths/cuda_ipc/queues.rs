//! Whole parts copied between this rank's GPU memory and the peer's, in order on a stream.

use std::collections::VecDeque;

use byway_proto::frame::Side;
use byway_proto::route::{Fault, Site};
use byway_sys::cuda::{self, Context};

use super::handles::PeerBuffer;
use crate::memory::{Copier, CopyQueue, Region};
use crate::paths::kit::claims::Grant;
use crate::paths::kit::stuck;
use crate::paths::{Job, Scope};

/// One part's copy.
pub(super) struct Copy {
    pub job: Job,
    pub side: Side,
    /// `None` where the peer's memory is in this process.
    pub mapped: Option<PeerBuffer>,
    /// The claim that a sender copies under.
    pub grant: Option<Grant>,
    pub stopped: bool,
}

/// A stream for each pair of GPUs, so that a copy that hangs holds up no other route.
struct Queue {
    context: &'static Context,
    peer: Site,
    /// `None` once a copy has been abandoned.
    copier: Option<Copier>,
    copies: VecDeque<Copy>,
}

pub(super) struct Queues(Vec<Queue>, CopyQueue);

impl Queues {
    pub(super) fn new(copies: &CopyQueue) -> Self {
        Self(Vec::new(), copies.clone())
    }

    /// Starts the copy from or to `peer`, which is the other rank's buffer as it appears here.
    pub(super) fn start(
        &mut self,
        context: &'static Context,
        copy: Copy,
        peer: Region,
    ) -> Result<(), (Scope, Fault)> {
        let site = copy.job.peer_site;
        let known = self
            .0
            .iter()
            .position(|queue| std::ptr::eq(queue.context, context) && queue.peer == site);
        if known.is_none() {
            // Within one process nothing is mapped, so peer access must be asked for.
            let other = peer.gpu().filter(|other| other.ordinal() != context.ordinal());
            let copier = Some(Copier::new(&self.1, context, other));
            self.0.push(Queue { context, peer: site, copier, copies: VecDeque::new() });
        }
        let at = known.unwrap_or(self.0.len() - 1);
        let queue = &mut self.0[at];
        let own = copy.job.region;
        let (to, from) = if copy.side == Side::Sender { (peer, own) } else { (own, peer) };
        queue.copier.as_mut().ok_or_else(stuck)?.copy(to, from);
        queue.copies.push_back(copy);
        Ok(())
    }

    /// A copy that has ended, and how.
    pub(super) fn finished(&mut self) -> Option<(Copy, cuda::Result<()>)> {
        self.0.iter_mut().find_map(|queue| {
            let ended = queue.copier.as_mut()?.finished()?;
            Some((queue.copies.pop_front()?, ended))
        })
    }

    pub(super) fn is_copying(&self) -> bool {
        self.0.iter().any(|queue| queue.copier.is_some() && !queue.copies.is_empty())
    }

    /// The copies in flight for `side` of a message.
    pub(super) fn copies(&mut self, side: Side, message: u64) -> impl Iterator<Item = &mut Copy> {
        let all = self.0.iter_mut().flat_map(|queue| &mut queue.copies);
        all.filter(move |copy| copy.side == side && copy.job.id.message == message)
    }

    /// Closes the queues in which the message is stuck. Copies behind it will never end either:
    /// they stay, and hold their buffers until they are abandoned in their turn.
    pub(super) fn abandon(&mut self, side: Side, message: u64) {
        let stuck =
            |copy: &Copy| copy.stopped && copy.side == side && copy.job.id.message == message;
        for queue in self.0.iter_mut().filter(|queue| queue.copies.iter().any(stuck)) {
            if let Some(copier) = queue.copier.take() {
                copier.abandon();
            }
            queue.copies.retain(|copy| !stuck(copy));
        }
    }
}
