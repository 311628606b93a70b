//! How two ranks show each other that they hold the keys in their addresses: a Noise `KK` handshake,
//! and then a seal, which shows that the dialler is not replaying an old hello.

use byway_proto::frame::Goodbye;
use snow::{Builder, HandshakeState, TransportState};

use crate::address::{AddressTable, Key};
use crate::paths::tcp::Secrets;
use byway_base::error::{Error, ErrorKind, Result};

const PROTOCOL: &str = "Noise_KK_25519_ChaChaPoly_BLAKE2s";
const MAGIC: &[u8; 8] = b"byway/4\n";
const KEY_LEN: usize = size_of::<Key>();
pub(super) const SEAL_LEN: usize = 16;
/// The second message, which says whether the link is encrypted.
pub(super) const REPLY_LEN: usize = KEY_LEN + 1 + SEAL_LEN;
/// The magic and the dialler's public key, then a first message that holds the purpose and the terms.
pub(super) const HELLO_LEN: usize = PROLOGUE_LEN + KEY_LEN + REQUEST_LEN + SEAL_LEN;
const REQUEST_LEN: usize = 6;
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

fn begin(table: &AddressTable, peer: &Key, dials: bool) -> Option<HandshakeState> {
    let prologue = prologue(if dials { &table.own().key } else { peer });
    let builder =
        builder().prologue(&prologue).ok()?.local_private_key(table.private_key()).ok()?;
    let builder = builder.remote_public_key(peer).ok()?;
    if dials { builder.build_initiator() } else { builder.build_responder() }.ok()
}

/// Random, and the same at both ends of a connection.
pub(super) type Seed = [u8; 32];

/// What the dialler asks of a link.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Terms {
    /// The bytes of its proof, each way.
    pub proof: u32,
    pub encrypts: bool,
}

/// What a handshake leaves both ends with.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Session {
    pub seed: Seed,
    pub proof: u32,
    /// `None` if the link is not encrypted.
    pub secrets: Option<Secrets>,
}

fn conclude(mut state: HandshakeState, terms: Terms) -> Option<(TransportState, Session)> {
    // Noise uses these for the seal alone, and the link's keys are derived from them.
    let mut secrets: Secrets = state.dangerously_get_raw_split().into();
    secrets.rotate_left(usize::from(!state.is_initiator()));
    let seed = state.get_handshake_hash().try_into().ok()?;
    let session = Session { seed, proof: terms.proof, secrets: terms.encrypts.then_some(secrets) };
    Some((state.into_transport_mode().ok()?, session))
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
    /// To put one [question](super::query), and hear its answer.
    Query,
}

impl Purpose {
    fn encode(self) -> u8 {
        match self {
            Self::Link => 0,
            Self::Probe => 1,
            Self::Watch => 2,
            Self::Goodbye(goodbye) => 2 + goodbye as u8,
            Self::Query => u8::MAX,
        }
    }

    fn decode(byte: u8) -> Option<Self> {
        let plain = [Self::Link, Self::Probe, Self::Watch].get(usize::from(byte)).copied();
        let plain = plain.or((byte == u8::MAX).then_some(Self::Query));
        plain.or_else(|| Goodbye::decode((byte - 2).into()).ok().map(Self::Goodbye))
    }
}

/// The dialler's side.
pub(super) struct Caller(Box<HandshakeState>, Terms);

impl Caller {
    pub(super) fn greet(
        table: &AddressTable,
        peer: usize,
        purpose: Purpose,
        terms: Terms,
    ) -> Option<(Self, [u8; HELLO_LEN])> {
        let (mut state, mut hello) = (begin(table, &table.get(peer).key, true)?, [0; HELLO_LEN]);
        hello[..PROLOGUE_LEN].copy_from_slice(&prologue(&table.own().key));
        let [a, b, c, d] = terms.proof.to_le_bytes();
        let request: [u8; REQUEST_LEN] = [purpose.encode(), terms.encrypts.into(), a, b, c, d];
        state.write_message(&request, &mut hello[PROLOGUE_LEN..]).ok()?;
        Some((Self(Box::new(state), terms), hello))
    }

    /// `None` unless the reply is the peer's.
    pub(super) fn seal(self, reply: &[u8]) -> Option<([u8; SEAL_LEN], Session)> {
        let (Self(mut state, mut terms), mut encrypts, mut seal) = (self, [0], [0; SEAL_LEN]);
        state.read_message(reply, &mut encrypts).ok()?;
        terms.encrypts |= encrypts != [0];
        let (mut transport, session) = conclude(*state, terms)?;
        transport.write_message(&[], &mut seal).ok()?;
        Some((seal, session))
    }

    /// For a query, in place of the seal.
    pub(super) fn into_cipher(mut self, reply: &[u8]) -> Option<Box<TransportState>> {
        self.0.read_message(reply, &mut [0]).ok()?;
        self.0.into_transport_mode().ok().map(Box::new)
    }
}

fn dialler_of(hello: &[u8]) -> Option<&Key> {
    hello.strip_prefix(MAGIC)?.first_chunk()
}

/// The handshake and the request of a process that has this rank's key, and that this rank does not know.
fn hear_stranger(
    table: &AddressTable,
    hello: &[u8],
) -> Option<(HandshakeState, [u8; REQUEST_LEN])> {
    let unknown = dialler_of(hello).filter(|key| table.index_of(key).is_none())?;
    let (mut state, mut request) = (begin(table, unknown, false)?, [0; REQUEST_LEN]);
    state.read_message(&hello[PROLOGUE_LEN..], &mut request).ok()?;
    Some((state, request))
}

/// Whether a hello is from such a process.
pub(super) fn is_early(table: &AddressTable, hello: &[u8]) -> bool {
    hear_stranger(table, hello).is_some()
}

/// The cipher and the reply for such a process's query, if this rank admits strangers.
pub(super) fn admit(
    table: &AddressTable,
    hello: &[u8],
) -> Option<(Box<TransportState>, [u8; REPLY_LEN])> {
    let heard = table.numbering().admits_strangers().then(|| hear_stranger(table, hello))?;
    let (mut state, _) = heard.filter(|(_, request)| request[0] == Purpose::Query.encode())?;
    let mut reply = [0; REPLY_LEN];
    state.write_message(&[0], &mut reply).ok()?;
    Some((Box::new(state.into_transport_mode().ok()?), reply))
}

/// The side that was dialled, once it has heard a hello that a rank of this job made for it.
pub(super) struct Callee {
    pub peer: usize,
    pub purpose: Purpose,
    state: Box<(TransportState, Session)>,
}

impl Callee {
    /// `encrypts` says whether this end wants the link encrypted, given the dialler.
    pub(super) fn reply(
        table: &AddressTable,
        hello: &[u8],
        encrypts: impl FnOnce(usize) -> bool,
    ) -> Option<(Self, [u8; REPLY_LEN])> {
        let peer = table.index_of(dialler_of(hello)?).filter(|&it| it != table.rank())?;
        let (mut state, mut request) =
            (begin(table, &table.get(peer).key, false)?, [0; REQUEST_LEN]);
        state.read_message(&hello[PROLOGUE_LEN..], &mut request).ok()?;
        let ([purpose, wish, proof @ ..], mut reply) = (request, [0; REPLY_LEN]);
        let terms =
            Terms { proof: u32::from_le_bytes(proof), encrypts: wish != 0 || encrypts(peer) };
        state.write_message(&[terms.encrypts.into()], &mut reply).ok()?;
        let state = Box::new(conclude(state, terms)?);
        Some((Self { peer, purpose: Purpose::decode(purpose)?, state }, reply))
    }

    /// For a query, whose question shows what a seal would.
    pub(super) fn into_cipher(self) -> Box<TransportState> {
        Box::new(self.state.0)
    }

    /// `None` unless the seal is the peer's, and answers this very reply.
    pub(super) fn check(self, seal: &[u8]) -> Option<Session> {
        let (mut transport, session) = *self.state;
        transport.read_message(seal, &mut []).ok().map(|_| session)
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

    fn greet(table: &AddressTable) -> (Caller, [u8; HELLO_LEN]) {
        Caller::greet(table, 1, Purpose::Link, Terms::default()).unwrap()
    }

    fn answer(table: &AddressTable, hello: &[u8]) -> Option<(Callee, [u8; REPLY_LEN])> {
        Callee::reply(table, hello, |_| false)
    }

    #[test]
    fn either_end_can_have_the_link_encrypted_and_each_direction_has_its_own_secret() {
        let ranks = job();
        for [dialler, dialled] in [[true, false], [false, true]] {
            let terms = Terms { proof: 9, encrypts: dialler };
            let (caller, hello) = Caller::greet(&ranks[0], 1, Purpose::Link, terms).unwrap();
            let (callee, reply) = Callee::reply(&ranks[1], &hello, |_| dialled).unwrap();
            let (seal, session) = caller.seal(&reply).unwrap();
            let [out, back] = session.secrets.unwrap();
            assert_ne!(out, back);
            assert_eq!(
                callee.check(&seal),
                Some(Session { secrets: Some([back, out]), ..session })
            );
        }
    }

    #[test]
    fn only_the_rank_that_was_dialled_can_answer_and_only_a_member_can_dial() {
        let (ranks, others) = (job(), job());
        let (caller, hello) = greet(&ranks[0]);
        assert!([&ranks[0], &ranks[2], &others[1]].iter().all(|it| answer(it, &hello).is_none()));
        let (callee, reply) = answer(&ranks[1], &hello).unwrap();
        let (seal, session) = caller.seal(&reply).unwrap();
        assert_eq!(
            (callee.peer, callee.purpose, callee.check(&seal)),
            (0, Purpose::Link, Some(session))
        );
    }

    #[test]
    fn a_member_that_has_every_address_cannot_pass_for_another() {
        let (endpoints, addresses) = endpoints();
        let [impostor, dialled] =
            [(2, 0), (1, 1)].map(|(it, own)| endpoints[it].table(own, &addresses).unwrap());
        assert!(answer(&dialled, &greet(&impostor).1).is_none());
    }

    #[test]
    fn a_dialler_is_early_only_for_the_very_rank_that_it_has_dialled() {
        let (endpoints, addresses) = endpoints();
        let alone = |rank: usize| endpoints[rank].table(0, &addresses[rank..=rank]).unwrap();
        let hello = greet(&endpoints[0].table(0, &addresses).unwrap()).1;
        assert_eq!([1, 2].map(|rank| is_early(&alone(rank), &hello)), [true, false]);
        assert!(answer(&alone(1), &hello).is_none());
    }

    #[test]
    fn a_recorded_handshake_is_of_no_use() {
        let ranks = job();
        let (caller, hello) = greet(&ranks[0]);
        let (_, reply) = answer(&ranks[1], &hello).unwrap();
        let (seal, _) = caller.seal(&reply).unwrap();
        assert_eq!(answer(&ranks[1], &hello).unwrap().0.check(&seal), None);
        assert_eq!(greet(&ranks[0]).0.seal(&reply), None);
    }
}
