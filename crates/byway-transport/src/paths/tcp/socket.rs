//! One TCP connection as a link of a multipath stream.

use std::io::IoSlice;
use std::net::IpAddr;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use byway_proto::multipath::{Cut, Gauge, Meter, Pipe, Reading};
use byway_sys::os::{self, Descriptor, TcpState};
use rustix::io::Errno;
use rustix::net::{self, RecvFlags, SendAncillaryBuffer, SendFlags, sockopt};
use smallvec::SmallVec;

use super::cipher::{Decryptor, Encryptor, RECORD, Secrets};
use crate::poller::Watch;

const SEND: SendFlags = SendFlags::DONTWAIT.union(SendFlags::NOSIGNAL);
/// Up to here, joining the pieces of a segment costs less than handing the kernel several.
const JOIN: usize = 4608;
/// How often a queue is looked at while it is being timed.
const LOOK: Duration = Duration::from_micros(500);

/// A proved connection, with the number by which both ranks know it.
pub(crate) struct TcpLink {
    pub socket: Descriptor,
    pub number: u32,
    /// The peer's end.
    pub address: IpAddr,
    /// `None` if it is not encrypted.
    pub secrets: Option<Secrets>,
}

pub(crate) struct Socket {
    link: TcpLink,
    cipher: Option<Box<(Encryptor, Decryptor)>>,
    watch: Watch,
    watching_room: bool,
    /// How many unsent bytes leave no room, or 0 for as many as the kernel likes.
    most_unsent: i32,
    /// Only an empty queue counts as room.
    draining: bool,
    /// How often it has been found to have unsent bytes since it was last given any.
    lagging: u8,
    joined: Vec<u8>,
    meter: Meter,
    began: Instant,
    /// When the meter was last read, unless much has been sent since it found no queue.
    looked: Option<Instant>,
}

impl Socket {
    pub(super) fn new(
        mut link: TcpLink,
        watch: Watch,
        most_unsent: i32,
    ) -> Result<Self, os::Error> {
        if most_unsent > 0 {
            // It is only a matter of speed.
            let _ = os::set_tcp_unsent_limit(&link.socket, most_unsent);
        }
        watch.add(link.socket.as_fd())?;
        let (joined, meter, began) = (Vec::with_capacity(JOIN), Meter::default(), Instant::now());
        Ok(Self {
            cipher: link
                .secrets
                .take()
                .map(|it| Box::new((Encryptor::new(&it), Decryptor::new(&it)))),
            link,
            watch,
            watching_room: false,
            most_unsent,
            draining: false,
            lagging: 0,
            joined,
            meter,
            began,
            looked: Some(began),
        })
    }

    pub(super) fn address(&self) -> IpAddr {
        self.link.address
    }

    /// Whether a record has failed its tag.
    pub(super) fn is_tampered_with(&self) -> bool {
        self.cipher.as_ref().is_some_and(|it| it.1.has_failed())
    }

    /// Times the queue, if there may be one.
    #[inline]
    pub(super) fn measure(&mut self) {
        if self.looked.is_none_or(|looked| self.meter.is_measuring() && looked.elapsed() > LOOK) {
            self.gauge();
        }
    }

    /// Sets whether room to write wakes the engine, and whether the departure of the last byte does.
    pub(super) fn arm(&mut self, for_room: bool, for_departure: bool) {
        let draining = !for_room && for_departure && self.unsent() > 0;
        self.set_draining(draining);
        let watch = for_room || self.draining;
        if std::mem::replace(&mut self.watching_room, watch) != watch {
            self.watch.room(self.link.socket.as_fd(), watch);
        }
    }

    #[inline]
    fn set_draining(&mut self, draining: bool) {
        if self.draining != draining {
            let set = os::set_tcp_unsent_limit(
                &self.link.socket,
                if draining { 1 } else { self.most_unsent },
            );
            self.draining = draining && set.is_ok();
        }
    }

    /// Closes it with a reset, which the peer cannot take for this process's end. Returns its number.
    pub(super) fn abort(self) -> u32 {
        let _ = sockopt::set_socket_linger(&self.link.socket, Some(Duration::ZERO));
        self.link.number
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        self.watch.remove(self.link.socket.as_fd());
    }
}

#[inline]
fn moved(result: Result<usize, Errno>) -> Result<usize, Cut> {
    match result {
        Err(Errno::AGAIN | Errno::INTR | Errno::NOBUFS | Errno::NOMEM) => Ok(0),
        Err(Errno::CONNRESET | Errno::PIPE) => Err(Cut::Reset),
        result => result.map_err(|errno| Cut::Broken(errno.raw_os_error())),
    }
}

impl Pipe for Socket {
    #[inline]
    fn send(&mut self, pieces: &[&[u8]]) -> Result<usize, Cut> {
        self.set_draining(false);
        self.lagging = 0;
        let (socket, is_short) =
            (&self.link.socket, pieces.iter().map(|piece| piece.len()).sum::<usize>() <= JOIN);
        self.looked = self.looked.filter(|_| is_short || self.meter.is_measuring());
        if let Some(cipher) = &mut self.cipher {
            return cipher.0.send(pieces, |records| moved(net::send(socket, records, SEND)));
        }
        moved(if is_short {
            self.joined.clear();
            pieces.iter().for_each(|piece| self.joined.extend_from_slice(piece));
            net::send(socket, &self.joined, SEND)
        } else {
            let pieces: SmallVec<[_; 8]> = pieces.iter().map(|piece| IoSlice::new(piece)).collect();
            net::sendmsg(socket, &pieces, &mut SendAncillaryBuffer::default(), SEND)
        })
    }

    #[inline]
    fn receive(&mut self, into: &mut [u8]) -> Result<usize, Cut> {
        let read = |into: &mut [u8]| match net::recv(&self.link.socket, into, RecvFlags::DONTWAIT) {
            Ok((0, _)) => Err(Cut::Closed),
            result => moved(result.map(|(got, _)| got)),
        };
        match &mut self.cipher {
            Some(cipher) => cipher.1.receive(into, read),
            None => read(into),
        }
    }

    #[inline]
    fn has_unread(&self) -> bool {
        self.cipher.as_ref().is_some_and(|it| it.1.has_unread())
    }

    #[inline]
    fn unsent(&mut self) -> usize {
        let unsent = os::tcp_unsent(&self.link.socket).unwrap_or_default();
        self.lagging = self.lagging.saturating_add((unsent > 0).into());
        if unsent > 0 && self.lagging == 2 {
            // The kernel may be holding a short packet back for more bytes, but the sender now waits
            // for it. Setting this again sends it.
            let _ = sockopt::set_tcp_nodelay(&self.link.socket, true);
        }
        // The start of a record is of no use without its end.
        if unsent > 0 && self.cipher.is_some() { unsent + RECORD } else { unsent }
    }

    fn gauge(&mut self) -> Gauge {
        let TcpState { delivered, queued, packet, rate, round_trip, latency, is_full, timeouts } =
            os::tcp_state(&self.link.socket).unwrap_or_default();
        let (at, slop) = (*self.looked.insert(Instant::now()) - self.began, 2 * packet as u64);
        self.meter.read(Reading { at, delivered, queued: queued as u64, slop, round_trip });
        let ceiling = (self.meter.bound() as u64).max(1);
        let rate = rate.min(ceiling);
        Gauge { queued, delivered, rate, ceiling, round_trip, latency, timeouts, is_full }
    }
}
