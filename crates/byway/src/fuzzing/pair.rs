//! A real engine with every mover, whose user and whose peer both follow a script.
//!
//! No address from the script is ever used. `cma` is on no route, so it reads nothing, and the
//! peer opens no grant in shared memory, so it writes nothing. No buffer is on a GPU.

use std::time::Duration;

use byway_base::clock::Instant;
use byway_base::error::RemoteError;
use byway_base::log::{LevelFilter, Log};
use byway_engine::{
    CONTROL, FastReceive, GiveUp, GroupId, Member, OpId, RankMap, SharedEngine, Status, Transfer,
    USER,
};
use byway_proto::frame::{HEADER_LEN, Header, Kind, MoveId};
use byway_proto::manifest::{self, Manifest, Piece};
use byway_proto::matching::Key;
use byway_proto::route::{Fault, Site, Verdict};
use byway_transport::Worker;
use byway_transport::memory::Region;
use byway_transport::paths::{Activity, Path, PathSet, Scope};
use byway_transport::testing::{self, RawEnd};
use zerocopy::{FromBytes, IntoBytes};

use super::{Input, assert_printable};

const PEER: usize = 1;
/// Every byte of a buffer that is being sent.
const PAYLOAD: u8 = 0xa5;
/// Every byte of a buffer that its operation has handed back.
const RETURNED: u8 = 0xee;
/// Too long to go eagerly, or in one staged chunk. A script has one such buffer.
const LARGE: usize = 260 << 10;
/// More polls than any step of a script gives work for.
const POLLS: usize = 1000;

struct Posted {
    id: OpId,
    tag: Option<u64>,
    buffers: Vec<Vec<u8>>,
    sends: bool,
}

struct Conversation {
    /// Declared first, so that it is dropped before the buffers.
    shared: SharedEngine,
    /// The peer's end.
    wire: RawEnd,
    /// What has come of the engine's next frame.
    heard: Vec<u8>,
    /// The moves that the engine has offered or started, as headers of frames about them.
    topics: Vec<Header>,
    /// The end of the peer's last frame, which it has held back.
    unsaid: Vec<u8>,
    posted: Vec<Posted>,
    returned: Vec<Vec<u8>>,
    has_large: bool,
}

pub(super) fn converse(mut input: Input) {
    let mut talk = Conversation::new(input.flag(), input.flag());
    while !input.is_empty() && talk.shared.lock().check_present(PEER).is_ok() {
        match input.below(12) {
            0 => talk.post(&mut input, false),
            1 => talk.post(&mut input, true),
            2 => talk.say_message(&mut input),
            3 => talk.begin_move(&mut input),
            4..=6 => talk.say_reply(&mut input),
            7 => talk.give_up(&mut input),
            8 => talk.probe(&mut input),
            9 => talk.receive_by_fast_path(&mut input),
            10 => talk.say(&[], 0),
            _ if input.flag() => talk.say_anything(&mut input),
            _ => talk.say(input.piece(), 0),
        }
        match input.below(4) {
            0 | 1 => talk.settle(),
            2 => _ = talk.step(),
            _ => {}
        }
    }
    talk.settle();
    talk.shared.lock().close();
    talk.settle();
    assert!(talk.posted.is_empty() && talk.shared.lock().is_fenced(), "closing left an operation");
    let untouched = |buffer: &Vec<u8>| is_all(buffer, RETURNED);
    assert!(talk.returned.iter().all(untouched), "a buffer was written after its operation");
}

impl Conversation {
    /// With `staged`, offered parts try that path first. With `near`, it has shared memory.
    fn new(staged: bool, near: bool) -> Self {
        let ([own, theirs], worker) = (
            testing::wire(),
            Worker::new(0, Default::default(), Log::new(LevelFilter::Off, String::new())).unwrap(),
        );
        let shared = SharedEngine::new(worker.clone(), 2).unwrap();
        let members = [0, PEER].map(|rank| Member { rank, id: GroupId::WORLD, host: 0 });
        shared.lock().open_group(GroupId::WORLD, RankMap::new(members.into(), 0, true).into());
        let paths = if staged { &[Path::Staged][..] } else { &[] };
        shared.lock().change_pair(PEER, |pair| own.connect(pair, &worker, paths, near));
        Self {
            shared,
            wire: theirs.raw(),
            heard: Vec::new(),
            topics: Vec::new(),
            unsaid: Vec::new(),
            posted: Vec::new(),
            returned: Vec::new(),
            has_large: false,
        }
    }

    fn buffer(&mut self, input: &mut Input) -> Vec<u8> {
        let len = input.byte();
        let large = len == u8::MAX && !std::mem::replace(&mut self.has_large, true);
        vec![PAYLOAD; if large { LARGE } else { len.into() }]
    }

    fn post(&mut self, input: &mut Input, sends: bool) {
        let mut key = key(input);
        let mut buffers: Vec<_> = (0..parts(input)).map(|_| self.buffer(input)).collect();
        let parts = buffers.iter_mut().map(|buffer| region(buffer)).collect();
        let id = if sends {
            key = Key { source: Some(PEER as u32), tag: key.tag.or(Some(0)), ..key };
            // This has it offered however small it is.
            let proving = input.flag().then_some(Path::Shm);
            let transfer = Transfer { proving, ..Transfer::new(GroupId::WORLD, key, parts) };
            self.shared.lock().post_send(transfer, &[])
        } else {
            self.shared.lock().post_receive(Transfer::new(GroupId::WORLD, key, parts))
        };
        self.posted.push(Posted { id, tag: key.tag, buffers, sends });
    }

    fn receive_by_fast_path(&mut self, input: &mut Input) {
        let (tag, mut buffers) = (key(input).tag, vec![self.buffer(input)]);
        let simple = FastReceive {
            group: GroupId::WORLD,
            source: PEER,
            tag,
            region: region(&mut buffers[0]),
        };
        match self.shared.start_receive(simple).and_then(|request| self.shared.complete(request)) {
            Ok(status) => self.take_back(Ok(status), tag, buffers),
            Err(id) => self.posted.push(Posted { id, tag, buffers, sends: false }),
        }
    }

    fn give_up(&mut self, input: &mut Input) {
        let why = [GiveUp::Cancelled, GiveUp::TimedOut(Duration::ZERO)][input.below(2)];
        if let Some(op) = self.posted.iter().nth_back(input.below(self.posted.len().max(1))) {
            self.shared.lock().give_up(op.id, why);
            self.reap();
        }
    }

    /// Claims a message, and after some polls puts it back or receives it.
    fn probe(&mut self, input: &mut Input) {
        let key = key(input);
        let Ok(Some((message, envelope))) = self.shared.lock().probe(GroupId::WORLD, &key, true)
        else {
            return;
        };
        assert!(envelope.source == PEER && key.tag.is_none_or(|tag| tag == envelope.tag));
        self.settle();
        if input.flag() {
            return self.shared.lock().release_claim(message);
        }
        let mut buffers = vec![self.buffer(input)];
        let parts = [region(&mut buffers[0])].into();
        let key = Key { source: Some(PEER as u32), ..key };
        let transfer = Transfer::new(GroupId::WORLD, key, parts);
        let id = self.shared.lock().receive_claimed(message, transfer);
        self.posted.push(Posted { id, tag: key.tag, buffers, sends: false });
    }

    /// The peer sends a well-formed `Bundle` or `Offer`.
    fn say_message(&mut self, input: &mut Input) {
        let kind = [Kind::Offer, Kind::Bundle][input.below(2)];
        let context = if input.byte() == u8::MAX { CONTROL } else { USER };
        let header = Header::message(kind, context, input.below(4) as u64).with_id(input.number());
        let parts = parts(input);
        let piece = |_| Piece::new(Site(input.byte() as u16 / 128), 0, input.number() as usize);
        let pieces: Vec<_> = (0..parts).map(piece).collect();
        let mut body = Vec::new();
        manifest::encode(&mut body, &[], pieces.iter().copied());
        if kind == Kind::Bundle {
            pieces.iter().for_each(|piece| body.resize(body.len() + piece.size().min(255), 1));
        }
        self.say_frame(header, &body, input);
    }

    /// Posts a receive and has the peer offer what fits it, as few scripts would by chance.
    fn begin_move(&mut self, input: &mut Input) {
        let (id, mut buffers) = (input.number(), vec![self.buffer(input)]);
        let mut offer = Vec::new();
        manifest::encode(
            &mut offer,
            &[],
            [Piece::new(Site::HOST, 0, buffers[0].len())].into_iter(),
        );
        let header = Header::message(Kind::Offer, USER, id).with_id(id).with_len(offer.len());
        self.say(&[header.as_bytes(), &offer].concat(), 0);
        let key = Key { context: USER, source: Some(PEER as u32), tag: Some(id) };
        let transfer = Transfer::new(GroupId::WORLD, key, [region(&mut buffers[0])].into());
        let id = self.shared.lock().post_receive(transfer);
        self.posted.push(Posted { id, tag: key.tag, buffers, sends: false });
        self.settle();
    }

    /// The peer speaks of a move that exists, in turn or not, and at times twice.
    fn say_reply(&mut self, input: &mut Input) {
        use Kind::*;
        let Some(topic) = self.topics.iter().nth_back(input.below(self.topics.len().max(1))) else {
            return;
        };
        let kinds: &[_] = match topic.check().unwrap() {
            Offer => &[Start, Start, ToSender, Reset, Confirm, Done, Reject, Withdrawn],
            _ => &[Data, Data, Data, ToReceiver, Failed, Confirmed, Withdraw, Retire],
        };
        let kind = kinds[input.below(kinds.len())];
        let path = PathSet::all().iter().nth(input.below(32)).map_or(topic.path(), |it| it as u8);
        let value = if input.below(4) == 3 { input.number() } else { 0 };
        let header = Header::moving(kind, path, topic.move_id()).with_value(value);
        let bytes = input.piece();
        let fault = Fault::new(Verdict::Failed, String::from_utf8_lossy(bytes));
        let body = match (kind, input.below(3)) {
            (Data, 1..) => Ok(vec![1; input.below(256) >> input.below(4)]),
            (Reject, 1..) => {
                postcard::to_stdvec(&RemoteError::from(&crate::Error::failed_proof(fault)))
            }
            (Failed, 1) => postcard::to_stdvec(&(Scope::Buffer, fault)),
            (Failed, 2) => postcard::to_stdvec(&(Scope::Path, fault)),
            (Retire, 1..) => postcard::to_stdvec(&fault),
            _ => Ok(bytes.to_vec()),
        };
        let body = body.unwrap();
        for _ in 0..=input.below(4) / 3 {
            self.say_frame(header, &body, input);
        }
    }

    /// The peer sends any frame whose length is right.
    fn say_anything(&mut self, input: &mut Input) {
        let shape = (input.below(32) | input.below(8) << 8) as u64;
        let words = [shape, input.number() | input.number() << 32, input.number(), input.number()];
        self.say_frame(Header::from_words(words.map(u64::to_le)), input.piece(), input);
    }

    fn say_frame(&mut self, header: Header, body: &[u8], input: &mut Input) {
        let frame = [header.with_len(body.len()).as_bytes(), body].concat();
        self.say(&frame, input.below(256).saturating_sub(192).min(frame.len()));
    }

    /// Keeps the last `held` bytes for the next call.
    fn say(&mut self, bytes: &[u8], held: usize) {
        self.unsaid.extend_from_slice(bytes);
        let said = self.wire.write(&self.unsaid[..self.unsaid.len() - held]);
        self.unsaid.drain(..said);
    }

    /// Drives the engine until it has nothing to do.
    fn settle(&mut self) {
        assert!((0..POLLS).any(|_| !self.step()), "the engine never comes to rest");
    }

    /// One poll. Returns whether anything happened.
    fn step(&mut self) -> bool {
        let moved = self.shared.lock().poll(None, Instant::now) == Activity::Moved;
        self.reap();
        self.listen() | moved
    }

    fn reap(&mut self) {
        let has_ended = |op: &mut Posted| self.shared.lock().has_ended(op.id);
        for op in self.posted.extract_if(.., has_ended).collect::<Vec<_>>() {
            assert!(!op.sends || op.buffers.iter().all(|buffer| is_all(buffer, PAYLOAD)));
            let result = self.shared.lock().take_result(op.id);
            self.take_back(result, op.tag, op.buffers);
        }
    }

    fn take_back(
        &mut self,
        result: crate::Result<Status>,
        tag: Option<u64>,
        mut buffers: Vec<Vec<u8>>,
    ) {
        match result {
            Ok(status) => {
                assert!(status.peer == PEER && tag.is_none_or(|tag| tag == status.tag));
                assert!(status.len <= buffers.iter().map(Vec::len).sum());
            }
            Err(error) => assert_printable(&error.to_string()),
        }
        buffers.iter_mut().for_each(|buffer| buffer.fill(RETURNED));
        self.returned.append(&mut buffers);
    }

    /// Whatever the engine is told, it says only sound frames, with no byte of a buffer that it
    /// has handed back. Returns whether it said anything.
    fn listen(&mut self) -> bool {
        let (mut piece, before) = ([0; 4096], self.heard.len());
        while let count @ 1.. = self.wire.read(&mut piece) {
            self.heard.extend_from_slice(&piece[..count]);
        }
        let spoke = self.heard.len() > before;
        while let Ok((header, rest)) = Header::read_from_prefix(&self.heard) {
            let kind = header.check().unwrap();
            let Some(body) = rest.get(..header.body_len()) else { break };
            match kind {
                Kind::Eager | Kind::Data => assert!(is_all(body, PAYLOAD)),
                Kind::Bundle => {
                    assert!(is_all(Manifest::decode(body, true).unwrap().payload, PAYLOAD));
                }
                Kind::Offer => {
                    let parts = 0..Manifest::decode(body, false).unwrap().pieces.len() as u32;
                    let move_id = |part| MoveId { message: header.id(), part, round: 0 };
                    self.topics
                        .extend(parts.map(|it| Header::moving(kind, Path::Shm as u8, move_id(it))));
                }
                Kind::Start => self.topics.push(header),
                _ => {}
            }
            self.heard.drain(..HEADER_LEN + header.body_len());
        }
        spoke
    }
}

fn parts(input: &mut Input) -> usize {
    [1, 1, 1, 1, 1, 2, 3, 0][input.below(8)]
}

fn key(input: &mut Input) -> Key {
    let choice = input.byte();
    let source = (choice & 8 == 0).then_some(PEER as u32);
    Key { context: USER, source, tag: (choice & 4 == 0).then_some(u64::from(choice & 3)) }
}

fn region(buffer: &mut [u8]) -> Region {
    // SAFETY: every buffer is left alone until its operation has ended, and outlives the engine.
    unsafe { Region::new(buffer.as_mut_ptr() as u64, buffer.len(), None) }
}

/// One `memcmp`, which spares the fuzzer a traced comparison for each byte.
fn is_all(bytes: &[u8], value: u8) -> bool {
    bytes.split_first().is_none_or(|(first, rest)| *first == value && bytes.starts_with(rest))
}
