//! Copies a message that has already arrived into its receive's buffers.

use byway_base::clock::Instant;
use byway_sys::cuda;
use byway_transport::memory::{Copier, Copiers, Region};
use smallvec::SmallVec;

use super::message::{Body, Message};
use crate::messenger::fence::Grace;

/// The most copies that one delivery has in flight. A stream blocks its caller at about a thousand.
const MAX_COPIES: usize = 64;

/// With GPU buffers to fill it takes several steps, and needs its message until the last copy has ended.
#[derive(Default)]
pub(super) struct Delivery {
    /// The first part not yet copied, and where it starts in the payload.
    next: (usize, usize),
    copiers: SmallVec<[Copier; 1]>,
    failure: Option<cuda::Error>,
    /// It runs once the receive has been given up.
    grace: Option<Grace>,
}

impl Delivery {
    /// Begins more copies. Gives the outcome once none is in flight.
    #[inline]
    pub(super) fn step(
        &mut self,
        message: &Message,
        buffers: &[Region],
        idle: &mut Copiers,
    ) -> Option<cuda::Result<()>> {
        let &Body::Here { ref frame, start, .. } = &message.body else {
            unreachable!("it has arrived")
        };
        let mut in_flight = 0;
        for copier in &mut self.copiers {
            while let Some(ended) = copier.finished() {
                self.failure = self.failure.or(ended.err());
            }
            in_flight += copier.in_flight();
        }
        while let Some(part) = message
            .parts
            .get(self.next.0)
            .filter(|_| in_flight < MAX_COPIES && self.failure.is_none())
        {
            let bytes = &frame[start + self.next.1..][..part.piece.size()];
            let mut buffer = buffers[self.next.0].part(0, bytes.len());
            self.next = (self.next.0 + 1, self.next.1 + bytes.len());
            match buffer.gpu() {
                _ if bytes.is_empty() => {}
                None => buffer.bytes_mut().copy_from_slice(bytes),
                Some(context) => {
                    let at =
                        self.copiers.iter().position(|it| it.is_in(context)).unwrap_or_else(|| {
                            self.copiers.push(idle.take(context));
                            self.copiers.len() - 1
                        });
                    // SAFETY: the frame is kept, or leaked, until the copy has ended.
                    self.copiers[at].copy(buffer, unsafe {
                        Region::new(bytes.as_ptr() as u64, bytes.len(), None)
                    });
                    in_flight += 1;
                }
            }
        }
        (in_flight == 0).then(|| {
            self.copiers.drain(..).for_each(|copier| idle.give_back(copier));
            self.failure.map_or(Ok(()), Err)
        })
    }

    pub(super) fn tick(&mut self, now: Instant, is_blocked: bool) {
        self.grace.iter_mut().for_each(|grace| grace.tick(now, is_blocked));
    }

    /// For a receive that has been given up. Returns whether the copies have had their time, and are now
    /// abandoned.
    pub(super) fn abandon_if_stuck(&mut self, message: &mut Message) -> bool {
        let is_stuck = self.grace.get_or_insert_default().is_over();
        if let (true, Body::Here { frame, .. }) = (is_stuck, &mut message.body) {
            self.copiers.drain(..).for_each(Copier::abandon);
            // A stuck copy may yet read the frame, so the message goes on with a copy of it.
            std::mem::forget(std::mem::replace(frame, frame.clone()));
        }
        is_stuck
    }
}
