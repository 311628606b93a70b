//! One stream of bytes each way, over any number of links that come and go.
//!
//! The stream is cut into segments, each of which says where it belongs and how much its sender has
//! received. What a link had carried unacknowledged when it was cut goes again on another, and the
//! receiver drops what it already has. So every byte arrives once and in order, for as long as some
//! link comes back.
//!
//! No byte is used before it has passed a checksum. A bad block is asked for again, and a bad head
//! cuts its link.
//!
//! A link that falls silent, or far behind, is not waited for: what it still holds goes again on a better
//! one. It is cut only when it has been silent for longer than loss explains.
//!
//! One link may be an *eager link*: far quicker than the others, and read without a system call. It takes
//! all the traffic while it lasts, and the plain links tell of the peer's end.

mod health;
mod link;
mod log;
mod meter;
mod reader;
mod receive;
mod reorder;
mod resend;
mod segment;
mod send;
mod watch;
mod writer;

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;

use health::Health;
use link::{Link, Standing};
use log::Log;
pub use meter::{Meter, Reading};
use reorder::ReorderBuffer;

/// The most links that a pair uses at once.
pub const MAX_LINKS: usize = 8;
/// How often [`Multipath::tick`] is to be called.
pub const TICK: Duration = Duration::from_millis(60);

/// How many ticks make so many seconds.
pub const fn ticks_in(seconds: u32) -> u32 {
    seconds * 1000 / TICK.as_millis() as u32
}

/// A connection that delivers bytes in order until it is cut. No call blocks.
pub trait Pipe {
    /// Takes as much of the pieces as there is room for, and returns how much that was.
    fn send(&mut self, pieces: &[&[u8]]) -> Result<usize, Cut>;

    /// Fills the start of `into`, which is not empty. Returns 0 if nothing has arrived.
    fn receive(&mut self, into: &mut [u8]) -> Result<usize, Cut>;

    /// How many of the bytes taken would be lost if the connection were reset now.
    fn unsent(&mut self) -> usize;

    /// What the layer below has seen of the connection.
    fn gauge(&mut self) -> Gauge;

    /// Whether it holds bytes that have arrived, of which no signal will tell.
    fn has_unread(&self) -> bool {
        false
    }
}

/// The state of a [`Pipe`]. What is unknown is zero.
#[derive(Clone, Copy, Debug, Default)]
pub struct Gauge {
    /// The bytes taken that have not reached the other host.
    pub queued: usize,
    /// The bytes that have, in all.
    pub delivered: u64,
    /// Bytes per second.
    pub rate: u64,
    /// The rate that it has been seen to stay below while it had a queue.
    pub ceiling: u64,
    /// The shortest round trip.
    pub round_trip: Duration,
    /// The usual round trip of late.
    pub latency: Duration,
    /// How many times running the other host has failed to answer.
    pub timeouts: u8,
    /// The other host has no room for more, because its rank is not reading.
    pub is_full: bool,
}

/// How a link ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cut {
    /// It was closed in good order, which only a rank that is leaving does.
    Closed,
    /// The other host, or something on the way, reset it.
    Reset,
    /// A call failed with this error number.
    Broken(i32),
    /// The other host stopped answering.
    Silent,
    /// The peer has given it up.
    Reported,
    /// It has changed a segment's head, or the bytes of several segments.
    Corrupted,
}

/// The sizes that bound a multipath stream's memory and shape its traffic. Both ends must use the same
/// `window`, `stripe` and `block`.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// The most bytes unacknowledged, and so the most that a receiver holds out of order.
    pub window: usize,
    /// No more is taken while this many copied bytes await their acknowledgement.
    pub copies: usize,
    /// No more is taken while this many bytes wait for a link.
    pub slack: usize,
    /// The length of the segments that a long stretch is cut into.
    pub stripe: usize,
    /// A segment up to this long goes by the quickest link, without a look at the queues.
    pub small: usize,
    /// The most bytes under one checksum, and about how much is fetched before it is asked for.
    pub block: usize,
}

impl Limits {
    /// A few bytes more than a stripe are not worth a segment of their own.
    #[inline]
    fn longest_segment(&self) -> usize {
        self.stripe + self.stripe / 4
    }
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            window: 32 << 20,
            copies: 2 << 20,
            slack: 256 << 10,
            // With its head it just fits four of the kernel's largest packets, with jumbo frames too.
            stripe: 244 << 10,
            small: 16 << 10,
            block: 16 << 10,
        }
    }
}

/// One end of the stream. `L` is a loan of bytes, which are not copied for replay.
pub struct Multipath<P, L> {
    limits: Limits,
    links: Vec<Link<P>>,
    /// The links that have ended, until their owner takes them.
    cuts: Vec<(P, Cut)>,
    /// The numbers of the last links to end, which the peer is told of.
    lost_links: VecDeque<u32>,
    /// The numbers of the links that have fallen silent, until the peer is told.
    silent_links: Vec<u32>,

    log: Log<L>,
    /// Everything before this has been given to a link at least once.
    assigned: u64,
    /// Which link has each unacknowledged stretch.
    flights: VecDeque<(Range<u64>, u32)>,
    /// Stretches that are to go again, in order.
    retransmits: VecDeque<Range<u64>>,
    /// The peer has been asked to acknowledge this much.
    asked: u64,
    /// The link for small segments.
    quickest: usize,
    /// The `quickest` link is an eager link, and carries all segments.
    is_eager_link: bool,
    /// Something may be waiting to be sent.
    needs_push: bool,

    /// How much has been read.
    received: u64,
    /// How much of that the peer has been told of.
    told: u64,
    /// The peer wants to hear when this much has been read.
    owed: Option<u64>,
    reorder: ReorderBuffer,
    /// The link that last had bytes in order.
    latest: usize,
    /// Reads left before the other links are looked at too.
    quick_reads: u8,
    /// Where the stream ends, once the peer has said.
    last: Option<u64>,

    errors: resend::Errors,
    watch: watch::Watch,
}

impl<P: Pipe, L: AsRef<[u8]>> Multipath<P, L> {
    /// A stream with no link yet.
    pub fn new(limits: Limits) -> Self {
        Self {
            limits,
            links: Vec::new(),
            cuts: Vec::new(),
            lost_links: VecDeque::new(),
            silent_links: Vec::new(),
            log: Log::default(),
            assigned: 0,
            flights: VecDeque::with_capacity(256),
            retransmits: VecDeque::new(),
            asked: 0,
            quickest: 0,
            is_eager_link: false,
            needs_push: false,
            received: 0,
            told: 0,
            owed: None,
            reorder: ReorderBuffer::default(),
            latest: 0,
            quick_reads: 0,
            last: None,
            errors: resend::Errors::default(),
            watch: watch::Watch::default(),
        }
    }

    /// Adds a link. Both ends know it by `number`, which no other link has had.
    pub fn attach(&mut self, number: u32, pipe: P) {
        let mut link = Link::new(number, pipe, Standing::Plain, &self.limits);
        link.health = Health::new(link.pipe.gauge());
        self.links.push(link);
        self.choose_quickest();
        self.announce_lost_links();
    }

    /// Sets how many copied bytes may await their acknowledgement.
    pub fn set_copies(&mut self, copies: usize) {
        self.limits.copies = copies;
    }

    /// Like [`attach`](Self::attach) for an eager link. It replaces any earlier eager link.
    pub fn attach_eager_link(&mut self, number: u32, pipe: P) {
        if let Some(at) = self.links.iter().position(|link| link.standing != Standing::Plain) {
            self.cut(at, Cut::Reported);
        }
        self.links.push(Link::new(number, pipe, Standing::Unheard, &self.limits));
        self.announce_lost_links();
    }

    /// Whether an eager link has the traffic.
    #[inline]
    pub fn is_eager_link(&self) -> bool {
        self.is_eager_link
    }

    /// A link that has ended. It should be closed so that the peer cannot take it for a goodbye.
    pub fn take_cut(&mut self) -> Option<(P, Cut)> {
        self.cuts.pop()
    }

    /// The links that are up, each with whether it waits for room to send.
    pub fn pipes(&mut self) -> impl Iterator<Item = (&mut P, bool)> {
        self.links.iter_mut().map(|link| {
            let blocked = link.writer.is_sending() && link.broken.is_none();
            (&mut link.pipe, blocked)
        })
    }

    /// The links that are up.
    pub fn links(&self) -> impl Iterator<Item = &P> {
        self.links.iter().map(|link| &link.pipe)
    }

    /// Whether the peer has read everything that was written.
    pub fn is_delivered(&self) -> bool {
        self.log.is_empty()
    }

    /// How many bytes the peer is known to have read.
    pub fn acknowledged(&self) -> u64 {
        self.log.start
    }

    /// Whether all that was written has reached the peer's host, which may be holding it for a peer
    /// that is stopped.
    pub fn has_reached_host(&mut self) -> bool {
        self.departed() == self.log.end
            && self.links.iter_mut().all(|link| link.pipe.gauge().queued == 0)
    }

    /// How many bytes have been written.
    #[inline]
    pub fn written(&self) -> u64 {
        self.log.end
    }

    /// How many of them have left this host, and so no longer need this process on a healthy link.
    #[inline]
    pub fn departed(&mut self) -> u64 {
        let mut departed =
            self.retransmits.front().map_or(self.assigned, |retransmit| retransmit.start);
        for link in self.links.iter_mut().filter(|link| link.loaded) {
            let unsent = link.writer.unsent() + link.pipe.unsent();
            link.loaded = unsent > 0;
            // The start of a block is of no use without its end. The pipe counts heads too, which errs
            // on the safe side.
            let mut held = if link.loaded { (unsent + self.limits.block) as u64 } else { 0 };
            let mut flights =
                self.flights.iter().rev().filter(|(_, number)| *number == link.number);
            while let Some((range, _)) = flights.next().filter(|_| held > 0) {
                let len = held.min(range.end - range.start);
                (departed, held) = (departed.min(range.end - len), held - len);
            }
        }
        departed.max(self.log.start)
    }

    /// The bytes that either end is known to have read.
    pub fn crossed(&self) -> u64 {
        self.log.start + self.received
    }

    #[cold]
    fn cut(&mut self, at: usize, cut: Cut) {
        let link = self.links.remove(at);
        let lost = self.flights.iter().filter(|(_, number)| *number == link.number);
        self.retransmits.extend(lost.map(|(range, _)| range.clone()));
        self.retransmits.make_contiguous().sort_unstable_by_key(|range| range.start);
        self.flights.retain(|(_, number)| *number != link.number);
        if self.lost_links.len() == MAX_LINKS {
            self.lost_links.pop_front();
        }
        self.lost_links.push_back(link.number);
        self.cuts.push((link.pipe, link.broken.unwrap_or(cut)));
        (self.quickest, self.latest) = (0, 0);
        self.is_eager_link = self.links.iter().any(|link| link.standing == Standing::Favoured);
        self.choose_quickest();
        self.announce_lost_links();
    }

    /// Has every link tell the peer which links are lost, and send an acknowledgement, since a lost link may
    /// have been carrying either. This also shows whether the others are alive.
    fn announce_lost_links(&mut self) {
        for link in &mut self.links {
            link.unannounced = self.lost_links.len();
        }
        self.quick_reads = 0;
        self.poke();
    }
}
