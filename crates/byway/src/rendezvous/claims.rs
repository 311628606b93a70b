//! The root's record of who has claimed which rank. It does no I/O.

use std::collections::BTreeMap;

use byway_base::text::list_ranks;

use super::message::{self, Claim, Frame, Message, Nonce, Seal};
use super::{Addresses, Bootstrap, Failure, NO_RANK};

pub(super) struct Claims<'a> {
    bootstrap: &'a Bootstrap<'a>,
    nonce: Nonce,
    seal: Seal,
    claims: BTreeMap<usize, Claim>,
    /// Every claim that has not been withdrawn, conflicting ones too.
    waiting: Vec<Nonce>,
    conflict: Option<Failure>,
    rejected: usize,
}

/// What a frame turned out to be.
pub(super) enum Heard {
    Claim(Nonce),
    Leave(Nonce),
    /// It was not sealed with the job's secret. The sender gets this reply.
    Stranger(Vec<u8>),
    Nothing,
}

/// How the bootstrap ended, and the frame that tells the ranks in `to`.
pub(super) struct Outcome {
    pub result: Result<Addresses, Failure>,
    pub frame: Vec<u8>,
    pub to: Vec<Nonce>,
}

impl<'a> Claims<'a> {
    pub fn new(bootstrap: &'a Bootstrap<'a>, nonce: Nonce) -> Self {
        Self {
            bootstrap,
            nonce,
            seal: Seal::new(&bootstrap.member.secret, &nonce),
            claims: BTreeMap::new(),
            waiting: Vec::new(),
            conflict: None,
            rejected: 0,
        }
    }

    pub fn greeting(&self) -> Vec<u8> {
        message::greeting(&self.nonce)
    }

    pub fn seal(&self) -> &Seal {
        &self.seal
    }

    pub fn vacancies(&self) -> usize {
        self.world().1 - usize::from(self.bootstrap.member.rank != NO_RANK) - self.claims.len()
    }

    /// The rank whose word on the size counts, and that size. A root that is not a rank takes both from the first claim, and until then expects one rank.
    fn world(&self) -> (usize, usize) {
        match (self.bootstrap.member.rank, self.claims.values().next()) {
            (NO_RANK, first) => first.map_or((NO_RANK, 1), |first| (first.rank, first.size)),
            (own, _) => (own, self.bootstrap.member.size),
        }
    }

    pub fn hear(&mut self, frame: &Frame<'_>) -> Heard {
        match self.seal.open(frame) {
            Some(Message::Claim(claim)) => {
                let nonce = claim.nonce;
                self.waiting.push(nonce);
                match self.objection(&claim) {
                    Some(text) => _ = self.conflict.get_or_insert(Failure::about(claim.rank, text)),
                    None => _ = self.claims.insert(claim.rank, claim),
                }
                Heard::Claim(nonce)
            }
            Some(Message::Leave(nonce)) => Heard::Leave(nonce),
            Some(Message::Answer { .. } | Message::Key(_) | Message::Encrypted { .. }) => {
                Heard::Nothing
            }
            None if frame.is_rejection() => Heard::Nothing,
            None => {
                self.rejected += 1;
                Heard::Stranger(frame.rejection())
            }
        }
    }

    fn objection(&self, claim: &Claim) -> Option<String> {
        let rank = claim.rank;
        let taken = rank == self.bootstrap.member.rank || self.claims.contains_key(&rank);
        let twice = || taken.then(|| format!("two processes claim rank {rank}"));
        let (own, size) =
            Some(self.world()).filter(|it| it.0 != NO_RANK).unwrap_or((rank, claim.size));
        self.bootstrap.objection_of(own, size, claim).or_else(twice)
    }

    /// Frees the rank of a process that gave up, and returns the frame that tells it who was missing.
    pub fn withdraw(&mut self, nonce: Nonce) -> Vec<u8> {
        let (to, result) = (vec![nonce], Err(self.absence()));
        self.claims.retain(|_, claim| claim.nonce != nonce);
        self.waiting.retain(|waiting| *waiting != nonce);
        self.seal.close(&Message::Answer { to, result })
    }

    /// `None` while the bootstrap goes on.
    pub fn outcome(&self) -> Option<Outcome> {
        let result = if let Some(conflict) = &self.conflict {
            Err(conflict.clone())
        } else if self.vacancies() == 0 {
            let mut addresses: Addresses =
                self.claims.values().map(|claim| claim.address.clone()).collect();
            if self.bootstrap.member.rank != NO_RANK {
                addresses.insert(self.bootstrap.member.rank, self.bootstrap.address.to_vec());
            }
            Ok(addresses)
        } else if self.bootstrap.is_over() {
            Err(self.absence())
        } else {
            return None;
        };
        Some(self.conclude(result))
    }

    pub fn conclude(&self, result: Result<Addresses, Failure>) -> Outcome {
        let to = self.waiting.clone();
        let frame = self.seal.close(&Message::Answer { to: to.clone(), result: result.clone() });
        Outcome { result, frame, to }
    }

    /// Blames the rank that claimed with `nonce` for not taking the table.
    pub fn unheard_by(&self, nonce: &Nonce) -> Failure {
        let claim = self.claims.values().find(|claim| claim.nonce == *nonce);
        claim.map_or_else(
            || self.absence(),
            |Claim { rank, .. }| {
                Failure::about(*rank, format!("rank {rank} arrived, and then fell silent"))
            },
        )
    }

    fn absence(&self) -> Failure {
        let ranks = (0..self.world().1).filter(|&rank| rank != self.bootstrap.member.rank);
        let missing: Vec<_> = ranks.filter(|r| !self.claims.contains_key(r)).collect();
        let who = if missing.is_empty() { "the last rank".into() } else { list_ranks(&missing) };
        let mut text = format!("{who} did not arrive before the timeout");
        if self.rejected > 0 {
            text += "; a process with another BYWAY_SECRET was turned away";
        }
        Failure { text, rank: missing.first().copied() }
    }
}
