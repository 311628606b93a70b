//! How many sockets a round of questions may hold, so that the program keeps descriptors of its own.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use rustix::process::{Resource, getrlimit};

const MOST: usize = 1024;

/// The sum of this process's allowances.
static GRANTED: AtomicUsize = AtomicUsize::new(0);

/// At most a quarter of the descriptors that are free below the soft limit. All together have at most half.
pub(super) struct Allowance(usize);

impl Allowance {
    pub(super) fn take() -> Self {
        let (free, mut share) = (free_descriptors(), 0);
        // The closure always returns `Some`, so this cannot fail.
        let _ = GRANTED.fetch_update(Relaxed, Relaxed, |granted| {
            share = ((free / 2).saturating_sub(granted) / 2).min(MOST);
            Some(granted + share)
        });
        Self(share)
    }

    pub(super) fn covers(&self, sockets: usize) -> bool {
        sockets <= self.0
    }
}

impl Drop for Allowance {
    fn drop(&mut self) {
        GRANTED.fetch_sub(self.0, Relaxed);
    }
}

/// Where they cannot be counted, none is taken to be free.
fn free_descriptors() -> usize {
    let limit = getrlimit(Resource::Nofile).current.map_or(usize::MAX, |it| it as usize);
    std::fs::read_dir("/proc/self/fd").map_or(0, |open| limit.saturating_sub(open.count()))
}
