//! Wakes a thread that sleeps on descriptors.

use std::os::fd::{AsFd, BorrowedFd};

use byway_sys::os::{Descriptor, Error};
use rustix::event::{EventfdFlags, eventfd};

/// A descriptor that is readable from when it is rung until it is cleared.
pub struct Doorbell(Descriptor);

impl Doorbell {
    pub fn new() -> Result<Self, Error> {
        Descriptor::open(|| eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK))
            .map(Self)
            .map_err(Error::of("eventfd"))
    }

    pub fn ring(&self) {
        // It fails only when the count is full, and then the bell is ringing.
        let _ = rustix::io::write(&self.0, &1u64.to_ne_bytes());
    }

    pub fn clear(&self) {
        let _ = rustix::io::read(&self.0, &mut [0; 8]);
    }
}

impl AsFd for Doorbell {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
