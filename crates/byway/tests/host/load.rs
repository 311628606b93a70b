//! Busy ranks, many ranks and many messages.

use byway_harness::{Job, pattern, usage};

use crate::support::tensor::{Place::Host, Tensor};
use crate::support::*;

/// Rank 0 makes no call between posting and rank 1's word that its own call has returned.
#[test]
fn transfers_finish_while_a_rank_computes() {
    for (paths, path) in HOST_PATHS {
        Job::new(2).env("BYWAY_PATHS", paths).run(|rank| {
            let (world, tensor) = (join(), Tensor::blank(Host, 4 * LARGE));
            if rank.index() == 0 {
                let mut receive = world.irecv(tensor.raw(), None, 1);
                rank.fetch::<String>(1, "sent");
                assert_eq!(receive.wait().unwrap().path, Some(path));
                tensor.check(1);
                tensor.fill(2);
                let mut send = world.isend(tensor.raw(), 1, 2);
                rank.fetch::<String>(1, "received");
                send.wait().unwrap();
            } else {
                tensor.fill(1);
                world.send(&tensor.raw(), 0, 1).unwrap();
                rank.publish("sent", "");
                world.recv(&mut tensor.raw(), 0, 2).unwrap();
                rank.publish("received", "");
                tensor.check(2);
            }
        });
    }
}

#[test]
fn sixteen_ranks_talk_all_to_all() {
    for paths in ["", "tcp"] {
        let outcome = Job::new(16).env("BYWAY_PATHS", paths).run(|rank| {
            let (world, own) = (join(), rank.index());
            for (tag, len) in (0..).zip([8, 200 * KIB + 1, 3000, 8, 8, 8]) {
                let seed = |from: usize, to: usize| tag << 16 | (from << 8 | to) as u64;
                let start = |to| world.isend(pattern::bytes(seed(own, to), len), to, tag);
                let sends: Vec<_> = (0..16).map(start).collect();
                let mut heard = [false; 16];
                for _ in 0..16 {
                    let mut into = vec![0u8; len];
                    let from = world.recv(&mut into, None, tag).unwrap().peer;
                    pattern::check(seed(from, own), &into);
                    heard[from] = true;
                }
                assert_eq!(heard, [true; 16]);
                sends.into_iter().for_each(|mut send| _ = send.wait().unwrap());
            }
            assert_eq!(world.routes().len(), 15);
        });
        assert_no_warning(&outcome);
    }
}

#[test]
fn a_flood_does_not_fill_a_receiver_that_posts_nothing() {
    const COUNT: u64 = 10_000;
    for paths in ["", "tcp"] {
        Job::new(2).env("BYWAY_PATHS", paths).run(|rank| {
            let (world, tensor) = (join(), Tensor::blank(Host, 15 * KIB));
            exchange(&world, 1 - rank.index(), Host, LARGE);
            let before = usage::resident_bytes();
            rank.barrier();
            if rank.index() == 0 {
                tensor.fill(1);
                let sends: Vec<_> =
                    (0..COUNT).map(|tag| world.isend(tensor.raw(), 1, tag)).collect();
                return sends.into_iter().for_each(|mut send| _ = send.wait().unwrap());
            }
            world.probe(0, COUNT - 1).unwrap();
            let grown = usage::resident_bytes().saturating_sub(before);
            assert!(grown < 16 * MIB, "146 MiB of messages made it hold {grown} bytes");
            for tag in 0..COUNT {
                tensor.clear();
                assert_eq!(world.recv(&mut tensor.raw(), 0, None).unwrap().tag, tag);
                tensor.check(1);
            }
        });
    }
}

/// Each message has a header of 256 KiB, which the receiver must hold.
#[test]
fn a_flood_of_offers_meets_back_pressure() {
    const COUNT: u64 = 800;
    for paths in ["", "tcp"] {
        Job::new(2).env("BYWAY_PATHS", paths).run(|rank| {
            let (world, header) = (join(), vec![7; 256 * KIB]);
            if rank.index() == 0 {
                let sends: Vec<_> = (0..COUNT)
                    .map(|tag| world.isend_parts(&header, vec![vec![tag]], 1, tag))
                    .collect();
                let stuck = world.send_timeout(&[0u8], 1, COUNT, std::time::Duration::from_secs(2));
                assert_mentions(
                    &assert_fails(stuck, byway::ErrorKind::Timeout),
                    "too many messages",
                );
                rank.publish("stuck", "");
                return sends.into_iter().for_each(|mut send| _ = send.wait().unwrap());
            }
            let before = usage::resident_bytes();
            world.probe(0, 254).unwrap();
            rank.fetch::<String>(0, "stuck");
            assert!(world.try_probe(0, 255).unwrap().is_none());
            let grown = usage::resident_bytes().saturating_sub(before);
            assert!(grown < 80 * MIB, "200 MiB of headers made it hold {grown} bytes");
            for tag in 0..COUNT {
                let mut word = [0u64];
                assert_eq!((world.recv(&mut word, 0, None).unwrap().tag, word), (tag, [tag]));
            }
        });
    }
}

#[test]
fn a_hundred_thousand_sends_are_received_in_reverse() {
    const COUNT: u64 = 100_000;
    for paths in ["", "tcp"] {
        Job::new(2).env("BYWAY_PATHS", paths).run(|rank| {
            let world = join();
            if rank.index() == 0 {
                let sends: Vec<_> = (0..COUNT).map(|tag| world.isend(vec![!tag], 1, tag)).collect();
                return sends.into_iter().for_each(|mut send| _ = send.wait().unwrap());
            }
            for tag in (0..COUNT).rev() {
                let mut word = [0u64];
                world.recv(&mut word, 0, tag).unwrap();
                assert_eq!(word, [!tag]);
            }
        });
    }
}
