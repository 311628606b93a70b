//! A peer that sends control messages without end, and reads nothing.

use byway_proto::manifest::{self, Piece};
use byway_proto::route::{Site, Sites};
use byway_transport::paths::Path;
use byway_transport::proof::encode;
use byway_transport::testing::RawEnd;
use zerocopy::IntoBytes;

use super::*;
use crate::group::Notice;

struct Victim {
    engine: Engine,
    peer: RawEnd,
}

impl Victim {
    fn new() -> Self {
        let (mut engine, [own, theirs]) = (engine(0, 2), testing::wire());
        connect(&mut engine, 1, own);
        Self { engine, peer: theirs.raw() }
    }

    /// The peer sends the frames with these numbers. It must be given up for `why`, but not in the first half.
    #[track_caller]
    fn flood(mut self, count: u64, why: &str, frame: impl Fn(u64) -> (Header, Vec<u8>)) {
        for number in 0..count {
            let (header, body) = frame(number);
            let bytes = [header.with_len(body.len()).as_bytes(), &body].concat();
            let mut rest = &bytes[..];
            while !rest.is_empty() {
                rest = &rest[self.peer.write(rest)..];
                self.engine.poll(None, Instant::default);
                if let Err(error) = self.engine.check_present(1) {
                    assert!(error.to_string().ends_with(why), "{error}");
                    return assert!(number + 1 >= count / 2, "after {number} frames");
                }
            }
        }
        panic!("the peer has sent {count} frames, and is still there");
    }
}

fn manifest_of(header: &[u8], pieces: &[Piece]) -> Vec<u8> {
    let mut bytes = Vec::new();
    manifest::encode(&mut bytes, header, pieces.iter().copied());
    bytes
}

#[test]
fn messages_of_proofs_are_bounded() {
    let frame = |tag| (Header::message(Kind::Eager, CONTROL, tag), Vec::new());
    Victim::new().flood(100_000, "more messages than any proof has", frame);
}

#[test]
fn offers_of_proofs_are_bounded() {
    let body = manifest_of(&[], &[Piece::new(Site::HOST, 0, LARGE)]);
    let frame = |id| (Header::message(Kind::Offer, CONTROL, 0).with_id(id), body.clone());
    Victim::new().flood(200_000, "more offers than its window holds", frame);
}

#[test]
fn answers_that_are_not_read_are_bounded() {
    let ping = |_| (Header::new(Kind::Ping), Vec::new());
    Victim::new().flood(5_000_000, "does not read the answers", ping);
    let header = Header::message(Kind::Bundle, GroupId::WORLD.context(Space::Notices), 0);
    let body = manifest_of(&encode(&Notice::AskIfParked { reply_to: 0 }), &[]);
    Victim::new().flood(200_000, "does not read the answers", |_| (header, body.clone()));
}

#[test]
fn proofs_are_bounded() {
    let prove = |site, attempt| {
        let sites = Sites { own: Site(site as u16), peer: Site::HOST };
        (Header::new(Kind::Prove).with_value(sites.pack()).with_round(attempt as u32), Vec::new())
    };
    let why = "more proofs than a pair has routes";
    Victim::new().flood(2000, why, |site| prove(site, 0));
    Victim::new().flood(2000, why, |attempt| prove(Site::HOST.0.into(), attempt));
}

#[test]
fn moves_of_one_offer_are_bounded() {
    let (mut victim, mut offer) = (Victim::new(), [0; HEADER_LEN]);
    victim.engine.post_send(transfer(1, 0, buffer(5, LARGE)), &[]);
    victim.peer.read(&mut offer);
    let id = Header::read_from_bytes(&offer).unwrap().id();
    let start = Header::new(Kind::Start).with_id(id).with_path(Path::Shm as u8);
    victim.flood(4, "more parts than were offered", |_| (start, Vec::new()));
}
