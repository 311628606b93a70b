use byway::ErrorKind;

use super::Pair;
use crate::support::tensor::Tensor;
use crate::support::{LARGE, MIB, assert_fails, assert_mentions};

/// Every tiny size, both sides of each power of two, and the sizes that a frame's header brings to one.
fn sizes() -> impl Iterator<Item = usize> {
    let powers = (8..=23).flat_map(|k| [(1 << k) - 1, 1 << k, (1 << k) + 1]);
    let headed = (10..=17).flat_map(|k| (8..=72).step_by(8).map(move |header| (1 << k) - header));
    let between = (8..=20).map(|k| (3 << k) + 5);
    (0..=136).chain(powers).chain(headed).chain(between).chain([37 * MIB + 11])
}

pub fn every_size_arrives(pair: &Pair) {
    let Pair { world, peer, .. } = *pair;
    for (index, len) in sizes().enumerate() {
        let tag = index as u64;
        if pair.sends {
            let data = Tensor::skewed(pair.place, index % 7, len);
            data.fill(tag);
            pair.assert_sent(world.send(&data.raw(), peer, tag).unwrap(), tag, len);
            // A finished send no longer needs its buffer.
            data.clear();
        } else {
            let spare = [0, 1, 100][index % 3];
            let into = Tensor::skewed(pair.place, index % 5, len + spare);
            pair.assert_received(world.recv(&mut into.raw(), peer, tag).unwrap(), tag, len);
            into.check_prefix(tag, len);
        }
    }
}

pub fn a_small_buffer_leaves_the_message_queued(pair: &Pair) {
    let Pair { world, peer, .. } = *pair;
    for (len, posted_first) in [(100, true), (100, false), (LARGE, true), (LARGE, false)] {
        if pair.sends {
            pair.rank.barrier();
            pair.send(1, len as u64, len);
            continue;
        }
        let short = pair.blank(len - 1);
        let early = posted_first.then(|| world.irecv(short.raw(), peer, 1));
        pair.rank.barrier();
        let mut request = early.unwrap_or_else(|| {
            world.probe(peer, 1).unwrap();
            world.irecv(short.raw(), peer, 1)
        });
        let error = assert_fails(request.wait(), ErrorKind::BufferTooSmall);
        assert_mentions(&error, &len.to_string());
        pair.recv(1, len as u64, len);
        short.assert_blank();
    }
}

pub fn huge(pair: &Pair, mebibytes: usize) {
    let len = mebibytes * MIB + LARGE;
    let tensor = if pair.sends { pair.filled(4, len) } else { pair.blank(len) };
    pair.rank.barrier();
    if pair.sends {
        pair.assert_sent(pair.world.send(&tensor.raw(), pair.peer, 1).unwrap(), 1, len);
    } else {
        let status = pair.world.recv(&mut tensor.raw(), pair.peer, 1).unwrap();
        pair.assert_received(status, 1, len);
        tensor.check(4);
    }
}
