//! The `segments` target: a multipath stream whose peer says anything, but only the true bytes of a
//! place have their checksum.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::io::Read;
use std::rc::Rc;

use byway_proto::multipath::{Cut, Gauge, Limits, MAX_LINKS, Multipath, Pipe};

use super::Input;

const BLOCK: usize = 24;
const LIMITS: Limits =
    Limits { window: 1024, copies: 256, slack: 64, stripe: 200, small: 10, block: BLOCK };
/// The first of the kinds of segment, which are numbered in a row.
const DATA: u16 = 0xb1;

#[derive(Default)]
struct FakePipe {
    arrived: VecDeque<u8>,
    room: usize,
    cut: bool,
    gauge: Gauge,
}

impl Pipe for SharedPipe {
    fn send(&mut self, pieces: &[&[u8]]) -> Result<usize, Cut> {
        let pipe = &mut *self.0.borrow_mut();
        let taken = pipe.room.min(pieces.iter().map(|piece| piece.len()).sum());
        pipe.room -= taken;
        if pipe.cut { Err(Cut::Closed) } else { Ok(taken) }
    }

    fn receive(&mut self, into: &mut [u8]) -> Result<usize, Cut> {
        let pipe = &mut *self.0.borrow_mut();
        match pipe.arrived.read(into).expect("a queue can be read") {
            0 if pipe.cut => Err(Cut::Closed),
            got => Ok(got),
        }
    }

    fn unsent(&mut self) -> usize {
        self.0.borrow().gauge.queued
    }

    fn gauge(&mut self) -> Gauge {
        self.0.borrow().gauge
    }
}

#[derive(Clone, Default)]
struct SharedPipe(Rc<RefCell<FakePipe>>);

fn byte(offset: u64) -> u8 {
    (offset % 251) as u8
}

/// Treats `bytes` as a script for both ends of a multipath stream.
pub fn segments(bytes: &[u8]) {
    let (mut input, mut stream) = (Input(bytes), Multipath::<SharedPipe, Vec<u8>>::new(LIMITS));
    let (mut pipes, mut read) = (vec![SharedPipe::default()], 0u64);
    stream.attach(0, pipes[0].clone());
    while !input.is_empty() {
        let pipe = pipes[input.below(pipes.len().min(256))].clone();
        match input.below(10) {
            0..4 => pipe.0.borrow_mut().arrived.extend(segment(&mut input, read)),
            4 | 5 => {
                let mut into = vec![0; 1 + input.below(200)];
                let Ok(got) = stream.read(&mut into) else { return };
                assert!(
                    got > 0 || !stream.has_unread(),
                    "bytes are left where no signal shows them"
                );
                for &found in &into[..got] {
                    assert_eq!(found, byte(read));
                    read += 1;
                }
            }
            6 if input.flag() => _ = stream.write(b"head", input.piece()),
            6 => _ = stream.lend(b"head", vec![0; 1 + input.below(256)], input.number()),
            7 if input.flag() => stream.call_in(input.number()),
            7 => pipe.0.borrow_mut().room += input.below(256),
            8 if input.flag() => pipe.0.borrow_mut().cut = true,
            8 if stream.links().count() < MAX_LINKS => {
                pipes.push(SharedPipe::default());
                stream.attach(pipes.len() as u32 - 1, pipes[pipes.len() - 1].clone());
            }
            _ => {
                let (queued, rate, timeouts) =
                    (input.below(256), input.number(), input.below(3) as u8);
                pipe.0.borrow_mut().gauge = Gauge { queued, rate, timeouts, ..Gauge::default() };
                stream.tick();
            }
        }
        stream.push();
        assert!(stream.departed() <= stream.written());
        while stream.take_cut().is_some() {}
    }
}

/// A segment near the reader's place, as a rule.
fn segment(input: &mut Input, read: u64) -> Vec<u8> {
    let kind = DATA + [0, 0, 0, 0, 0, 0, 1, 2, 3, 4][input.below(10)];
    let len = input.byte();
    let offset = if input.flag() { input.number() } else { read.wrapping_add(input.number()) };
    let places = (0..len.into()).filter(|_| kind == DATA);
    let body: Vec<_> = places.map(|at| byte(offset.wrapping_add(at))).collect();
    let checksum = |bytes: &[u8]| crc32fast::hash(bytes).to_le_bytes();
    let list: Vec<_> =
        body.chunks(BLOCK).filter(|_| body.len() > BLOCK).flat_map(checksum).collect();
    let head = [
        &kind.to_le_bytes()[..],
        &[input.byte(), 0],
        &u32::from(len).to_le_bytes(),
        &offset.to_le_bytes(),
        &(input.number() * u64::from(input.flag())).to_le_bytes(),
        &checksum(if list.is_empty() { &body } else { &list }),
    ]
    .concat();
    let mut segment = [&head[..], &checksum(&head), &list, &body].concat();
    if input.below(4) == 1 {
        let at = input.below(segment.len().min(256));
        segment[at] ^= input.byte();
    }
    segment
}
