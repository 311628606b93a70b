//! The claim of a rank other than 0, and how it reads the replies.

use std::io;

use super::message::{self, Claim, Frame, Message, Nonce, Seal};
use super::{Cards, Failure, Meeting};

/// The longest explanation taken from rank 0, in characters.
const MAX_TEXT: usize = 500;

pub(super) struct Guest {
    seal: Seal,
    nonce: Nonce,
    size: usize,
    claim: Vec<u8>,
}

impl Guest {
    pub fn new(meeting: &Meeting<'_>, greeting: &Nonce) -> io::Result<Self> {
        let member = meeting.member;
        let seal = Seal::new(&member.secret, greeting);
        let (nonce, size) = (message::fresh_nonce()?, member.size);
        let claim = seal.close(&Message::Claim(Claim {
            version: meeting.version,
            size,
            rank: member.rank,
            nonce,
            card: meeting.card.to_vec(),
        }));
        Ok(Self { seal, nonce, size, claim })
    }

    pub fn claim(&self) -> &[u8] {
        &self.claim
    }

    pub fn leave(&self) -> Vec<u8> {
        self.seal.close(&Message::Leave(self.nonce))
    }

    /// How the meeting ended, if `frame` is the reply to this claim.
    pub fn hear(&self, frame: &Frame<'_>) -> Option<Result<Cards, Failure>> {
        if frame.rejects(&self.claim) {
            let text = "rank 0 and this rank do not have the same BYWAY_SECRET";
            return Some(Err(Failure::about(0, text)));
        }
        let Message::Answer { to, result } = self.seal.open(frame)? else {
            return None;
        };
        to.contains(&self.nonce).then(|| match result {
            Ok(cards) if cards.len() == self.size => Ok(cards),
            Ok(_) => Err(Failure::about(0, "rank 0 sent a table of the wrong size")),
            Err(Failure { text, rank }) => {
                let printable = |c: char| if c.is_control() { '\u{fffd}' } else { c };
                let text = text.chars().take(MAX_TEXT).map(printable).collect();
                Err(Failure { text, rank })
            }
        })
    }
}
