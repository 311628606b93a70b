//! What a listener gives to the process that is to connect to it.

use byway_base::error::{Error, ErrorKind, Result};
use byway_engine::GroupId;
use byway_transport::Contact;
use serde::{Deserialize, Serialize};

use crate::WIRE_VERSION;

/// The size of NCCL's handles. There is room for 10 IPv4 addresses, or 3 of IPv6.
pub const TICKET_LEN: usize = 128;
const MAGIC: &[u8] = b"byway";
const CHECKSUM_LEN: usize = 4;

/// Lets its holder be introduced to one process.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct Invitation {
    pub contact: Contact,
    pub secret: [u8; 16],
}

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Ticket {
    listener: [u8; 4],
    invitation: Invitation,
}

impl Ticket {
    /// Leaves out the last addresses if there is no room for them.
    pub(super) fn new(invitation: &Invitation, listener: GroupId) -> Self {
        let mut new = Self { listener: listener.0.to_le_bytes(), invitation: invitation.clone() };
        while new.encode().len() > TICKET_LEN - CHECKSUM_LEN && new.invitation.contact.shorten() {}
        new
    }

    pub(super) fn invitation(&self) -> &Invitation {
        &self.invitation
    }

    pub(super) fn listener(&self) -> GroupId {
        GroupId(u32::from_le_bytes(self.listener))
    }

    fn encode(&self) -> Vec<u8> {
        postcard::to_extend(&(WIRE_VERSION, self), MAGIC.to_vec()).expect("nothing in it can fail")
    }

    pub(crate) fn to_bytes(&self) -> [u8; TICKET_LEN] {
        let mut bytes = self.encode();
        bytes.resize(TICKET_LEN - CHECKSUM_LEN, 0);
        bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
        bytes.try_into().expect("it has that length")
    }

    pub(crate) fn from_bytes(bytes: &[u8; TICKET_LEN]) -> Result<Self> {
        let invalid = |what| Error::new(ErrorKind::Rendezvous, format!("the peer's handle {what}"));
        let (body, checksum) = bytes.split_last_chunk::<CHECKSUM_LEN>().expect("it is longer");
        let Some(encoded) = body.strip_prefix(MAGIC) else {
            return Err(invalid("is not one of byway's, so that rank uses another network"));
        };
        let read = (crc32fast::hash(body).to_le_bytes() == *checksum).then_some(encoded);
        match read.and_then(|it| postcard::take_from_bytes::<u32>(it).ok()) {
            Some((WIRE_VERSION, rest)) => {
                postcard::from_bytes(rest).map_err(|_| invalid("is damaged"))
            }
            Some(_) => Err(invalid("is from another version of byway")),
            None => Err(invalid("is damaged")),
        }
    }
}
