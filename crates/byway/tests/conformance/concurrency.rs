use std::thread;

use super::Pair;
use crate::support::{KIB, LARGE, MIB};

const THREADS: u64 = 4;

pub fn both_directions_at_once(pair: &Pair) {
    let Pair { world, peer, .. } = *pair;
    let lens = [20 * MIB + 1, 8, LARGE, 60 * KIB];
    let seed = |from: usize, len: usize| (len * 2 + from) as u64;
    let data = lens.map(|len| pair.filled(seed(world.rank(), len), len));
    let buffers = lens.map(|len| pair.blank(len));
    pair.rank.barrier();
    let sends = data.each_ref().map(|data| world.isend(data.raw(), peer, 1));
    let receives = buffers.each_ref().map(|into| world.irecv(into.raw(), peer, 1));
    for (mut send, len) in sends.into_iter().zip(lens) {
        pair.assert_sent(send.wait().unwrap(), 1, len);
    }
    for (mut receive, into) in receives.into_iter().zip(&buffers) {
        pair.assert_received(receive.wait().unwrap(), 1, into.len());
        into.check(seed(peer, into.len()));
    }
}

pub fn threads_keep_to_their_tags(pair: &Pair) {
    let ping_pong = |tag: u64| {
        let lens = [16, 5 * KIB, 1, 200 * KIB, 40 * KIB, MIB + 1].into_iter().cycle();
        for (round, len) in (0..18).zip(lens.skip(tag as usize)) {
            let seed = tag * 1000 + round * 2;
            if pair.sends {
                pair.send(tag, seed, len);
                pair.recv(tag, seed + 1, len);
            } else {
                pair.recv(tag, seed, len);
                pair.send(tag, seed + 1, len);
            }
        }
    };
    thread::scope(|scope| {
        for tag in 0..THREADS {
            scope.spawn(move || ping_pong(tag));
        }
    });
}

/// Each message has a length of its own, by which a receiver knows it. Each must come exactly once.
pub fn threads_share_a_tag(pair: &Pair) {
    const EACH: u64 = 25;
    let len_of = |id: u64| id as usize + if id.is_multiple_of(3) { 200 * KIB } else { 1 };
    let work = |thread: u64| -> Vec<usize> {
        let one = |id| {
            if pair.sends {
                pair.send(1, len_of(id) as u64, len_of(id));
                return len_of(id);
            }
            let into = pair.blank(201 * KIB);
            let status = pair.world.recv(&mut into.raw(), None, 1).unwrap();
            into.check_prefix(status.len as u64, status.len);
            status.len
        };
        (thread * EACH..(thread + 1) * EACH).map(one).collect()
    };
    let mut seen: Vec<_> = thread::scope(|scope| {
        let threads: Vec<_> = (0..THREADS).map(|t| scope.spawn(move || work(t))).collect();
        threads.into_iter().flat_map(|t| t.join().unwrap()).collect()
    });
    let mut expected: Vec<_> = (0..THREADS * EACH).map(len_of).collect();
    seen.sort();
    expected.sort();
    assert_eq!(seen, expected);
}
