//! How two ranks show each other that they hold the keys on their cards: a Noise `KK` handshake,
//! and then a seal, which shows that the dialler is not replaying an old hello.

use byway_proto::frame::Farewell;
use snow::{Builder, HandshakeState, TransportState};

use crate::error::{Error, ErrorKind, Result};
use crate::setup::Roster;

const PROTOCOL: &str = "Noise_KK_25519_ChaChaPoly_BLAKE2s";
const MAGIC: &[u8; 8] = b"byway/2\n";
const KEY_LEN: usize = 32;
pub(super) const SEAL_LEN: usize = 16;
pub(super) const REPLY_LEN: usize = KEY_LEN + SEAL_LEN;
/// The magic and the dialler's rank, then a first message that holds one byte.
pub(super) const HELLO_LEN: usize = 12 + REPLY_LEN + 1;

pub(crate) type Key = [u8; KEY_LEN];

fn builder<'a>() -> Builder<'a> {
    Builder::new(PROTOCOL.parse().expect("a known protocol"))
}

/// A fresh private key, and its public key.
pub(crate) fn generate() -> Result<[Key; 2]> {
    let pair = builder().generate_keypair();
    let pair =
        pair.map_err(|error| Error::new(ErrorKind::System, format!("cannot make a key: {error}")))?;
    Ok([pair.private, pair.public].map(|key| key.try_into().expect("a key of Curve25519")))
}

fn prologue(dialler: usize) -> [u8; 12] {
    let mut prologue = [0; 12];
    prologue[..8].copy_from_slice(MAGIC);
    prologue[8..].copy_from_slice(&(dialler as u32).to_le_bytes());
    prologue
}

fn begin(roster: &Roster, peer: usize, dials: bool) -> Option<HandshakeState> {
    let prologue = prologue(if dials { roster.rank } else { peer });
    let builder = builder().prologue(&prologue).ok()?.local_private_key(&roster.key).ok()?;
    let builder = builder.remote_public_key(&roster.cards[peer].key).ok()?;
    if dials { builder.build_initiator() } else { builder.build_responder() }.ok()
}

/// Random, and the same at both ends of a connection.
pub(super) type Seed = [u8; 32];

fn conclude(state: HandshakeState) -> Option<(TransportState, Seed)> {
    let seed = state.get_handshake_hash().try_into().ok()?;
    Some((state.into_transport_mode().ok()?, seed))
}

/// Why a rank dials.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Purpose {
    /// To carry the pair's traffic. The others need no seal and no proof.
    Link,
    /// To know whether it gets through.
    Knock,
    /// To see the connection end when the other rank does.
    Watch,
    Goodbye(Farewell),
}

impl Purpose {
    fn encode(self) -> u8 {
        match self {
            Self::Link => 0,
            Self::Knock => 1,
            Self::Watch => 2,
            Self::Goodbye(farewell) => 2 + farewell as u8,
        }
    }

    fn decode(byte: u8) -> Option<Self> {
        let plain = [Self::Link, Self::Knock, Self::Watch].get(usize::from(byte)).copied();
        plain.or_else(|| Farewell::decode((byte - 2).into()).ok().map(Self::Goodbye))
    }
}

/// The dialler's side.
pub(super) struct Caller(Box<HandshakeState>);

impl Caller {
    pub(super) fn greet(
        roster: &Roster,
        peer: usize,
        purpose: Purpose,
    ) -> Option<(Self, [u8; HELLO_LEN])> {
        let (mut state, mut hello) = (begin(roster, peer, true)?, [0; HELLO_LEN]);
        hello[..12].copy_from_slice(&prologue(roster.rank));
        state.write_message(&[purpose.encode()], &mut hello[12..]).ok()?;
        Some((Self(Box::new(state)), hello))
    }

    /// `None` unless the reply is the peer's.
    pub(super) fn seal(mut self, reply: &[u8]) -> Option<([u8; SEAL_LEN], Seed)> {
        self.0.read_message(reply, &mut []).ok()?;
        let ((mut transport, seed), mut seal) = (conclude(*self.0)?, [0; SEAL_LEN]);
        transport.write_message(&[], &mut seal).ok()?;
        Some((seal, seed))
    }
}

/// The side that was dialled, once it has heard a hello that a rank of this job made for it.
pub(super) struct Callee {
    pub peer: usize,
    pub purpose: Purpose,
    transport: Box<TransportState>,
    seed: Seed,
}

impl Callee {
    pub(super) fn reply(roster: &Roster, hello: &[u8]) -> Option<(Self, [u8; REPLY_LEN])> {
        let peer = u32::from_le_bytes(*hello.strip_prefix(MAGIC)?.first_chunk()?) as usize;
        if peer >= roster.cards.len() || peer == roster.rank {
            return None;
        }
        let (mut state, mut purpose, mut reply) =
            (begin(roster, peer, false)?, [0], [0; REPLY_LEN]);
        state.read_message(&hello[12..], &mut purpose).ok()?;
        state.write_message(&[], &mut reply).ok()?;
        let (transport, seed) = conclude(state)?;
        Some((
            Self {
                peer,
                purpose: Purpose::decode(purpose[0])?,
                transport: Box::new(transport),
                seed,
            },
            reply,
        ))
    }

    /// `None` unless the seal is the peer's, and answers this very reply.
    pub(super) fn check(mut self, seal: &[u8]) -> Option<Seed> {
        self.transport.read_message(seal, &mut []).ok().map(|_| self.seed)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::engine::Orders;
    use crate::settings::{Options, Settings};
    use crate::setup::Doors;

    fn job() -> Vec<Roster> {
        let settings = Settings::resolve(&Options::default()).unwrap();
        let doors = [(); 3].map(|()| Doors::open(&settings).unwrap());
        let (cards, orders) = (doors.each_ref().map(Doors::card), Arc::new(Orders::new().unwrap()));
        (0..3)
            .map(|rank| Roster::new(rank, &doors[rank], &cards, orders.clone()).unwrap())
            .collect()
    }

    #[test]
    fn only_the_rank_that_was_dialled_can_answer_and_only_a_member_can_dial() {
        let (mut ranks, others) = (job(), job());
        let (caller, hello) = Caller::greet(&ranks[0], 1, Purpose::Link).unwrap();
        assert!(
            [&ranks[0], &ranks[2], &others[1]].iter().all(|it| Callee::reply(it, &hello).is_none())
        );
        let (callee, reply) = Callee::reply(&ranks[1], &hello).unwrap();
        let (seal, seed) = caller.seal(&reply).unwrap();
        assert_eq!(
            (callee.peer, callee.purpose, callee.check(&seal)),
            (0, Purpose::Link, Some(seed))
        );

        // Rank 2 has every card, and still cannot pass for rank 0.
        ranks[2].rank = 0;
        assert!(
            Callee::reply(&ranks[1], &Caller::greet(&ranks[2], 1, Purpose::Link).unwrap().1)
                .is_none()
        );
    }

    #[test]
    fn a_recorded_handshake_is_of_no_use() {
        let ranks = job();
        let (caller, hello) = Caller::greet(&ranks[0], 1, Purpose::Link).unwrap();
        let (_, reply) = Callee::reply(&ranks[1], &hello).unwrap();
        let (seal, _) = caller.seal(&reply).unwrap();
        assert_eq!(Callee::reply(&ranks[1], &hello).unwrap().0.check(&seal), None);
        assert_eq!(Caller::greet(&ranks[0], 1, Purpose::Link).unwrap().0.seal(&reply), None);
    }
}
