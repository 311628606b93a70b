//! Sends and receives that begin together, on borrowed buffers.

use std::marker::PhantomData;

use super::Group;
use super::request::Request;
use crate::buffer::{Buffer, BufferMut, Loan};
use byway_base::clock::Instant;
use byway_base::error::Result;
use byway_engine::Status;

enum Entry {
    Send(Loan, usize, u64),
    Receive(Loan, Option<usize>, Option<u64>),
}

/// Sends and receives that all begin before any is waited for, so that their order cannot deadlock.
///
/// ```
/// # let world = byway::World::builder().build_local(1)?.remove(0);
/// let (next, last) = ((world.rank() + 1) % world.size(), (world.rank() + world.size() - 1) % world.size());
/// let (halo, mut ghost) = (vec![1f32; 1 << 20], vec![0f32; 1 << 20]);
/// world.batch().send(&halo, next, 0).recv(&mut ghost, last, 0).run()?;
/// assert_eq!(ghost, halo);
/// # Ok::<(), byway::Error>(())
/// ```
#[must_use = "nothing begins until it is run"]
pub struct Batch<'a> {
    group: &'a Group,
    entries: Vec<Entry>,
    buffers: PhantomData<&'a mut [u8]>,
}

impl Group {
    /// An empty batch.
    pub fn batch(&self) -> Batch<'_> {
        Batch { group: self, entries: Vec::new(), buffers: PhantomData }
    }
}

impl<'a> Batch<'a> {
    /// Adds a [`send`](Group::send).
    pub fn send<B: Buffer + ?Sized>(mut self, data: &'a B, dest: usize, tag: u64) -> Self {
        self.entries.push(Entry::Send(data.lend(), dest, tag));
        self
    }

    /// Adds a [`recv`](Group::recv).
    pub fn recv<B: BufferMut + ?Sized>(
        mut self,
        into: &'a mut B,
        source: impl Into<Option<usize>>,
        tag: impl Into<Option<u64>>,
    ) -> Self {
        self.entries.push(Entry::Receive(into.lend_mut(), source.into(), tag.into()));
        self
    }

    /// Begins them all, and returns their statuses in the order added. They share one timeout. At the
    /// first error in that order the rest are given up.
    pub fn run(self) -> Result<Vec<Status>> {
        let (group, began) = (self.group, Instant::now());
        let begin = |entry| {
            // SAFETY: the buffers stay borrowed during this call, and each request has ended by the
            // time that it is dropped.
            let progress = unsafe {
                match entry {
                    Entry::Send(data, dest, tag) => group.post_one(data, dest, tag),
                    Entry::Receive(into, source, tag) => group.post_one_receive(into, source, tag),
                }
            };
            Request::new(group, progress, ())
        };
        let mut requests: Vec<_> = self.entries.into_iter().map(begin).collect();
        requests
            .iter_mut()
            .map(|it| it.wait_timeout(group.timeout().saturating_sub(began.elapsed())))
            .collect()
    }
}
