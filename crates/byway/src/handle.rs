//! What a process gives to those that are to form a group with it.

use std::fmt;
use std::str::FromStr;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;

use crate::WIRE_VERSION;
use crate::{Error, ErrorKind, Result};

const PREFIX: &str = "byway-handle-";
const CHECKSUM_LEN: usize = 8;
/// In characters. One with the most addresses that a rank publishes has under 3,000.
const LONGEST: usize = 16 << 10;

/// Names one [`World`](crate::World) of one process, for [`World::form`](crate::World::form). It stays the
/// same for that world's life, and travels as text: see [`Display`](fmt::Display) and [`FromStr`].
///
/// It is no secret. Whoever has it can connect to its process only once that process has been given theirs.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Handle {
    address: Vec<u8>,
    /// Shows that its maker knows the secret.
    signature: blake3::Hash,
}

/// What the job's secret gives to sign handles with.
#[derive(Clone)]
pub(crate) struct HandleKey([u8; 32]);

impl HandleKey {
    pub(crate) fn of_secret(secret: &[u8]) -> Self {
        Self(blake3::derive_key("byway handle", secret))
    }

    pub(crate) fn sign(&self, address: Vec<u8>) -> Handle {
        Handle { signature: blake3::keyed_hash(&self.0, &address), address }
    }

    /// `None` if the handle was made with another secret.
    pub(crate) fn address_in(&self, handle: &Handle) -> Option<Vec<u8>> {
        (blake3::keyed_hash(&self.0, &handle.address) == handle.signature)
            .then(|| handle.address.clone())
    }
}

impl fmt::Debug for HandleKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("hidden")
    }
}

fn checksum(bytes: &[u8]) -> [u8; CHECKSUM_LEN] {
    *blake3::hash(bytes).as_bytes().first_chunk().expect("a hash is longer")
}

impl fmt::Display for Handle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut bytes = [self.signature.as_bytes(), &self.address[..]].concat();
        bytes.extend(checksum(&bytes));
        write!(f, "{PREFIX}{WIRE_VERSION}.{}", URL_SAFE_NO_PAD.encode(bytes))
    }
}

impl fmt::Debug for Handle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Handle").field(&&self.signature.to_hex()[..8]).finish()
    }
}

/// White space around it is ignored, and so is a byte order mark.
impl FromStr for Handle {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let invalid = |what: &str| Error::new(ErrorKind::Rendezvous, format!("the handle {what}"));
        let text = text.trim_matches(|it: char| it.is_whitespace() || it == '\u{feff}');
        let (version, encoded) = (text.strip_prefix(PREFIX).and_then(|it| it.split_once('.')))
            .filter(|_| text.len() <= LONGEST)
            .ok_or_else(|| invalid("is not one of byway's"))?;
        if version != WIRE_VERSION.to_string() {
            return Err(invalid("is from another version of byway"));
        }
        let read = || {
            let bytes = URL_SAFE_NO_PAD.decode(encoded).ok()?;
            let (body, _) =
                bytes.split_last_chunk().filter(|(body, sum)| checksum(body) == **sum)?;
            let (&signature, address) = body.split_first_chunk()?;
            Some(Self { address: address.into(), signature: blake3::Hash::from_bytes(signature) })
        };
        read().ok_or_else(|| invalid("is damaged or cut short"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn handle() -> Handle {
        HandleKey::of_secret(b"one").sign(b"an address".into())
    }

    #[test]
    fn it_survives_being_saved_in_a_file() {
        assert_eq!(format!("\u{feff}{}\r\n", handle()).parse(), Ok(handle()));
    }

    #[test]
    fn any_change_or_cut_is_refused() {
        let text = handle().to_string();
        for at in 0..text.len() {
            let other = if text.as_bytes()[at] == b'A' { "B" } else { "A" };
            let changed = [&text[..at], other, &text[at + 1..]].concat();
            assert!(changed.parse::<Handle>().is_err(), "{changed}");
            assert!(text[..at].parse::<Handle>().is_err(), "{at}");
        }
    }
}
