//! A job's meeting place and secret, as plain bytes.

use std::fmt;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use crate::{Error, ErrorKind, Result};

const MAGIC: &[u8] = b"byway1";
const CHECKSUM_LEN: usize = 4;

/// Lets ranks meet without a launcher's help. One rank makes it, and hands its bytes to the others
/// by any means. They hold a secret: whoever has them can claim a rank.
///
/// ```
/// use byway::{UniqueId, World};
///
/// let bytes = UniqueId::new()?.to_bytes();
/// let join = move |rank| {
///     World::builder().unique_id(&UniqueId::from_bytes(&bytes)?).rank(rank).size(2).build()
/// };
/// let other = std::thread::spawn(move || join(1));
/// let worlds = [join(0)?, other.join().unwrap()?];
/// # Ok::<(), byway::Error>(())
/// ```
#[derive(Clone, PartialEq, Eq)]
pub struct UniqueId(pub(crate) Invitation);

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Invitation {
    pub secret: [u8; 16],
    /// Tells the creator's process from all others. Zeroes if none of its ranks is to host.
    pub process: [u8; 8],
    /// The same wherever the creator can be reached by loopback.
    pub network: [u8; 8],
    pub port: u16,
    /// The size of the group that the ranks are to be added to, or 0.
    pub group_size: u32,
    pub addresses: Vec<IpAddr>,
}

impl UniqueId {
    /// The length of an id in bytes.
    pub const LEN: usize = 128;

    /// Leaves out the last addresses if there is no room for them.
    pub(crate) fn fitted(mut invitation: Invitation) -> Self {
        while encode(&invitation).len() > Self::LEN - CHECKSUM_LEN {
            invitation.addresses.pop();
        }
        Self(invitation)
    }

    /// The same id, for ranks that are to be added to a group of this size.
    #[doc(hidden)]
    pub fn for_a_group_of(self, size: usize) -> Self {
        Self::fitted(Invitation { group_size: size as u32, ..self.0 })
    }

    #[doc(hidden)]
    pub fn group_size(&self) -> Option<usize> {
        Some(self.0.group_size as usize).filter(|&it| it > 0)
    }

    /// The id as bytes, for [`from_bytes`](Self::from_bytes) in another process.
    pub fn to_bytes(&self) -> [u8; Self::LEN] {
        let (mut bytes, encoded) = ([0; Self::LEN], encode(&self.0));
        let (body, checksum) = bytes.split_at_mut(Self::LEN - CHECKSUM_LEN);
        body[..encoded.len()].copy_from_slice(&encoded);
        checksum.copy_from_slice(&blake3::hash(body).as_bytes()[..CHECKSUM_LEN]);
        bytes
    }

    /// Fails unless `bytes` came from [`to_bytes`](Self::to_bytes) unchanged.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let body = bytes.strip_prefix(MAGIC).filter(|_| bytes.len() == Self::LEN);
        let id = body.and_then(|body| postcard::from_bytes(body).ok()).map(Self::fitted);
        id.filter(|id| id.to_bytes() == bytes).ok_or_else(|| {
            let text = format!(
                "these {} bytes are not a unique id of this version of byway, which has {}",
                bytes.len(),
                Self::LEN
            );
            Error::new(ErrorKind::Setting, text)
        })
    }
}

fn encode(invitation: &Invitation) -> Vec<u8> {
    postcard::to_extend(invitation, MAGIC.to_vec()).expect("an id holds nothing that can fail")
}

impl fmt::Debug for UniqueId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Invitation { port, addresses, .. } = &self.0;
        let mut id = f.debug_struct("UniqueId");
        id.field("port", port).field("addresses", addresses).finish_non_exhaustive()
    }
}
