//! What a wire over links has, which can fail. On any other wire, what is written has arrived.

use std::net::IpAddr;

use byway_proto::credit::Sizing;

use super::Connection;
use crate::paths::tcp::TcpLink;
use crate::paths::{EagerLink, Path};

impl Connection {
    #[inline(always)]
    pub fn is_networked(&self) -> bool {
        self.is_socket
    }

    /// Sends more of what the wire has taken. Returns whether any went.
    #[inline]
    pub fn push(&mut self) -> bool {
        let Some(wire) = self.writer.wire().network() else { return false };
        let moved = wire.push();
        if let Some((path, _)) =
            self.eager_link.filter(|(_, is_taken)| wire.eager_link() != Some(*is_taken))
        {
            self.on_eager_link_change(path);
        }
        moved
    }

    /// Where the last frame ends in the stream. No `Data` frame may be half written.
    pub fn written(&mut self) -> u64 {
        let backlog = self.writer.backlog() as u64;
        self.writer.wire().network().map_or(0, |wire| wire.stream().written() + backlog)
    }

    /// How much of the stream has left this host. If nothing is leaving, all counts, since a wait would be
    /// in vain.
    pub fn departed(&mut self) -> u64 {
        let Some(wire) = self.writer.wire().network() else { return u64::MAX };
        let departed = wire.stream().departed();
        if wire.stream().is_stalled_at(departed) { u64::MAX } else { departed }
    }

    /// How much of it the peer has read.
    pub fn acknowledged(&mut self) -> u64 {
        self.writer.wire().network().map_or(u64::MAX, |wire| wire.stream().acknowledged())
    }

    /// Whether all that the wire has taken has reached the peer's host.
    pub fn has_arrived(&mut self) -> bool {
        let stream = self.writer.wire().network().map(|wire| wire.stream());
        stream.is_none_or(|stream| stream.is_delivered() || stream.has_reached_host())
    }

    /// Whether the wire holds bytes that it has taken and not sent.
    pub fn is_sending(&mut self) -> bool {
        self.writer.wire().network().is_some_and(|wire| wire.stream().is_sending())
    }

    /// Grows whenever the peer has read or written some of the stream. `None` while no link is up.
    pub fn progress(&mut self) -> Option<u64> {
        let Some(wire) = self.writer.wire().network() else { return Some(0) };
        let is_up = wire.addresses().next().is_some();
        is_up.then(|| wire.stream().crossed())
    }

    /// Tries every link, and asks the peer to acknowledge what it has.
    pub fn poke(&mut self) {
        if let Some(stream) = self.writer.wire().network().map(|wire| wire.stream()) {
            stream.poke();
            stream.push();
        }
    }

    /// The peer is exiting, so when the links end it has.
    pub fn expect_end(&mut self) {
        if let Some(wire) = self.writer.wire().network() {
            wire.stream().expect_end();
        }
    }

    /// The most bytes of eager messages that are to be on their way.
    pub fn window(&mut self) -> usize {
        self.writer.wire().network().map_or(Sizing::SHORT, |wire| wire.sizing()).window
    }

    /// Whether the pair is to have a [tick](crate::Pair::tick_wire).
    pub fn wire_wants_a_tick(&mut self) -> bool {
        self.writer.wire().network().is_some_and(|wire| wire.stream().needs_ticks())
    }

    pub(crate) fn tick_wire(&mut self) {
        self.writer.wire().network().into_iter().for_each(|wire| wire.tick());
        self.eager_limit = self.writer.wire().eager_limit(self.has_single_copy);
        self.may_have_bytes = true;
    }

    /// The peer's address on each link that is up.
    pub(crate) fn addresses(&mut self) -> Vec<IpAddr> {
        self.writer.wire().network().map(|wire| wire.addresses().collect()).unwrap_or_default()
    }

    /// Returns whether the wire took it.
    pub(crate) fn attach(&mut self, link: TcpLink) -> bool {
        self.may_have_bytes = true;
        self.writer.wire().network().is_some_and(|wire| wire.attach(link).is_ok())
    }

    pub(crate) fn attach_eager_link(&mut self, path: Path, link: Box<dyn EagerLink>, number: u32) {
        if let Some(wire) = self.writer.wire().network() {
            wire.attach_eager_link(link, number);
        }
        self.on_eager_link_change(path);
    }

    /// `None` without an eager link, and otherwise whether the frames are taking it yet.
    pub(crate) fn eager_link(&self) -> Option<bool> {
        self.eager_link.map(|(_, is_taken)| is_taken)
    }

    #[cold]
    fn on_eager_link_change(&mut self, path: Path) {
        self.eager_link =
            self.writer.wire().network().and_then(|wire| Some((path, wire.eager_link()?)));
        self.carrier = Some(if self.eager_link() == Some(true) { path } else { self.path });
        self.wake_rails();
    }
}
