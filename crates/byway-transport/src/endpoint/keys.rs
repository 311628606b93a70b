//! How two ranks show each other that they hold the keys in their addresses: a Noise `KK` handshake,
//! and then a seal, which shows that the dialler is not replaying an old hello.

use byway_proto::frame::Goodbye;
use snow::{Builder, HandshakeState, TransportState};

use crate::address::{AddressTable, Key};
use byway_base::error::{Error, ErrorKind, Result};

const PROTOCOL: &str = "Noise_KK_25519_ChaChaPoly_BLAKE2s";
const MAGIC: &[u8; 8] = b"byway/3\n";
const KEY_LEN: usize = size_of::<Key>();
pub(super) const SEAL_LEN: usize = 16;
pub(super) const REPLY_LEN: usize = KEY_LEN + SEAL_LEN;
/// The magic and the dialler's public key, then a first message that holds one byte.
pub(super) const HELLO_LEN: usize = PROLOGUE_LEN + REPLY_LEN + 1;
const PROLOGUE_LEN: usize = MAGIC.len() + KEY_LEN;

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

fn prologue(dialler: &Key) -> Vec<u8> {
    [&MAGIC[..], dialler].concat()
}

fn begin(table: &AddressTable, peer: usize, dials: bool) -> Option<HandshakeState> {
    let prologue = prologue(&table.get(if dials { table.rank() } else { peer }).key);
    let builder =
        builder().prologue(&prologue).ok()?.local_private_key(table.private_key()).ok()?;
    let builder = builder.remote_public_key(&table.get(peer).key).ok()?;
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
    Probe,
    /// To see the connection end when the other rank does.
    Watch,
    Goodbye(Goodbye),
}

impl Purpose {
    fn encode(self) -> u8 {
        match self {
            Self::Link => 0,
            Self::Probe => 1,
            Self::Watch => 2,
            Self::Goodbye(goodbye) => 2 + goodbye as u8,
        }
    }

    fn decode(byte: u8) -> Option<Self> {
        let plain = [Self::Link, Self::Probe, Self::Watch].get(usize::from(byte)).copied();
        plain.or_else(|| Goodbye::decode((byte - 2).into()).ok().map(Self::Goodbye))
    }
}

/// The dialler's side.
pub(super) struct Caller(Box<HandshakeState>);

impl Caller {
    pub(super) fn greet(
        table: &AddressTable,
        peer: usize,
        purpose: Purpose,
    ) -> Option<(Self, [u8; HELLO_LEN])> {
        let (mut state, mut hello) = (begin(table, peer, true)?, [0; HELLO_LEN]);
        hello[..PROLOGUE_LEN].copy_from_slice(&prologue(&table.own().key));
        state.write_message(&[purpose.encode()], &mut hello[PROLOGUE_LEN..]).ok()?;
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
    pub(super) fn reply(table: &AddressTable, hello: &[u8]) -> Option<(Self, [u8; REPLY_LEN])> {
        let peer = table
            .index_of(hello.strip_prefix(MAGIC)?.first_chunk()?)
            .filter(|&it| it != table.rank())?;
        let (mut state, mut purpose, mut reply) = (begin(table, peer, false)?, [0], [0; REPLY_LEN]);
        state.read_message(&hello[PROLOGUE_LEN..], &mut purpose).ok()?;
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
    use super::*;
    use crate::{Endpoint, paths::PathSet};

    fn endpoints() -> ([Endpoint; 3], [Vec<u8>; 3]) {
        let endpoints =
            [0, 1, 2].map(|rank| Endpoint::open(rank, PathSet::all(), Default::default()).unwrap());
        let addresses = endpoints.each_ref().map(Endpoint::address);
        (endpoints, addresses)
    }

    fn job() -> Vec<std::sync::Arc<AddressTable>> {
        let (endpoints, addresses) = endpoints();
        (0..3).map(|rank| endpoints[rank].table(rank, &addresses).unwrap()).collect()
    }

    #[test]
    fn only_the_rank_that_was_dialled_can_answer_and_only_a_member_can_dial() {
        let (ranks, others) = (job(), job());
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
    }

    #[test]
    fn a_member_that_has_every_address_cannot_pass_for_another() {
        let (endpoints, addresses) = endpoints();
        let [impostor, dialled] =
            [(2, 0), (1, 1)].map(|(it, own)| endpoints[it].table(own, &addresses).unwrap());
        assert!(
            Callee::reply(&dialled, &Caller::greet(&impostor, 1, Purpose::Link).unwrap().1)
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
