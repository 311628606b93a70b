//! What an engine sleeps on: its wires' descriptors, and a bell.

use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::Duration;

use byway_sys::os::{Descriptor, Error};
use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::event::{EventfdFlags, Timespec, eventfd};
use smallvec::SmallVec;

/// A descriptor that is readable from when it is rung until it is silenced.
pub(crate) struct Bell(Descriptor);

impl Bell {
    pub(crate) fn new() -> Result<Self, Error> {
        Descriptor::open(|| eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK))
            .map(Self)
            .map_err(Error::of("eventfd"))
    }

    pub(crate) fn ring(&self) {
        // It fails only when the count is full, and then the bell is ringing.
        let _ = rustix::io::write(&self.0, &1u64.to_ne_bytes());
    }

    pub(crate) fn silence(&self) {
        let _ = rustix::io::read(&self.0, &mut [0; 8]);
    }
}

impl AsFd for Bell {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

const BELL: u64 = u64::MAX;
const BATCH: usize = 64;
/// A longer sleep is cut short, since kernels before 5.11 count milliseconds in an `int`.
const LONGEST: Duration = Duration::from_secs(3600);

/// The ranks whose wires have signalled.
pub(crate) type Signalled = SmallVec<[u32; BATCH]>;

pub(crate) struct Poller {
    epoll: Descriptor,
    pub bell: Bell,
}

impl Poller {
    pub(crate) fn new() -> Result<Self, Error> {
        let epoll = Descriptor::open(|| epoll::create(epoll::CreateFlags::CLOEXEC))
            .map_err(Error::of("epoll_create1"))?;
        let bell = Bell::new()?;
        epoll::add(&epoll, &bell, EventData::new_u64(BELL), EventFlags::IN)
            .map_err(Error::of("epoll_ctl"))?;
        Ok(Self { epoll, bell })
    }

    /// Waits for a signal or the bell, which is left ringing.
    pub(crate) fn wait(&self, timeout: Duration) -> Signalled {
        let timeout = timeout.min(LONGEST);
        let timeout =
            Timespec { tv_sec: timeout.as_secs() as _, tv_nsec: timeout.subsec_nanos() as _ };
        let mut events = [MaybeUninit::uninit(); BATCH];
        let Ok((events, _)) = epoll::wait(&self.epoll, &mut events, Some(&timeout)) else {
            return Signalled::new();
        };
        let tokens = events.iter().map(|event| { event.data }.u64());
        tokens.filter(|&token| token != BELL).map(|rank| rank as u32).collect()
    }
}

/// Has descriptors signal for one peer.
#[derive(Clone)]
pub(crate) struct Watch {
    pub poller: Arc<Poller>,
    pub rank: usize,
}

impl Watch {
    pub(crate) fn add(&self, descriptor: BorrowedFd) -> Result<(), Error> {
        let rank = EventData::new_u64(self.rank as u64);
        epoll::add(&self.poller.epoll, descriptor, rank, EventFlags::IN)
            .map_err(Error::of("epoll_ctl"))
    }

    /// Sets whether room to write is a signal too.
    pub(crate) fn room(&self, descriptor: BorrowedFd, watch: bool) {
        let flags = if watch { EventFlags::IN | EventFlags::OUT } else { EventFlags::IN };
        // Changing an entry that exists allocates nothing, and cannot fail.
        let _ = epoll::modify(
            &self.poller.epoll,
            descriptor,
            EventData::new_u64(self.rank as u64),
            flags,
        );
    }

    pub(crate) fn remove(&self, descriptor: BorrowedFd) {
        let _ = epoll::delete(&self.poller.epoll, descriptor);
    }
}
