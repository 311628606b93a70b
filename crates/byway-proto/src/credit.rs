//! Credits bound what an eager sender can make a receiver hold.
//!
//! A sender without credit does not wait for more: it offers the message instead, and the payload
//! stays with it until a receive matches. So a message whose receive is posted is never
//! held up by those before it. Offers have a far larger window of their own, past which sends do wait.

use std::time::Duration;

use crate::Malformed;
use crate::frame::{EAGER, MAX_EAGER};

/// The bytes of unreceived eager messages that one peer may leave with a rank,
pub const WINDOW: usize = 1 << 20;
/// and the least and the most over a long link.
const LONG_WINDOW: usize = 8 << 20;
const MAX_WINDOW: usize = 32 << 20;
/// From this round trip on, waiting for the answer to an offer costs more than copying [`MAX_EAGER`] bytes.
const LONG: Duration = Duration::from_micros(400);

/// How much a rank sends to one peer without being asked. The sender chooses it alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sizing {
    /// The longest eager message.
    pub eager: usize,
    /// The most bytes of them for which credit has not come back.
    pub window: usize,
}

impl Sizing {
    /// For a short link, or none.
    pub const SHORT: Self = Self { eager: EAGER, window: WINDOW };

    /// With at least the window of a long link, for a peer whose receives are posted ahead.
    pub fn widened(self) -> Self {
        Self { window: self.window.max(LONG_WINDOW), ..self }
    }

    /// For links that carry `bandwidth_delay` bytes in a round trip. The window leaves room for the rate to
    /// grow, and for the time that the receiver takes.
    pub fn of((round_trip, bandwidth_delay): (Duration, usize)) -> Self {
        let window = bandwidth_delay.saturating_mul(4).clamp(LONG_WINDOW, MAX_WINDOW);
        if round_trip < LONG { Self::SHORT } else { Self { eager: MAX_EAGER, window } }
    }
}

/// What a held message costs beside its payload.
const OVERHEAD: usize = 256;

/// What the standing offers of one peer may cost a rank.
pub const OFFER_WINDOW: usize = 64 << 20;

/// What a held offer costs beside its manifest.
const OFFER_OVERHEAD: usize = 384;

/// The standing offers in one direction of a pair. The receiver forgets each before the sender does,
/// or before it reads the sender's next, so its book never shows more than the sender's.
#[derive(Debug, Default)]
pub struct Offers(usize);

impl Offers {
    /// Books an offer whose manifest has `len` bytes, if the window has room.
    #[inline]
    pub fn open(&mut self, len: usize) -> bool {
        let fits = self.0 + len + OFFER_OVERHEAD <= OFFER_WINDOW;
        if fits {
            self.0 += len + OFFER_OVERHEAD;
        }
        fits
    }

    /// Undoes [`open`](Self::open).
    #[inline]
    pub fn close(&mut self, len: usize) {
        self.0 -= len + OFFER_OVERHEAD;
    }
}

/// What the unread messages of one peer's proofs may cost a rank. They take no credit, and a proof has two on
/// their way at most.
const PROOF_WINDOW: usize = 16 << 20;

/// One rank's accounts of the credit in both directions of a pair.
#[derive(Debug)]
pub struct Credits {
    /// What this rank has spent and not got back, and how much it allows itself.
    spent: usize,
    window: usize,
    /// What the peer has spent and not got back.
    lent: usize,
    /// The part of `lent` that has been received since.
    freed: usize,
    /// What the peer's unread messages of proofs cost.
    of_proofs: usize,
}

impl Default for Credits {
    fn default() -> Self {
        Self { spent: 0, window: WINDOW, lent: 0, freed: 0, of_proofs: 0 }
    }
}

impl Credits {
    /// Sets the window of a [`Sizing`].
    pub fn set_window(&mut self, window: usize) {
        self.window = window;
    }

    /// Whether a message of `len` bytes may go eagerly.
    #[inline]
    pub fn covers(&self, len: usize) -> bool {
        self.spent + len + OVERHEAD <= self.window
    }

    /// Pays for a message that [`covers`](Self::covers) allowed.
    #[inline]
    pub fn spend(&mut self, len: usize) {
        self.spent += len + OVERHEAD;
    }

    /// Takes credit back from the peer.
    pub fn refill(&mut self, amount: u64) -> Result<(), Malformed> {
        if amount > self.spent as u64 {
            return Err(Malformed("it returned more credit than was spent"));
        }
        self.spent -= amount as usize;
        Ok(())
    }

    /// Books an eager message from the peer.
    #[inline]
    pub fn admit(&mut self, len: usize) -> Result<(), Malformed> {
        self.lent += len + OVERHEAD;
        if self.lent > MAX_WINDOW {
            return Err(Malformed("it sent more than its credit"));
        }
        Ok(())
    }

    /// The same for a message of a proof.
    pub fn admit_proof(&mut self, len: usize) -> Result<(), Malformed> {
        self.of_proofs += len + OVERHEAD;
        if self.of_proofs > PROOF_WINDOW {
            return Err(Malformed("it sent more messages than any proof has"));
        }
        Ok(())
    }

    /// Undoes [`admit_proof`](Self::admit_proof).
    pub fn release_proof(&mut self, len: usize) {
        self.of_proofs -= len + OVERHEAD;
    }

    /// Books an admitted message as received. Returns credit to send back, once it is worth a frame.
    #[inline]
    pub fn release(&mut self, len: usize) -> Option<u64> {
        self.freed += len + OVERHEAD;
        (self.freed >= WINDOW / 4).then(|| {
            self.lent -= self.freed;
            std::mem::take(&mut self.freed) as u64
        })
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn an_honest_sender_stays_in_the_window_and_gets_its_credit_back(
            steps in prop::collection::vec(prop::option::of(0..200_000usize), 0..300),
        ) {
            let (mut sender, mut receiver) = (Credits::default(), Credits::default());
            let mut held = VecDeque::new();
            for step in steps.into_iter().chain([None; 300]) {
                match step {
                    Some(len) if sender.covers(len) => {
                        sender.spend(len);
                        receiver.admit(len).unwrap();
                        held.push_back(len);
                    }
                    Some(_) => {}
                    None => {
                        if let Some(amount) = held.pop_front().and_then(|len| receiver.release(len)) {
                            sender.refill(amount).unwrap();
                        }
                    }
                }
                prop_assert!(held.iter().sum::<usize>() <= WINDOW);
            }
            prop_assert!(sender.covers(WINDOW / 2));
        }
    }

    #[test]
    fn cheating_is_caught() {
        assert!(Credits::default().refill(1).is_err());
        let mut books = Credits::default();
        let admitted = (0..MAX_WINDOW).take_while(|_| books.admit(0).is_ok()).count();
        assert_eq!(admitted, MAX_WINDOW / OVERHEAD);
    }

    #[test]
    fn the_window_follows_a_long_link_as_far_as_a_receiver_allows() {
        let window = |micros, bytes| Sizing::of((Duration::from_micros(micros), bytes)).window;
        assert_eq!(window(50, 1 << 20), WINDOW);
        assert_eq!(window(80_000, 3 << 20), 12 << 20);
        assert_eq!(window(80_000, usize::MAX), MAX_WINDOW);
    }
}
