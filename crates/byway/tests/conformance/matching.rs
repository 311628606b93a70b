use byway_harness::wait_for;

use super::Pair;
use crate::support::tensor::{Place, Tensor};
use crate::support::{KIB, LARGE, MIB};

/// Starts a send of each `(tag, len)`, seeded by its index, runs `meanwhile`, and waits for them.
fn send_all(pair: &Pair, messages: &[(u64, usize)], meanwhile: impl FnOnce()) {
    let data: Vec<_> = (0..).zip(messages).map(|(seed, m)| pair.filled(seed, m.1)).collect();
    let start = |(data, m): (&Tensor, &(u64, _))| pair.world.isend(data.raw(), pair.peer, m.0);
    let requests: Vec<_> = data.iter().zip(messages).map(start).collect();
    meanwhile();
    for (mut request, &(tag, len)) in requests.into_iter().zip(messages) {
        pair.assert_sent(request.wait().unwrap(), tag, len);
    }
}

/// The small messages add up to more than a sender may send unasked.
pub fn order_holds_across_sizes(pair: &Pair) {
    let lens = [8, 15 * KIB, 0, 300 * KIB, 15 * KIB, 1, 15 * KIB, 100 * KIB, 15 * KIB];
    let mut messages: Vec<_> = lens.iter().cycle().take(180).map(|&len| (1, len)).collect();
    messages[0].1 = LARGE;
    for posted_first in [true, false] {
        if pair.sends {
            pair.rank.barrier();
            send_all(pair, &messages, || pair.rank.barrier());
            continue;
        }
        let buffers: Vec<_> = messages.iter().map(|m| pair.blank(m.1)).collect();
        let post = || -> Vec<_> {
            buffers.iter().map(|into| pair.world.irecv(into.raw(), pair.peer, 1)).collect()
        };
        let early = posted_first.then(post);
        pair.rank.barrier();
        pair.rank.barrier();
        for (index, mut request) in early.unwrap_or_else(post).into_iter().enumerate().rev() {
            pair.assert_received(request.wait().unwrap(), 1, messages[index].1);
            buffers[index].check(index as u64);
        }
    }
}

pub fn tags_select_and_wildcards_take_the_oldest(pair: &Pair) {
    let messages = [(7, MIB), (0, 10), (u64::MAX, 20), (7, 30), (1 << 32, MIB), (0, 50)];
    if pair.sends {
        return send_all(pair, &messages, || {});
    }
    let into = pair.blank(MIB);
    // The tag asked for, and the message that must come.
    for (wanted, index) in
        [(Some(1 << 32), 4), (Some(u64::MAX), 2), (None, 0), (Some(7), 3), (None, 1), (Some(0), 5)]
    {
        let (tag, len) = messages[index];
        into.clear();
        let status = pair.world.recv(&mut into.raw(), pair.peer, wanted).unwrap();
        pair.assert_received(status, tag, len);
        into.check_prefix(index as u64, len);
    }
}

pub fn any_source_tells_who_sent(pair: &Pair) {
    let Pair { world, peer, .. } = *pair;
    for len in [40, MIB] {
        if pair.sends {
            pair.send(1, world.rank() as u64, len);
            pair.rank.barrier();
            continue;
        }
        let (own, into) = (pair.filled(world.rank() as u64, len), pair.blank(len));
        let mut to_self = world.isend(own.raw(), world.rank(), 1);
        let mut sources = [Some(1), None].map(|tag| {
            let status = world.recv(&mut into.raw(), None, tag).unwrap();
            if status.peer == peer {
                pair.assert_received(status, 1, len);
            }
            into.check(status.peer as u64);
            status.peer
        });
        sources.sort();
        assert_eq!(sources, [0, 1]);
        to_self.wait().unwrap();
        pair.rank.barrier();
    }
}

pub fn probes_look_and_claims_take(pair: &Pair) {
    let Pair { world, peer, .. } = *pair;
    let messages = [(1, LARGE), (1, 33), (2, 0)];
    if pair.sends {
        return send_all(pair, &messages, || {});
    }
    let last = wait_for("the last message", || world.try_probe(None, 2).unwrap());
    assert_eq!((last.source, last.tag, last.len()), (peer, 2, 0));
    assert!(world.try_probe(peer, 3).unwrap().is_none());
    assert!(world.try_probe(world.rank(), None).unwrap().is_none());
    let next_len = || world.probe(peer, None).unwrap().len();
    assert_eq!([next_len(), next_len()], [LARGE; 2]);

    let claimed = world.claim(None, 1).unwrap();
    assert_eq!(claimed.envelope().parts[0].memory, pair.peer_memory());
    assert_eq!(next_len(), 33);
    drop(claimed);
    assert_eq!(next_len(), LARGE, "a dropped claim keeps its place");

    let claimed = world.claim(peer, None).unwrap();
    pair.recv(1, 1, 33);
    let into = pair.blank(claimed.envelope().len());
    pair.assert_received(claimed.recv_parts(&mut [into.raw()]).unwrap(), 1, LARGE);
    into.check(0);
    pair.recv(2, 2, 0);
}

pub fn a_rank_sends_to_itself(pair: &Pair) {
    let (world, own) = (pair.world, pair.world.rank());
    let other = if pair.sends { pair.place } else { Place::Host };
    for (from, to) in [(pair.place, other), (other, pair.place)] {
        for len in [0, 9, MIB + 1] {
            let (data, into) = (Tensor::filled(from, 5, len), Tensor::blank(to, len));
            let mut send = world.isend(data.raw(), own, 1);
            let received = world.recv(&mut into.raw(), own, 1).unwrap();
            let sent = send.wait().unwrap();
            into.check(5);

            data.fill(6);
            let mut receive = world.irecv(into.raw(), own, 1);
            let sent_late = world.send(&data.raw(), own, 1).unwrap();
            for status in [sent, received, sent_late, receive.wait().unwrap()] {
                assert_eq!((status.peer, status.len, status.path), (own, len, None));
            }
            into.check(6);
        }
    }
}
