//! The threads that wait on an engine, and which of them drives it.

use std::thread::{self, Thread};

use super::OpId;
use super::pace::Neighbours;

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

/// At most one thread polls and at most one sleeps on the wires. The rest are parked.
pub(super) struct Waiters {
    pub polling: bool,
    pub sleeping: bool,
    /// The sleeper will wake for the wires' next tick.
    pub ticking: bool,
    /// The sleeper's bell has been rung.
    pub roused: bool,
    pub neighbours: Neighbours,
    parked: Vec<(Thread, Interest)>,
    /// The background thread, while it has nothing to do because a caller is the sleeper.
    dormant: Option<Thread>,
}

impl Default for Waiters {
    fn default() -> Self {
        let (parked, neighbours) = (Vec::with_capacity(16), Neighbours::None);
        Self {
            polling: false,
            sleeping: false,
            ticking: false,
            roused: false,
            neighbours,
            parked,
            dormant: None,
        }
    }
}

impl Waiters {
    #[inline]
    pub(super) fn notify(&self, what: Interest) {
        let cares = |interest| interest == what || interest == Interest::Everything;
        for (thread, _) in self.parked.iter().filter(|(_, interest)| cares(*interest)) {
            thread.unpark();
        }
    }

    pub(super) fn enlist(&mut self, interest: Interest) {
        self.parked.push((thread::current(), interest));
    }

    pub(super) fn delist(&mut self) {
        let id = thread::current().id();
        self.parked.retain(|(thread, _)| thread.id() != id);
    }

    /// Whether a caller is driving the engine, or is about to.
    #[inline(always)]
    pub(super) fn has_driver(&self) -> bool {
        self.polling || self.sleeping || !self.parked.is_empty()
    }

    /// A thread that stops waiting calls this, so that the engine is not left undriven.
    #[inline]
    pub(super) fn hand_over(&mut self) {
        if !self.polling && !self.sleeping {
            match self.parked.first() {
                Some((thread, _)) => thread.unpark(),
                None => self.wake_background(),
            }
        }
    }

    pub(super) fn rest_background(&mut self) {
        self.dormant = Some(thread::current());
    }

    #[inline]
    pub(super) fn wake_background(&mut self) {
        if let Some(thread) = self.dormant.take() {
            thread.unpark();
        }
    }
}
