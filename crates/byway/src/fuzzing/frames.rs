//! The `frames` target: headers and manifests alone, or a whole conversation with an engine.

use byway_proto::frame::{HEADER_LEN, Header, Kind, MAX_DATA};
use byway_proto::manifest::{self, Manifest};
use zerocopy::{FromBytes, IntoBytes};

use super::{Input, pair};

/// Treats `bytes` as what a peer sent.
pub fn frames(bytes: &[u8]) {
    let mut input = Input(bytes);
    match input.below(8) {
        0 => header(input.rest()),
        1 => manifest(input.flag(), input.rest()),
        _ => pair::converse(input),
    }
}

/// The quick check agrees with the full one, and a checked header is made of its fields.
fn header(bytes: &[u8]) {
    let Ok((header, _)) = Header::read_from_prefix(bytes) else { return };
    assert_eq!(Header::from_words(header.words()).as_bytes(), &bytes[..HEADER_LEN]);
    assert!(!header.is_eager() || header.check() == Ok(Kind::Eager));
    if let Ok(kind) = header.check() {
        assert!(header.body_len() <= MAX_DATA);
        let rebuilt = Header::moving(kind, header.path(), header.move_id());
        let rebuilt = rebuilt.with_value(header.value()).with_len(header.body_len());
        // The third and fourth bytes mean nothing.
        assert_eq!(rebuilt.as_bytes(), [&bytes[..2], &[0; 2], &bytes[4..HEADER_LEN]].concat());
    }
}

/// A manifest that is accepted encodes to the same bytes.
fn manifest(bundled: bool, bytes: &[u8]) {
    let Ok(read) = Manifest::decode(bytes, bundled) else { return };
    let mut written = Vec::new();
    manifest::encode(&mut written, read.header, read.pieces.iter().copied());
    assert_eq!(written.len(), manifest::encoded_len(read.header.len(), read.pieces.len()));
    assert_eq!([&written, read.payload].concat(), bytes);
    assert_eq!(read.payload.len(), if bundled { read.size() } else { 0 });
}
