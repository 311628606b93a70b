//! Work that may block, which the engine leaves to the set-up thread.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Mutex, PoisonError};

use byway_proto::frame::Farewell;
use byway_proto::path::PathSet;
use byway_proto::route::Sites;
use byway_sys::cuda::Context;
use byway_sys::os;

use crate::paths::tcp::Mishap;
use crate::poller::Bell;

pub(crate) enum Order {
    /// Connect to this rank and prove the host route.
    Dial(usize),
    /// Count it, and replace a link that has ended.
    Mishap {
        peer: usize,
        link: u32,
        mishap: Mishap,
    },
    /// Notice the end of this rank, without setting the pair up.
    Watch(usize),
    /// Tell this rank, which has no link, of this one's end.
    SayGoodbye(usize, Farewell),
    /// This rank is gone.
    Forget(usize),
    /// Prove a GPU route, in this context if the user has worked in one on that GPU.
    Prove {
        peer: usize,
        sites: Sites,
        context: Option<&'static Context>,
    },
    /// Prove these dead paths of a route again.
    Revive {
        peer: usize,
        sites: Sites,
        context: Option<&'static Context>,
        paths: PathSet,
        attempt: u32,
    },
    Close,
}

/// A queue of orders whose descriptor is readable while it has any.
pub(crate) struct Orders {
    queue: Mutex<Vec<Order>>,
    bell: Bell,
}

impl Orders {
    pub(crate) fn new() -> Result<Self, os::Error> {
        Ok(Self { queue: Mutex::default(), bell: Bell::new()? })
    }

    pub(crate) fn give(&self, order: Order) {
        self.queue.lock().unwrap_or_else(PoisonError::into_inner).push(order);
        self.bell.ring();
    }

    pub(crate) fn take(&self) -> Vec<Order> {
        self.bell.silence();
        std::mem::take(&mut self.queue.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

impl AsFd for Orders {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.bell.as_fd()
    }
}
