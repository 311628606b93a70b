//! Whole parts copied between this rank's GPU memory and the peer's, in order on a stream.

use std::collections::VecDeque;

use byway_proto::route::{Fault, Site};
use byway_sys::cuda::{self, Context};

use super::handles::Mapped;
use crate::paths::kit::claims::Grant;
use crate::paths::kit::copier::{self, Copier};
use crate::paths::{Job, Scope, Side};
use crate::region::Region;

/// One part's copy.
pub(super) struct Copy {
    pub job: Job,
    pub side: Side,
    /// `None` where the peer's memory is in this process.
    pub mapped: Option<Mapped>,
    /// The claim that a sender copies under.
    pub grant: Option<Grant>,
    pub stopped: bool,
}

/// A stream for each pair of GPUs, so that a copy that hangs holds up no other route.
struct Lane {
    context: &'static Context,
    peer: Site,
    /// `None` once a copy has been abandoned.
    copier: Option<Copier>,
    copies: VecDeque<Copy>,
}

#[derive(Default)]
pub(super) struct Lanes(Vec<Lane>);

impl Lanes {
    /// Starts the copy from or to `peer`, which is the other rank's buffer as it appears here.
    pub(super) fn start(
        &mut self,
        context: &'static Context,
        copy: Copy,
        peer: Region,
    ) -> Result<(), (Scope, Fault)> {
        let site = copy.job.peer_site;
        let known =
            self.0.iter().position(|lane| std::ptr::eq(lane.context, context) && lane.peer == site);
        if known.is_none() {
            // Within one process nothing is mapped, so peer access must be asked for.
            if let Some(other) = peer.gpu().filter(|other| other.ordinal() != context.ordinal()) {
                context.enable_peer(other).map_err(copier::failure)?;
            }
            let copier = Some(Copier::new(context).map_err(copier::failure)?);
            self.0.push(Lane { context, peer: site, copier, copies: VecDeque::new() });
        }
        let at = known.unwrap_or(self.0.len() - 1);
        let lane = &mut self.0[at];
        let own = copy.job.region;
        let (to, from) = if copy.side == Side::Sender { (peer, own) } else { (own, peer) };
        lane.copier.as_mut().ok_or_else(copier::stuck)?.copy(to, from).map_err(copier::failure)?;
        lane.copies.push_back(copy);
        Ok(())
    }

    /// A copy that has ended, and how.
    pub(super) fn finished(&mut self) -> Option<(Copy, cuda::Result<()>)> {
        self.0.iter_mut().find_map(|lane| {
            let ended = lane.copier.as_mut()?.finished()?;
            Some((lane.copies.pop_front()?, ended))
        })
    }

    pub(super) fn is_copying(&self) -> bool {
        self.0.iter().any(|lane| lane.copier.is_some() && !lane.copies.is_empty())
    }

    /// The copies in flight for `side` of a message.
    pub(super) fn copies(&mut self, side: Side, message: u64) -> impl Iterator<Item = &mut Copy> {
        let all = self.0.iter_mut().flat_map(|lane| &mut lane.copies);
        all.filter(move |copy| copy.side == side && copy.job.ticket.message == message)
    }

    /// Closes the lanes in which the message is stuck. Copies behind it will never end either:
    /// they stay, and hold their buffers until they are abandoned in their turn.
    pub(super) fn abandon(&mut self, side: Side, message: u64) {
        let stuck =
            |copy: &Copy| copy.stopped && copy.side == side && copy.job.ticket.message == message;
        for lane in self.0.iter_mut().filter(|lane| lane.copies.iter().any(stuck)) {
            if let Some(copier) = lane.copier.take() {
                copier.abandon();
            }
            lane.copies.retain(|copy| !stuck(copy));
        }
    }
}
