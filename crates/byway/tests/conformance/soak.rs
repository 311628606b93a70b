//! Random traffic in both directions. The model: a receive gets the oldest message that matches it
//! and that no earlier receive took, whenever either was posted.

use fastrand::Rng;

use super::Pair;
use crate::support::tensor::Tensor;

#[derive(Clone, Copy)]
struct Message {
    tag: u64,
    seed: u64,
    len: usize,
}

/// What `sender` sends in a round. Both ranks work it out.
fn batch(round: u64, sender: usize) -> Vec<Message> {
    let mut random = Rng::with_seed(round * 2 + sender as u64);
    let count = random.usize(..16);
    let message = |_| {
        let bits = random.u32(..22);
        Message { tag: random.u64(..3), seed: random.u64(..), len: random.usize(..1 << bits) }
    };
    (0..count).map(message).collect()
}

/// `TESTBED_SEED` picks other traffic.
pub fn random_traffic_follows_the_model(pair: &Pair) {
    let Pair { world, peer, .. } = *pair;
    let seed: u32 = std::env::var("TESTBED_SEED").map_or(0, |seed| seed.parse().unwrap());
    let rounds = if byway_harness::full() { 200 } else { 25 };
    let half = u64::from(pair.sends == (world.rank() == 0));
    let first = (u64::from(seed) * 2 + half) * rounds;
    for round in first..first + rounds {
        let outgoing = batch(round, world.rank());
        let data: Vec<_> = outgoing.iter().map(|m| pair.filled(m.seed, m.len)).collect();
        let start = |(m, data): (&Message, &Tensor)| world.isend(data.raw(), peer, m.tag);
        let sends: Vec<_> = outgoing.iter().zip(&data).map(start).collect();
        receive_all(pair, batch(round, peer), &mut Rng::with_seed(!round));
        for (mut send, message) in sends.into_iter().zip(outgoing) {
            pair.assert_sent(send.wait().unwrap(), message.tag, message.len);
        }
    }
}

fn receive_all(pair: &Pair, mut queue: Vec<Message>, random: &mut Rng) {
    let world = pair.world;
    let check = |status, message: Message, into: &Tensor| {
        pair.assert_received(status, message.tag, message.len);
        into.check_prefix(message.seed, message.len);
    };
    let mut pending = Vec::new();
    while !queue.is_empty() {
        let source = random.bool().then_some(pair.peer);
        let tag = (random.u8(..3) > 0).then(|| queue[random.usize(..queue.len())].tag);
        let oldest = queue.iter().position(|m| tag.is_none_or(|tag| tag == m.tag));
        let message = queue.remove(oldest.unwrap());
        let into = Tensor::skewed(pair.place, random.usize(..16), message.len + random.usize(..9));
        match random.u8(..6) {
            0 => check(world.recv(&mut into.raw(), source, tag).unwrap(), message, &into),
            1 => {
                let claimed = world.claim(source, tag).unwrap();
                check(claimed.recv_parts(&mut [into.raw()]).unwrap(), message, &into);
            }
            choice => {
                if choice == 2 {
                    assert_eq!(world.probe(source, tag).unwrap().len(), message.len);
                }
                pending.push((world.irecv(into.raw(), source, tag), message, into));
            }
        }
    }
    random.shuffle(&mut pending);
    for (mut request, message, into) in pending {
        check(request.wait().unwrap(), message, &into);
    }
}
