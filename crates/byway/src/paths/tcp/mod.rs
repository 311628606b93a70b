//! `tcp`: the connections between two ranks as one stream, and the floor of every host route.
//!
//! The wire outlives its links. It reports each one that ends, and is given the new ones.

mod pipe;
mod strand;

use std::net::IpAddr;
use std::os::fd::BorrowedFd;

use byway_proto::braid::{Braid, Cut, Limits};
use byway_proto::frame::{HEADER_LEN, MAX_EAGER};
use byway_proto::route::{Fault, Verdict};
use byway_sys::os::{self, Descriptor};

use super::rdma::Lane;
use super::{Hangup, Wire};
use crate::poller::Watch;
use crate::region::Region;
use pipe::Socket;
use strand::Strand;

/// Sets the numbers of lanes apart from those of connections.
const LANE: u32 = 1 << 31;

/// A proved connection, with the number by which both ranks know it.
pub(crate) struct Connection {
    pub socket: Descriptor,
    pub number: u32,
    /// The peer's end.
    pub address: IpAddr,
}

/// What has happened to a link.
#[derive(Clone, Copy)]
pub(crate) enum Mishap {
    /// It has changed a segment, which goes again.
    ChecksumError,
    Ended(Cut),
}

struct Loan(Region);

impl AsRef<[u8]> for Loan {
    fn as_ref(&self) -> &[u8] {
        self.0.bytes()
    }
}

struct Tcp<F> {
    braid: Braid<Strand, Loan>,
    lanes: u8,
    watch: Watch,
    report: F,
}

/// A wire with no link yet. `report` is told of each link's mishaps, with its number.
pub(crate) fn open(watch: Watch, report: impl Fn(u32, Mishap) + Send + 'static) -> Box<dyn Wire> {
    Box::new(Tcp { braid: Braid::new(Limits::default()), lanes: 0, watch, report })
}

impl<F: Fn(u32, Mishap)> Tcp<F> {
    /// Rates matter only where there is a choice of links.
    #[inline]
    fn measure(&mut self) {
        if self.braid.links().nth(1).is_some() && !self.braid.is_express() {
            self.braid.pipes().for_each(|(strand, _)| strand.measure());
        }
    }

    #[inline]
    fn report_mishaps(&mut self) {
        while let Some(link) = self.braid.take_checksum_error() {
            (self.report)(link, Mishap::ChecksumError);
        }
        while let Some((strand, cut)) = self.braid.take_cut() {
            match strand {
                Strand::Socket(socket) => (self.report)(socket.abort(), Mishap::Ended(cut)),
                // Otherwise its rail has the fault, or is about to hear of it from the peer.
                Strand::Lane(lane) => {
                    if cut == Cut::Corrupted {
                        lane.tie()
                            .sever(Fault::new(Verdict::Failed, "messages failed their checksum"));
                    }
                    self.lanes -= 1;
                }
            }
        }
    }
}

impl<F: Fn(u32, Mishap) + Send> Wire for Tcp<F> {
    fn write(&mut self, head: &[u8], body: &[u8]) -> usize {
        self.braid.write(head, body)
    }

    fn lend(&mut self, head: &[u8], body: Region, message: u64) -> usize {
        if self.braid.lend(head, Loan(body), message) { head.len() + body.len() } else { 0 }
    }

    fn call_in(&mut self, message: u64) {
        self.braid.call_in(message);
    }

    fn read(&mut self, into: &mut [u8]) -> Result<usize, Hangup> {
        let got = self.braid.read(into)?;
        if got == 0 && self.braid.is_over() {
            return Err(Hangup::Closed);
        } else if got == 0 && self.braid.is_hopeless() {
            return Err(Hangup::Corrupted);
        }
        self.report_mishaps();
        Ok(got)
    }

    fn has_room(&mut self, len: usize) -> bool {
        self.braid.has_room(HEADER_LEN + len)
    }

    fn push(&mut self) -> bool {
        self.measure();
        self.braid.push()
    }

    fn eager_limit(&self, single_copy: bool) -> usize {
        if single_copy { 64 << 10 } else { MAX_EAGER }
    }

    fn is_socket(&self) -> bool {
        true
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        None
    }

    fn signalled(&mut self) {
        self.braid.look_everywhere();
    }

    fn arm(&mut self, waiting: bool) -> bool {
        self.measure();
        let armed = self
            .braid
            .pipes()
            .fold(true, |all, (strand, blocked)| all & strand.arm(blocked, waiting));
        armed && !self.braid.has_unread() && !self.braid.is_over()
    }

    fn written(&self) -> u64 {
        self.braid.written()
    }

    fn departed(&mut self) -> u64 {
        let departed = self.braid.departed();
        if self.braid.is_stalled_at(departed) { u64::MAX } else { departed }
    }

    fn acknowledged(&self) -> u64 {
        self.braid.acknowledged()
    }

    fn has_arrived(&mut self) -> bool {
        self.braid.is_delivered() || self.braid.has_reached_host()
    }

    fn is_sending(&self) -> bool {
        self.braid.is_sending()
    }

    fn poke(&mut self) {
        self.braid.poke();
        self.braid.push();
    }

    fn needs_ticks(&self) -> bool {
        self.braid.needs_ticks()
    }

    fn tick(&mut self) {
        self.braid.tick();
        self.report_mishaps();
    }

    fn attach(&mut self, connection: Connection) -> Result<(), os::Error> {
        let number = connection.number;
        self.braid.attach(number, Strand::Socket(Socket::new(connection, self.watch.clone())?));
        self.braid.push();
        Ok(())
    }

    fn attach_lane(&mut self, lane: Box<Lane>, number: u32) {
        self.braid.attach_express(LANE | number, Strand::Lane(lane));
        self.lanes += 1;
        self.report_mishaps();
        self.braid.push();
    }

    fn lane(&self) -> Option<bool> {
        (self.lanes > 0).then_some(self.braid.is_express())
    }

    fn silence(&mut self) {
        self.braid.pipes().for_each(|(strand, _)| strand.silence());
    }

    fn crossed(&self) -> u64 {
        self.braid.crossed()
    }

    fn expect_end(&mut self) {
        self.braid.expect_end();
    }

    fn is_cut_off(&self) -> bool {
        self.braid.links().all(|strand| strand.address().is_none())
    }

    fn links(&self) -> Vec<IpAddr> {
        self.braid.links().filter_map(Strand::address).collect()
    }
}

impl<F> Drop for Tcp<F> {
    fn drop(&mut self) {
        self.braid.finish();
    }
}
