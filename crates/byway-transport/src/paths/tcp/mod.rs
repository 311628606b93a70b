//! `tcp`: the connections between two ranks as one stream, and the last resort of every host route.
//!
//! The wire outlives its links. It reports each one that ends, and is given the new ones.

mod cipher;
mod socket;
mod subflow;

use std::net::IpAddr;

use byway_proto::Malformed;
use byway_proto::credit::Sizing;
use byway_proto::multipath::{Cut, Limits, Multipath};
use byway_proto::route::{Fault, Verdict};
use byway_sys::os;

pub(crate) use cipher::Secrets;
pub(crate) use socket::TcpLink;

use super::{EagerLink, Provider};
use crate::memory::Region;
use crate::poller::Watch;
use socket::Socket;
use subflow::Subflow;

pub(super) const TCP: Provider = Provider { is_last_resort: true, ..Provider::wire("tcp") };

/// Sets the numbers of eager links apart from those of TCP connections.
const EAGER_LINK: u32 = 1 << 31;

/// What the kernel may hold unsent for an owner that polls. An answer to an offer waits behind no more than this.
const POLLED_UNSENT: i32 = 256 << 10;

/// What has happened to a link.
#[derive(Clone, Copy)]
pub(crate) enum LinkEvent {
    /// It has changed a segment, which goes again.
    ChecksumError,
    Ended(Cut),
}

impl AsRef<[u8]> for Region {
    fn as_ref(&self) -> &[u8] {
        self.bytes()
    }
}

pub(crate) struct TcpWire {
    stream: Multipath<Subflow, Region>,
    sizing: Sizing,
    is_polled: bool,
    eager_links: u8,
    watch: Watch,
    report: Box<dyn Fn(u32, LinkEvent) + Send>,
}

impl TcpWire {
    /// A wire with no link yet. `report` is told of each link's events, with its number.
    pub(crate) fn new(
        watch: Watch,
        is_polled: bool,
        report: impl Fn(u32, LinkEvent) + Send + 'static,
    ) -> Self {
        Self {
            stream: Multipath::new(Limits::default()),
            sizing: Sizing::SHORT,
            is_polled,
            eager_links: 0,
            watch,
            report: Box::new(report),
        }
    }

    /// For what needs no help from this type: writing, and the stream's counts.
    #[inline]
    pub(crate) fn stream(&mut self) -> &mut Multipath<Subflow, Region> {
        &mut self.stream
    }

    #[inline]
    pub(crate) fn sizing(&self) -> Sizing {
        self.sizing
    }

    /// Fits what is in flight to what the links have measured. Without a link it stays as it was.
    fn resize(&mut self) {
        if self.addresses().next().is_some() {
            let is_short = self.stream.is_eager_link();
            self.sizing =
                if is_short { Sizing::SHORT } else { Sizing::of(self.stream.bandwidth_delay()) };
            if self.is_polled && !is_short {
                self.sizing = self.sizing.widened();
            }
            self.stream.set_copies(self.sizing.window.max(Limits::default().copies));
        }
    }

    /// Rates matter only where there is a choice of links.
    #[inline]
    fn measure(&mut self) {
        if self.stream.links().nth(1).is_some() && !self.stream.is_eager_link() {
            self.stream.pipes().for_each(|(subflow, _)| subflow.measure());
        }
    }

    #[inline]
    fn report_events(&mut self) {
        while let Some(link) = self.stream.take_checksum_error() {
            (self.report)(link, LinkEvent::ChecksumError);
        }
        while let Some((subflow, cut)) = self.stream.take_cut() {
            match subflow {
                Subflow::Socket(socket) => {
                    let (is_changed, link) = (socket.is_tampered_with(), socket.abort());
                    if is_changed {
                        (self.report)(link, LinkEvent::ChecksumError);
                    }
                    (self.report)(link, LinkEvent::Ended(cut));
                }
                // Otherwise its path has the fault, or is about to hear of it from the peer.
                Subflow::Eager(mut link) => {
                    if cut == Cut::Corrupted {
                        link.fail(Fault::new(Verdict::Failed, "messages failed their checksum"));
                    }
                    self.eager_links -= 1;
                }
            }
        }
    }

    pub(crate) fn read(&mut self, into: &mut [u8]) -> Result<usize, Malformed> {
        let got = self.stream.read(into)?;
        if got > 0 || !(self.stream.is_over() || self.stream.is_hopeless()) {
            self.report_events();
        }
        Ok(got)
    }

    /// Sends more of what it has taken. Returns whether any went.
    pub(crate) fn push(&mut self) -> bool {
        self.measure();
        self.stream.push()
    }

    pub(crate) fn arm(&mut self, is_waiting: bool) -> bool {
        self.measure();
        let pipes = self.stream.pipes();
        let armed =
            pipes.fold(true, |all, (subflow, blocked)| all & subflow.arm(blocked, is_waiting));
        armed && !self.stream.has_unread() && !self.stream.is_over()
    }

    pub(crate) fn clear_signal(&mut self) {
        self.stream.pipes().for_each(|(subflow, _)| subflow.clear_signal());
    }

    pub(crate) fn tick(&mut self) {
        self.stream.tick();
        self.resize();
        self.report_events();
    }

    pub(crate) fn attach(&mut self, link: TcpLink) -> Result<(), os::Error> {
        let number = link.number;
        let most_unsent = if self.is_polled { POLLED_UNSENT } else { 0 };
        let socket = Socket::new(link, self.watch.clone(), most_unsent)?;
        self.stream.attach(number, Subflow::Socket(socket));
        self.resize();
        self.stream.push();
        Ok(())
    }

    pub(crate) fn attach_eager_link(&mut self, link: Box<dyn EagerLink>, number: u32) {
        self.stream.attach_eager_link(EAGER_LINK | number, Subflow::Eager(link));
        self.eager_links += 1;
        self.report_events();
        self.stream.push();
    }

    /// `None` without an eager link, and otherwise whether the frames are taking it yet.
    pub(crate) fn eager_link(&self) -> Option<bool> {
        (self.eager_links > 0).then_some(self.stream.is_eager_link())
    }

    /// The peer's address on each socket that is up.
    pub(crate) fn addresses(&self) -> impl Iterator<Item = IpAddr> {
        self.stream.links().filter_map(Subflow::address)
    }
}

impl Drop for TcpWire {
    fn drop(&mut self) {
        self.stream.finish();
    }
}
