//! The body of an `Offer` or a `Bundle`: the shape of a message, and the user's header.

use zerocopy::little_endian::{U16, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use crate::Malformed;

use crate::route::Site;

/// The longest header that a message may carry.
pub const MAX_HEADER: usize = 1 << 20;
/// The most buffers in one message.
pub const MAX_PARTS: usize = 1 << 16;
/// The longest encoded manifest.
pub const MAX_LEN: usize = encoded_len(MAX_HEADER, MAX_PARTS);
/// No address space holds a longer part, and the lengths of a message's parts cannot overflow.
const MAX_PART_LEN: u64 = (1 << 48) - 1;

/// One buffer of a message, as its sender has it.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned,
)]
#[repr(C)]
pub struct Piece {
    size: U64,
    address: U64,
    site: U16,
}

impl Piece {
    /// Describes `size` bytes at `address`.
    pub fn new(site: Site, address: u64, size: usize) -> Self {
        Self { size: (size as u64).into(), address: address.into(), site: site.0.into() }
    }

    /// The length in bytes.
    pub fn size(&self) -> usize {
        self.size.get() as usize
    }

    /// The address in the sender's process.
    pub fn address(&self) -> u64 {
        self.address.get()
    }

    /// Which of the sender's memories holds it.
    pub fn site(&self) -> Site {
        Site(self.site.get())
    }
}

/// A message's shape, borrowed from the frame that carried it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Manifest<'a> {
    /// The buffers, in order.
    pub pieces: &'a [Piece],
    /// The user's header.
    pub header: &'a [u8],
    /// In a bundle, the buffers' bytes one after another.
    pub payload: &'a [u8],
}

/// The length of a manifest, without a bundle's payload.
pub const fn encoded_len(header: usize, parts: usize) -> usize {
    size_of::<[U32; 2]>() + parts * size_of::<Piece>() + header
}

/// Appends a manifest to `out`. A bundle's payload goes after it.
pub fn encode(out: &mut Vec<u8>, header: &[u8], pieces: impl ExactSizeIterator<Item = Piece>) {
    let counts = [pieces.len(), header.len()].map(|n| U32::new(n as u32));
    out.extend_from_slice(counts.as_bytes());
    for piece in pieces {
        out.extend_from_slice(piece.as_bytes());
    }
    out.extend_from_slice(header);
}

impl<'a> Manifest<'a> {
    /// Reads the body of a `Bundle` if `bundled`, else of an `Offer`.
    pub fn decode(body: &'a [u8], bundled: bool) -> Result<Self, Malformed> {
        const SHORT: Malformed = Malformed("a manifest is cut short");
        let (counts, rest) = <[U32; 2]>::read_from_prefix(body).map_err(|_| SHORT)?;
        let [parts, header] = counts.map(|n| n.get() as usize);
        let (pieces, rest) =
            <[Piece]>::ref_from_prefix_with_elems(rest, parts).map_err(|_| SHORT)?;
        let (header, payload) = rest.split_at_checked(header).ok_or(SHORT)?;
        if parts > MAX_PARTS || pieces.iter().any(|piece| piece.size.get() > MAX_PART_LEN) {
            return Err(Malformed("a manifest is past the limits"));
        }
        let manifest = Self { pieces, header, payload };
        if payload.len() != if bundled { manifest.size() } else { 0 } {
            return Err(Malformed("a manifest does not match its payload"));
        }
        Ok(manifest)
    }

    /// The bytes in all the parts.
    pub fn size(&self) -> usize {
        self.pieces.iter().map(Piece::size).sum()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn a_bundle_reads_back_and_no_shorter_one_does(
            header in prop::collection::vec(any::<u8>(), 0..20),
            sizes in prop::collection::vec(0..9usize, 0..5),
        ) {
            let pieces: Vec<_> = sizes.iter().map(|&n| Piece::new(Site::gpu(n), 77, n)).collect();
            let payload = vec![5; sizes.iter().sum()];
            let mut body = Vec::new();
            encode(&mut body, &header, pieces.iter().copied());
            prop_assert_eq!(body.len(), encoded_len(header.len(), pieces.len()));
            prop_assert_eq!(Manifest::decode(&body, false).unwrap().size(), payload.len());
            body.extend(&payload);
            let expected = Manifest { pieces: &pieces, header: &header, payload: &payload };
            prop_assert_eq!(Manifest::decode(&body, true), Ok(expected));
            for cut in 0..body.len() {
                prop_assert!(Manifest::decode(&body[..cut], true).is_err());
            }
        }
    }

    #[test]
    fn impossible_sizes_are_refused() {
        let mut body = Vec::new();
        encode(&mut body, &[], [Piece::new(Site::HOST, 0, usize::MAX); 2].into_iter());
        assert!(Manifest::decode(&body, false).is_err());
        assert!(Manifest::decode(&[0xff; 64], false).is_err());
    }
}
