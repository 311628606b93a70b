//! The threads that wait on an engine, and which of them drives it.

use std::thread::{self, Thread};

use byway_base::wait::Neighbours;

use crate::op::OpId;

/// What a waiting thread wants to hear of.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Interest {
    /// The end of this operation.
    Op(OpId),
    /// A message that is held, a route that is proved, a peer that is lost.
    News,
    /// Both, of any operation.
    Everything,
}

/// At most one thread polls, and at most one sleeps on the wires. The rest are parked.
#[derive(Default)]
pub(crate) struct Waiters {
    has_poller: bool,
    has_sleeper: bool,
    /// The sleeper's doorbell has been rung.
    is_rung: bool,
    neighbours: Neighbours,
    parked: Vec<(Thread, Interest)>,
    /// The background thread, while it has nothing to do because a caller is the sleeper.
    dormant: Option<Thread>,
}

impl Waiters {
    pub(crate) fn new() -> Self {
        Self { parked: Vec::with_capacity(16), ..Self::default() }
    }

    #[inline]
    pub(crate) fn notify(&self, what: Interest) {
        let cares = |interest| interest == what || interest == Interest::Everything;
        for (thread, _) in self.parked.iter().filter(|(_, interest)| cares(*interest)) {
            thread.unpark();
        }
    }

    /// The calling thread is about to park.
    pub(crate) fn add(&mut self, interest: Interest) {
        self.parked.push((thread::current(), interest));
    }

    pub(crate) fn remove(&mut self) {
        let id = thread::current().id();
        self.parked.retain(|(thread, _)| thread.id() != id);
    }

    #[inline(always)]
    pub(crate) fn has_poller(&self) -> bool {
        self.has_poller
    }

    pub(crate) fn set_polling(&mut self, is_polling: bool) {
        self.has_poller = is_polling;
    }

    #[inline(always)]
    pub(crate) fn has_sleeper(&self) -> bool {
        self.has_sleeper
    }

    pub(crate) fn begin_sleep(&mut self) {
        self.has_sleeper = true;
    }

    /// Returns whether its doorbell was rung.
    pub(crate) fn end_sleep(&mut self) -> bool {
        self.has_sleeper = false;
        std::mem::take(&mut self.is_rung)
    }

    /// Whether there is a sleeper whose doorbell has not been rung. The caller then rings it.
    #[inline(always)]
    pub(crate) fn must_ring(&mut self) -> bool {
        self.has_sleeper && !std::mem::replace(&mut self.is_rung, true)
    }

    #[inline(always)]
    pub(crate) fn neighbours(&self) -> Neighbours {
        self.neighbours
    }

    #[inline(always)]
    pub(crate) fn set_neighbours(&mut self, neighbours: Neighbours) {
        self.neighbours = neighbours;
    }

    /// Whether a caller is driving the engine, or is about to.
    #[inline(always)]
    pub(crate) fn has_driver(&self) -> bool {
        self.has_poller || self.has_sleeper || !self.parked.is_empty()
    }

    /// Whether a caller relies on another thread to poll, or is polling.
    pub(crate) fn has_other_callers(&self) -> bool {
        self.has_poller || !self.parked.is_empty()
    }

    /// A thread that stops driving calls this, so that the engine is not left undriven.
    #[inline]
    pub(crate) fn hand_over(&mut self) {
        if !self.has_poller && !self.has_sleeper {
            match self.parked.first() {
                Some((thread, _)) => thread.unpark(),
                None => self.wake_background(),
            }
        }
    }

    pub(crate) fn rest_background(&mut self) {
        self.dormant = Some(thread::current());
    }

    #[inline]
    pub(crate) fn wake_background(&mut self) {
        if let Some(thread) = self.dormant.take() {
            thread.unpark();
        }
    }
}
