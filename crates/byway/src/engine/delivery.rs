//! Copies a message that has already arrived into its receive's buffers.

use byway_sys::cuda;
use smallvec::SmallVec;

use super::fence::{GPU_GRACE, buffer_lost};
use super::op::{Body, Place, State};
use super::{Engine, MessageId, OpId};
use crate::clock::Instant;
use crate::error::{Error, ErrorKind};
use crate::paths::{Activity, Copier};
use crate::region::Region;

/// The most copies that one delivery has in flight. A stream blocks its caller at about a thousand.
const MAX_COPIES: usize = 64;

/// A delivery that has GPU buffers to fill. It keeps its message until the last copy has ended.
pub(super) struct Delivery {
    op: OpId,
    message: MessageId,
    /// The first part not yet copied, and where it starts in the payload.
    next: (usize, usize),
    copiers: SmallVec<[Copier; 1]>,
    failure: Option<cuda::Error>,
    /// When the receive was given up, if it has been.
    given_up: Option<Instant>,
}

impl Engine {
    /// Receives a message that is here, fits and is on no queue.
    #[inline]
    pub(super) fn deliver(&mut self, op: OpId, message: MessageId) {
        let mut delivery = Delivery {
            op,
            message,
            next: (0, 0),
            copiers: SmallVec::new(),
            failure: None,
            given_up: None,
        };
        if !self.step_delivery(&mut delivery) {
            (self.ops[op].state, self.messages[message].place) =
                (State::Fencing(None), Place::Claimed);
            self.deliveries.push(delivery);
        }
    }

    pub(super) fn poll_deliveries(&mut self) -> Activity {
        let (mut activity, mut at) = (Activity::Waiting, 0);
        while at < self.deliveries.len() {
            let mut delivery = self.deliveries.swap_remove(at);
            if self.step_delivery(&mut delivery) {
                activity = Activity::Moved;
            } else {
                self.deliveries.push(delivery);
                let last = self.deliveries.len() - 1;
                self.deliveries.swap(at, last);
                at += 1;
            }
        }
        activity
    }

    /// Returns whether the delivery is over.
    fn step_delivery(&mut self, delivery: &mut Delivery) -> bool {
        let (message, op) = (&self.messages[delivery.message], &self.ops[delivery.op]);
        let &Body::Here { ref frame, start, end, path } = &message.body else {
            unreachable!("it has arrived")
        };
        let mut in_flight = 0;
        for copier in &mut delivery.copiers {
            while let Some(ended) = copier.finished() {
                delivery.failure = delivery.failure.or(ended.err());
            }
            in_flight += copier.in_flight();
        }
        while let Some(part) = message
            .parts
            .get(delivery.next.0)
            .filter(|_| in_flight < MAX_COPIES && delivery.failure.is_none())
        {
            let bytes = &frame[start + delivery.next.1..][..part.piece.size()];
            let mut buffer = op.transfer.parts[delivery.next.0].part(0, bytes.len());
            delivery.next = (delivery.next.0 + 1, delivery.next.1 + bytes.len());
            match buffer.gpu() {
                _ if bytes.is_empty() => {}
                None => buffer.bytes_mut().copy_from_slice(bytes),
                Some(context) => {
                    if !delivery.copiers.iter().any(|copier| copier.is_in(context)) {
                        delivery.failure =
                            self.copiers.take(context).map(|new| delivery.copiers.push(new)).err();
                    }
                    // SAFETY: the frame is kept, or leaked, until the copy has ended.
                    let from = unsafe { Region::new(bytes.as_ptr() as u64, bytes.len(), None) };
                    if let Some(copier) =
                        delivery.copiers.iter_mut().find(|copier| copier.is_in(context))
                    {
                        delivery.failure = copier.copy(buffer, from).err();
                        in_flight += 1;
                    }
                }
            }
        }
        let (source, context, status) =
            (message.source(), message.key.context, message.status(path));
        if in_flight > 0 {
            let State::Fencing(Some(Err(why))) = &op.state else { return false };
            if delivery.given_up.get_or_insert_with(Instant::now).elapsed() < GPU_GRACE {
                return false;
            }
            let lost = buffer_lost(source, Some(why.clone()));
            delivery.copiers.drain(..).for_each(Copier::abandon);
            // The stuck copy may yet read the frame, so the message goes back with a copy of it.
            if let Body::Here { frame, .. } = &mut self.messages[delivery.message].body {
                std::mem::forget(std::mem::replace(frame, frame.clone()));
            }
            self.finish(delivery.op, Err(lost));
            self.arrive(delivery.message);
            return true;
        }
        delivery.copiers.drain(..).for_each(|copier| self.copiers.give_back(copier));
        if let Some(error) = delivery.failure {
            let text = format!("the message from rank {source} stays queued, since {error}");
            self.finish(delivery.op, Err(Error::new(ErrorKind::Gpu, text).about(source)));
            self.arrive(delivery.message);
        } else {
            if let Some(Body::Here { frame, .. }) =
                self.messages.remove(delivery.message).map(|message| message.body)
            {
                self.pool.give_back(frame);
            }
            self.return_credit(source, context, end);
            self.finish(delivery.op, Ok(status));
        }
        true
    }
}
