//! What the owner of the pairs sleeps on: their descriptors, and a doorbell.

use std::mem::MaybeUninit;
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::time::Duration;

use byway_base::doorbell::Doorbell;
use byway_sys::os::{Descriptor, Error};
use rustix::event::Timespec;
use rustix::event::epoll::{self, EventData, EventFlags};
use smallvec::SmallVec;

const BELL: u64 = u64::MAX;
const BATCH: usize = 64;
/// A longer sleep is cut short, since kernels before 5.11 count milliseconds in an `int`.
const LONGEST: Duration = Duration::from_secs(3600);

pub struct Signals {
    /// Those whose descriptors have signalled.
    pub peers: SmallVec<[u32; BATCH]>,
    pub has_rung: bool,
}

pub struct Poller {
    epoll: Descriptor,
    bell: Doorbell,
}

impl Poller {
    pub(crate) fn new() -> Result<Self, Error> {
        let epoll = Descriptor::open(|| epoll::create(epoll::CreateFlags::CLOEXEC))
            .map_err(Error::of("epoll_create1"))?;
        let bell = Doorbell::new()?;
        epoll::add(&epoll, &bell, EventData::new_u64(BELL), EventFlags::IN)
            .map_err(Error::of("epoll_ctl"))?;
        Ok(Self { epoll, bell })
    }

    pub fn doorbell(&self) -> &Doorbell {
        &self.bell
    }

    /// Waits for a signal or the doorbell, which is left ringing.
    pub fn wait(&self, timeout: Duration) -> Signals {
        let timeout = timeout.min(LONGEST);
        let timeout =
            Timespec { tv_sec: timeout.as_secs() as _, tv_nsec: timeout.subsec_nanos() as _ };
        let mut events = [MaybeUninit::uninit(); BATCH];
        let events = epoll::wait(&self.epoll, &mut events, Some(&timeout));
        let events = events.map_or(&[][..], |(events, _)| events);
        let tokens = events.iter().map(|event| { event.data }.u64());
        let peers: SmallVec<_> = tokens.filter(|&it| it != BELL).map(|it| it as u32).collect();
        Signals { has_rung: peers.len() < events.len(), peers }
    }
}

/// Has descriptors signal for one peer.
#[derive(Clone)]
pub struct Watch {
    poller: Arc<Poller>,
    peer: usize,
}

impl Watch {
    pub(crate) fn new(poller: &Arc<Poller>, peer: usize) -> Self {
        Self { poller: poller.clone(), peer }
    }

    pub(crate) fn add(&self, descriptor: BorrowedFd) -> Result<(), Error> {
        let peer = EventData::new_u64(self.peer as u64);
        epoll::add(&self.poller.epoll, descriptor, peer, EventFlags::IN)
            .map_err(Error::of("epoll_ctl"))
    }

    /// Sets whether room to write is a signal too.
    pub(crate) fn room(&self, descriptor: BorrowedFd, watch: bool) {
        let flags = if watch { EventFlags::IN | EventFlags::OUT } else { EventFlags::IN };
        // Changing an entry that exists allocates nothing, and cannot fail.
        let _ = epoll::modify(
            &self.poller.epoll,
            descriptor,
            EventData::new_u64(self.peer as u64),
            flags,
        );
    }

    pub(crate) fn remove(&self, descriptor: BorrowedFd) {
        let _ = epoll::delete(&self.poller.epoll, descriptor);
    }
}
