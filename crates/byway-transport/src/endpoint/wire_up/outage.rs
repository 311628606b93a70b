//! The time in which a wire-up has no link: what the user is told, and when the peer is given up.

use std::time::Duration;

use byway_base::clock::Instant;
use byway_base::error::Error;
use byway_proto::liveness::Ending;

use super::{SILENT, WireUp};
use crate::endpoint::connect_error::sum_up;
use crate::endpoint::shared::Shared;
use crate::handler::PeerEvent;

/// A connection that the kernel has kept open for this long has a live peer at its end.
const LIVE: Duration = Duration::from_secs(5);
/// An outage is warned of once it has lasted this long.
const NOTABLE: Duration = Duration::from_secs(8);

impl WireUp {
    /// Keeps the time of an outage. It begins with the first dial, which may wait for its turn.
    pub(super) fn watch(&mut self, shared: &mut Shared, now: Instant) {
        let step = now - std::mem::replace(&mut self.last_look, now);
        let open =
            self.handshakes.iter().filter(|it| !it.is_connecting() && self.reaches_peer_host(it));
        let (age, still) = open
            .map(|handshake| (now - handshake.began, now - handshake.moved))
            .max()
            .unwrap_or_default();
        let is_untried = self.is_queued && self.errors().next().is_none();
        let Some(outage) = self.outage.as_mut().filter(|_| !is_untried) else { return };
        outage.elapse(step);
        if age > LIVE {
            outage.sign_of_life();
        }
        let is_notable = outage.unheard() > NOTABLE && !shared.table().same_network(self.peer);
        if still > SILENT && !std::mem::replace(&mut self.warned, true) {
            shared.with_pair(self.peer, |pair| pair.report_silence());
        }
        if is_notable && self.errors().next().is_some() && !self.is_reported_out {
            self.is_reported_out = true;
            let host = shared.dials.host(&shared.provers.setup().table, self.peer);
            let (tried, limit) = (sum_up(self.errors()).evidence, shared.outage_limit(self.peer));
            shared.with_pair(self.peer, |pair| pair.report_outage(host, &tried, limit));
        }
    }

    /// The pair has a link.
    pub(super) fn end_outage(&mut self, shared: &mut Shared) {
        self.outage = None;
        if std::mem::take(&mut self.warned) {
            shared.with_pair(self.peer, |pair| pair.report_answer());
        }
        if std::mem::take(&mut self.is_reported_out) {
            let host = shared.dials.host(&shared.provers.setup().table, self.peer);
            shared.with_pair(self.peer, |pair| pair.report_end_of_outage(host));
        }
    }

    pub(super) fn give_up(&mut self, shared: &Shared, ending: Ending) {
        let (peer, tried) = (shared.table().shown(self.peer), sum_up(self.errors()).evidence);
        let error = match ending {
            Ending::Dead if self.contact.is_some() && !shared.table().same_network(self.peer) => {
                Error::peer_gone(
                    peer,
                    format_args!(
                        "it died or exited, or else a firewall rejects this rank's dials and it has not dialled back ({tried})"
                    ),
                )
            }
            Ending::Dead => {
                Error::peer_gone(peer, "it died or exited, and no longer accepts connections")
            }
            Ending::Vanished => Error::peer_gone(
                peer,
                format_args!(
                    "its host has not been reached for {} s, by `tcp`, the pair's only path: {tried}. BYWAY_OUTAGE sets how long a host is waited for",
                    self.outage.as_ref().map_or(0, |it| it.unheard().as_secs())
                ),
            ),
        };
        shared.report(self.peer, PeerEvent::Unreachable { error, is_dead: ending == Ending::Dead });
        self.retire();
    }
}
