use std::time::{Duration, Instant};

use byway::{ErrorKind, Request};
use byway_harness::PATIENCE;

use super::Pair;
use crate::support::{KIB, LARGE, MIB, assert_blames, assert_fails};

const SOON: Duration = Duration::from_millis(10);
const DATA: u64 = 1;
const VERDICT: u64 = 2;

/// The sizes of a race's rounds.
fn rounds() -> impl Iterator<Item = (u64, usize)> {
    (0..60).zip([64, 200 * KIB, 3 * MIB].into_iter().cycle())
}

/// Drives `request` for a random time of up to two milliseconds, mostly a short one.
fn dawdle<B>(random: &mut fastrand::Rng, request: &mut Request<'_, B>) -> bool {
    let end = Instant::now() + Duration::from_micros(1 << random.u32(..12));
    while Instant::now() < end {
        if request.test().unwrap().is_some() {
            return true;
        }
    }
    false
}

pub fn unmatched_requests_are_cancelled(pair: &Pair) {
    let Pair { world, peer, .. } = *pair;
    let tensor = pair.blank(LARGE);
    if pair.sends {
        let mut send = world.isend(tensor.raw(), peer, DATA);
        pair.rank.barrier();
        assert!(send.cancel().unwrap().is_none());
        drop(world.isend(tensor.raw(), peer, DATA));
        pair.rank.barrier();
        return pair.send(DATA, 9, LARGE);
    }
    // The first send's offer is here before it is cancelled.
    world.probe(peer, DATA).unwrap();
    let mut receive = world.irecv(tensor.raw(), peer, VERDICT);
    assert!(receive.test().unwrap().is_none());
    assert!(receive.cancel().unwrap().is_none());
    assert_fails(receive.wait(), ErrorKind::Cancelled);
    pair.rank.barrier();
    pair.rank.barrier();
    pair.recv(DATA, 9, LARGE);
    tensor.assert_blank();
}

/// A cancelled send is followed by another pattern, and one posted receive must get the right one.
pub fn a_send_is_cancelled_or_received(pair: &Pair) {
    let Pair { world, peer, .. } = *pair;
    let mut random = fastrand::Rng::with_seed(1);
    for (round, len) in rounds() {
        let tensor = pair.blank(len);
        let mut seed = [round];
        if pair.sends {
            tensor.fill(round);
            pair.rank.barrier();
            let mut send = world.isend(tensor.raw(), peer, DATA);
            if !dawdle(&mut random, &mut send) && send.cancel().unwrap().is_none() {
                seed = [round + 1000];
                tensor.fill(seed[0]);
                world.send(&tensor.raw(), peer, DATA).unwrap();
            }
            tensor.clear();
            world.send(&seed, peer, VERDICT).unwrap();
        } else {
            let mut receive = world.irecv(tensor.raw(), peer, DATA);
            pair.rank.barrier();
            pair.assert_received(receive.wait().unwrap(), DATA, len);
            world.recv(&mut seed, peer, VERDICT).unwrap();
            tensor.check(seed[0]);
        }
    }
}

/// Were the first send cancelled, its receive would get a later message than the second receive.
pub fn a_matched_send_is_past_cancelling(pair: &Pair) {
    let Pair { world, peer, .. } = *pair;
    let lens = [LARGE, 64];
    let tensors = lens.map(|len| pair.blank(len));
    if pair.sends {
        tensors.iter().zip(0..).for_each(|(tensor, seed)| tensor.fill(seed));
        // Until this rank has its route a send stays here, where it can be cancelled.
        world.prove_host(peer).unwrap();
        world.recv(&mut [0u8; 0], peer, VERDICT).unwrap();
        let [mut first, mut second] = tensors.each_ref().map(|t| world.isend(t.raw(), peer, DATA));
        pair.assert_sent(first.cancel().unwrap().expect("it was matched"), DATA, lens[0]);
        return pair.assert_sent(second.wait().unwrap(), DATA, lens[1]);
    }
    let receives = tensors.each_ref().map(|into| world.irecv(into.raw(), peer, DATA));
    world.send(&[0u8; 0], peer, VERDICT).unwrap();
    for (index, mut receive) in receives.into_iter().enumerate() {
        pair.assert_received(receive.wait().unwrap(), DATA, lens[index]);
        tensors[index].check(index as u64);
    }
}

/// A message that a cancelled receive had begun to take arrives whole in the next, and only there.
pub fn a_cancelled_receive_loses_nothing(pair: &Pair) {
    let Pair { world, peer, .. } = *pair;
    let mut random = fastrand::Rng::with_seed(2);
    for (round, len) in rounds() {
        if pair.sends {
            pair.send(DATA, round, len);
            continue;
        }
        let first = pair.blank(len);
        if round % 4 != 0 {
            world.probe(peer, DATA).unwrap();
        }
        let mut receive = world.irecv(first.raw(), peer, DATA);
        if dawdle(&mut random, &mut receive) || receive.cancel().unwrap().is_some() {
            first.check(round);
        } else {
            first.clear();
            pair.recv(DATA, round, len);
            first.assert_blank();
        }
    }
}

pub fn timeouts_leave_the_pair_usable(pair: &Pair) {
    let Pair { world, peer, .. } = *pair;
    let tensor = pair.blank(LARGE);
    if pair.sends {
        tensor.fill(1);
        let result = world.send_timeout(&tensor.raw(), peer, DATA, SOON);
        assert_blames(result, ErrorKind::Timeout, peer);
        tensor.fill(2);
        pair.rank.barrier();
        let sent = world.send_timeout(&tensor.raw(), peer, VERDICT, Duration::MAX);
        return pair.assert_sent(sent.unwrap(), VERDICT, LARGE);
    }
    let result = world.recv_timeout(&mut tensor.raw(), peer, VERDICT, SOON);
    assert_blames(result, ErrorKind::Timeout, peer);
    let mut receive = world.irecv(tensor.raw(), None, VERDICT);
    assert_fails(receive.wait_timeout(Duration::ZERO), ErrorKind::Timeout);
    pair.rank.barrier();

    // Nothing was receiving when the first send gave up, so only the second can come.
    let into = pair.blank(LARGE);
    let status = world.recv_timeout(&mut into.raw(), peer, None, PATIENCE);
    pair.assert_received(status.unwrap(), VERDICT, LARGE);
    into.check(2);
    tensor.assert_blank();
}
