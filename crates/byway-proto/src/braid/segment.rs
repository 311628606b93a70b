//! What a link carries: a head, and for data the bytes after it.

use zerocopy::little_endian::{U16, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::Malformed;

pub(super) const HEAD_LEN: usize = size_of::<Head>();

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    /// `len` bytes of the stream from `offset`. With none it is only an acknowledgement.
    Data = 0xb1,
    /// The sender has given up the link whose number is `offset`.
    Lost,
    /// The sender is leaving. Its stream ends at `offset`, or else with its links.
    Last,
}

#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub(super) struct Head {
    kind: U16,
    /// The sender wants an acknowledgement once this segment has been read.
    urgent: U16,
    len: U32,
    offset: U64,
    received: U64,
}

impl Head {
    #[inline]
    pub(super) fn new(kind: Kind, offset: u64, len: usize, received: u64, urgent: bool) -> Self {
        Self {
            kind: (kind as u16).into(),
            urgent: u16::from(urgent).into(),
            len: (len as u32).into(),
            offset: offset.into(),
            received: received.into(),
        }
    }

    #[inline]
    pub(super) fn kind(&self) -> Result<Kind, Malformed> {
        [Kind::Data, Kind::Lost, Kind::Last]
            .into_iter()
            .find(|&kind| kind as u16 == self.kind.get() && (kind == Kind::Data || self.len == 0))
            .ok_or(Malformed("a segment is of no known kind"))
    }

    #[inline]
    pub(super) fn is_urgent(&self) -> bool {
        self.urgent != 0
    }

    #[inline]
    pub(super) fn offset(&self) -> u64 {
        self.offset.get()
    }

    #[inline]
    pub(super) fn end(&self) -> u64 {
        self.offset().saturating_add(self.len.get().into())
    }

    /// How much the sender has read.
    #[inline]
    pub(super) fn received(&self) -> u64 {
        self.received.get()
    }
}
