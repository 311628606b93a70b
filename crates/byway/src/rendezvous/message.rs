//! The rendezvous's messages, and the seal that authenticates them.
//!
//! A greeting is [`MAGIC`] and a nonce. A frame is a 32-bit length, a body of that length and a
//! 32-byte tag. These layouts and [`Claim`]'s are the same in every version, so that ranks of
//! different versions can say so.

use std::io;

use rustix::rand::{GetRandomFlags, getrandom};
use serde::{Deserialize, Serialize};

use super::{Addresses, Failure, MAX_ADDRESS};
use crate::settings::MAX_SIZE;

const MAGIC: &[u8; 16] = b"byway rendezvous";
const LENGTH_LEN: usize = 4;
const TAG_LEN: usize = blake3::OUT_LEN;

pub(super) const GREETING_LEN: usize = MAGIC.len() + size_of::<Nonce>();
/// The longest body that the root takes from a connection.
pub(super) const MAX_CLAIM: usize = MAX_ADDRESS + 64;
/// The longest body of any frame.
pub(super) const MAX_BODY: usize = MAX_SIZE * MAX_CLAIM;

pub(crate) type Nonce = [u8; 16];

pub(crate) fn fresh_nonce() -> io::Result<Nonce> {
    let mut nonce = Nonce::default();
    // The kernel never cuts a read of up to 256 bytes short.
    rustix::io::retry_on_intr(|| getrandom(&mut nonce, GetRandomFlags::empty()))?;
    Ok(nonce)
}

pub(super) fn greeting(nonce: &Nonce) -> Vec<u8> {
    [&MAGIC[..], nonce].concat()
}

/// The nonce in `bytes`, if they are a greeting.
pub(super) fn read_greeting(bytes: &[u8]) -> Option<Nonce> {
    bytes.strip_prefix(MAGIC)?.try_into().ok()
}

#[derive(Serialize, Deserialize)]
pub(super) struct Claim {
    pub version: u32,
    pub size: usize,
    pub rank: usize,
    pub nonce: Nonce,
    pub address: Vec<u8>,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Message {
    Claim(Claim),
    /// From the root, for the ranks whose claims held these nonces.
    Answer {
        to: Vec<Nonce>,
        result: Result<Addresses, Failure>,
    },
    /// The rank whose claim held this nonce is done with the file.
    Leave(Nonce),
    /// From the root: its reply to a request for the key.
    Key(Vec<u8>),
    /// Another frame, [encrypted](super::encryption) with that key.
    Encrypted {
        nonce: [u8; 12],
        bytes: Vec<u8>,
    },
}

/// Seals and opens the frames that follow one greeting.
///
/// The key depends on the greeting's nonce, so a claim cannot be replayed, and an answer repeats
/// the claims' nonces, so it cannot either. With no secret the tag is only a checksum.
pub(super) struct Seal([u8; 32]);

impl Seal {
    pub fn new(secret: &[u8], greeting: &Nonce) -> Self {
        let key = blake3::derive_key("byway rendezvous seal", secret);
        Self(blake3::keyed_hash(&key, greeting).into())
    }

    pub fn close(&self, message: &Message) -> Vec<u8> {
        let body = postcard::to_stdvec(message).expect("messages hold nothing that can fail");
        encode(&body, blake3::keyed_hash(&self.0, &body).as_bytes())
    }

    /// `None` if the frame was not sealed with this key, or holds no message.
    pub fn open(&self, frame: &Frame<'_>) -> Option<Message> {
        // Comparing a `Hash` takes constant time.
        let genuine = blake3::keyed_hash(&self.0, frame.body) == *frame.tag;
        genuine.then(|| postcard::from_bytes(frame.body).ok())?
    }
}

pub(super) struct Frame<'a> {
    body: &'a [u8],
    tag: &'a [u8; TAG_LEN],
}

impl<'a> Frame<'a> {
    /// The length of the frame that `bytes` begin, as far as they tell. `None` past `max_body`.
    pub fn expected_len(bytes: &[u8], max_body: usize) -> Option<usize> {
        let Some(length) = bytes.first_chunk() else {
            return Some(LENGTH_LEN);
        };
        let body = u32::from_le_bytes(*length) as usize;
        (body <= max_body).then_some(LENGTH_LEN + body + TAG_LEN)
    }

    /// Takes a frame off the front of `bytes`, if a whole one is there.
    pub fn take(bytes: &mut &'a [u8]) -> Option<Self> {
        let (frame, rest) = bytes.split_at_checked(Self::expected_len(bytes, MAX_BODY)?)?;
        let (body, tag) = frame[LENGTH_LEN..].split_last_chunk()?;
        *bytes = rest;
        Some(Self { body, tag })
    }

    /// The reply to a frame that would not open. It only repeats that frame's tag, so a stranger
    /// gets nothing to test guesses of the secret against.
    pub fn rejection(&self) -> Vec<u8> {
        encode(&[], self.tag)
    }

    pub fn is_rejection(&self) -> bool {
        self.body.is_empty()
    }

    /// Whether this is the rejection of the encoded frame `sent`.
    pub fn rejects(&self, sent: &[u8]) -> bool {
        self.is_rejection() && sent.ends_with(self.tag)
    }
}

fn encode(body: &[u8], tag: &[u8; TAG_LEN]) -> Vec<u8> {
    [&(body.len() as u32).to_le_bytes(), body, tag].concat()
}
