//! Bounds the bytes that this process has registered, since the kernel and the GPU bound them too.
//!
//! Senders and receivers have separate budgets. A sender holds its share only while the NIC works,
//! so ranks never wait for each other's in a circle.

use std::collections::BTreeMap;
use std::sync::{LazyLock, Mutex, MutexGuard};

use byway_base::thread::Locked;
use byway_proto::frame::Side;
use byway_sys::cuda::Context;

use super::region::Region;
use crate::nics::{locked_memory_limit, topology};

/// Less is not worth registering, unless it ends a part. It is also the size of a GPU's page.
pub(crate) const LEAST: usize = 64 << 10;
/// The most host bytes for one side, whatever the limit.
const MOST: usize = 1 << 30;

pub(crate) struct Budget(Mutex<Account>);

struct Account {
    limit: usize,
    used: usize,
}

/// Part of a budget, until it is dropped.
pub(crate) struct Share {
    of: &'static Budget,
    len: usize,
}

fn binding_limit() -> usize {
    let exempt = byway_sys::os::may_lock_all();
    locked_memory_limit().filter(|_| !exempt).map_or(usize::MAX, |limit| limit as usize)
}

fn whole_pages(len: usize) -> usize {
    (len / LEAST).max(1) * LEAST
}

impl Budget {
    fn new(len: usize) -> Self {
        Self(Mutex::new(Account { limit: whole_pages(len), used: 0 }))
    }

    fn account(&self) -> MutexGuard<'_, Account> {
        self.0.locked()
    }

    pub(crate) fn of(region: Region, side: Side) -> &'static Self {
        region.gpu().map_or_else(|| Self::of_host(side), |gpu| Self::of_gpu(gpu, Some(side)))
    }

    /// A quarter of the limit on locked memory.
    fn of_host(side: Side) -> &'static Self {
        static BOTH: LazyLock<[Budget; 2]> =
            LazyLock::new(|| [(); 2].map(|()| Budget::new(MOST.min(binding_limit() / 4))));
        &BOTH[side as usize]
    }

    /// Half of the limit on locked memory, for eager channels with their queues.
    pub(crate) fn of_eager_channels() -> &'static Self {
        static CHANNELS: LazyLock<Budget> = LazyLock::new(|| Budget::new(binding_limit() / 2));
        &CHANNELS
    }

    /// An eighth of the aperture for each side, and a quarter for the staging buffers of streams.
    pub(crate) fn of_gpu(gpu: &Context, side: Option<Side>) -> &'static Self {
        static GPUS: Mutex<BTreeMap<usize, &[Budget; 3]>> = Mutex::new(BTreeMap::new());
        let mut gpus = GPUS.locked();
        let all = *gpus.entry(gpu.ordinal()).or_insert_with(|| {
            let aperture = topology::aperture(topology::directory(gpu).as_deref());
            Box::leak(Box::new([8, 8, 4].map(|share| Self::new(aperture / share))))
        });
        &all[side.map_or(2, |side| side as usize)]
    }

    pub(super) fn limit(&self) -> usize {
        self.account().limit
    }

    /// As much of `len` as is free, if any is.
    pub(crate) fn take(&'static self, len: usize) -> Option<Share> {
        let mut account = self.account();
        let len = len.next_multiple_of(LEAST).min(account.limit.saturating_sub(account.used));
        account.used += len;
        (len > 0).then(|| Share { of: self, len })
    }

    /// All of `len`, if that is free.
    pub(crate) fn take_whole(&'static self, len: usize) -> Option<Share> {
        self.take(len).filter(|share| share.len >= len)
    }

    /// The least share, although none is free.
    pub(crate) fn overdraw(&'static self) -> Share {
        self.account().used += LEAST;
        Share { of: self, len: LEAST }
    }

    /// There is less room than was thought, so the limit becomes half of what is in use. Returns
    /// whether the end of some shares will now leave room for others.
    pub(crate) fn shrink(&self) -> bool {
        let mut account = self.account();
        if account.used > LEAST {
            account.limit = account.limit.min(whole_pages(account.used / 2));
        }
        account.used > LEAST
    }
}

impl Share {
    pub(crate) fn len(&self) -> usize {
        self.len
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.of.account().used -= self.len;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shares_never_exceed_the_whole_and_come_back() {
        let whole: &Budget = Box::leak(Box::new(Budget::new(5 * LEAST + 1)));
        let shares = [1, 3 * LEAST, 3 * LEAST, 1].map(|len| whole.take(len));
        assert_eq!(
            shares.each_ref().map(|it| it.as_ref().map(|it| it.len() / LEAST)),
            [Some(1), Some(3), Some(1), None]
        );
        drop(shares);
        assert_eq!(whole.take(usize::MAX / 2).unwrap().len(), 5 * LEAST);
    }
}
