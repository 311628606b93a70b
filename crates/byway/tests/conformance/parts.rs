use byway::ErrorKind;
use byway_harness::pattern;

use super::Pair;
use crate::support::tensor::{Place, Tensor};
use crate::support::{KIB, LARGE, MIB, assert_fails};

const LENS: [usize; 9] = [3, LARGE, 0, 70 * KIB, MIB + 1, 1, 300 * KIB, 17, 2 * MIB];

/// The largest part lies in the rank's own place. Where there is a GPU, the others go through every
/// combination of memories.
fn place_of(pair: &Pair, rank: usize, sends: bool, part: usize) -> Place {
    let on_gpu = if sends { part % 2 == 1 } else { part / 2 % 2 == 1 };
    match LENS[part] {
        LARGE => pair.setup.places[rank],
        _ if on_gpu && pair.setup.uses_gpu() => Place::Gpu(0),
        _ => Place::Host,
    }
}

pub fn a_header_and_parts_arrive(pair: &Pair) {
    let Pair { world, peer, .. } = *pair;
    let make = |(part, &len)| Tensor::blank(place_of(pair, world.rank(), pair.sends, part), len);
    let tensors: Vec<_> = LENS.iter().enumerate().map(make).collect();
    let mut parts: Vec<_> = tensors.iter().map(Tensor::raw).collect();
    let total = LENS.iter().sum();
    if pair.sends {
        (0..).zip(&tensors).for_each(|(seed, tensor)| tensor.fill(seed));
        pair.assert_sent(world.send_parts(b"shapes", &parts, peer, 1).unwrap(), 1, total);
        pair.assert_sent(world.isend_parts(b"", parts, peer, 2).wait().unwrap(), 2, total);
        world.send_parts::<Vec<u8>>(b"only a header", &[], peer, 3).unwrap();
        return;
    }
    let envelope = world.probe(peer, 1).unwrap();
    assert_eq!((&envelope.header[..], envelope.len()), (&b"shapes"[..], total));
    let expected = |part| (LENS[part], place_of(pair, peer, true, part).memory());
    for (index, part) in envelope.parts.iter().enumerate().filter(|(_, part)| part.len > 0) {
        assert_eq!((part.len, part.memory), expected(index));
    }
    assert_fails(world.recv_parts(&mut parts[..8], peer, 1), ErrorKind::BufferTooSmall);
    let mut one_short = parts.clone();
    one_short[7] = tensors[7].slice(0..16);
    assert_fails(world.recv_parts(&mut one_short, peer, 1), ErrorKind::BufferTooSmall);
    tensors.iter().for_each(Tensor::assert_blank);

    pair.assert_received(world.recv_parts(&mut parts, peer, 1).unwrap(), 1, total);
    (0..).zip(&tensors).for_each(|(seed, tensor)| tensor.check(seed));
    tensors.iter().for_each(Tensor::clear);
    pair.assert_received(world.irecv_parts(parts, None, 2).wait().unwrap(), 2, total);
    (0..).zip(&tensors).for_each(|(seed, tensor)| tensor.check(seed));

    let claimed = world.claim(peer, 3).unwrap();
    assert_eq!(claimed.envelope().header, b"only a header");
    assert_eq!(claimed.recv_parts::<Vec<u8>>(&mut []).unwrap().len, 0);
}

/// The longest header, with the most parts. Each GPU part costs a copy, so there are fewer of those.
pub fn the_limits_can_be_reached(pair: &Pair) {
    let Pair { world, peer, .. } = *pair;
    let count = if pair.setup.uses_gpu() { 500 } else { 65_536 };
    let tensor = pair.blank(count * 3);
    let mut parts: Vec<_> = (0..count).map(|i| tensor.slice(i * 3..i * 3 + 3)).collect();
    if pair.sends {
        tensor.fill(2);
        world.send_parts(&pattern::bytes(1, MIB), &parts, peer, 1).unwrap();
        return;
    }
    let claimed = world.claim(peer, 1).unwrap();
    assert!(claimed.envelope().header == pattern::bytes(1, MIB));
    assert_eq!(claimed.envelope().parts.len(), count);
    assert_eq!(claimed.recv_parts(&mut parts).unwrap().len, count * 3);
    tensor.check(2);
}
