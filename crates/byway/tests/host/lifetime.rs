//! Requests own their buffers, and a closed world leaves nothing behind.

use std::mem;
use std::sync::Arc;

use byway_harness::{Job, pattern, usage, wait_until};

use crate::support::tensor::Place::Host;
use crate::support::*;

#[test]
fn requests_hand_their_buffers_back() {
    Job::new(2).run(|rank| {
        let (world, peer) = (join(), 1 - rank.index());
        let shared: Arc<[u32]> = (0..MIB as u32).collect();
        let mut send = world.isend(Arc::clone(&shared), peer, 1);
        let mut receive = world.irecv(vec![0u32; MIB].into_boxed_slice(), peer, 1);
        assert_eq!(receive.wait().unwrap().len, 4 * MIB);
        assert!(receive.cancel().unwrap().is_some());
        assert!(receive.into_buffer()[..] == shared[..]);
        send.wait().unwrap();
        assert!(Arc::ptr_eq(&send.into_buffer(), &shared));
        assert_eq!(world.irecv(vec![7u8; 3], peer, 2).into_buffer(), [7; 3]);
    });
}

/// Had a leaked request's buffer been freed, one of the bystanders would take its place.
#[test]
fn leaked_requests_are_harmless() {
    for (paths, _) in HOST_PATHS {
        Job::new(2).env("BYWAY_PATHS", paths).run(|rank| {
            let world = join();
            if rank.index() == 0 {
                mem::forget(world.irecv(vec![0u8; LARGE], 1, 1));
                mem::forget(world.isend(pattern::bytes(2, LARGE), 1, 2));
                // These two are still open when the world closes.
                mem::forget(world.irecv(vec![0u8; LARGE], 1, 3));
                mem::forget(world.isend(vec![0u8; LARGE], 1, 4));
                let bystanders = [9; 4].map(|seed| pattern::bytes(seed, LARGE));
                rank.barrier();
                rank.barrier();
                assert!(world.try_probe(1, 1).unwrap().is_none());
                rank.publish("closing", "");
                drop(world);
                bystanders.iter().for_each(|bytes| pattern::check(9, bytes));
            } else {
                rank.barrier();
                let mut bytes = pattern::bytes(1, LARGE);
                world.send(&bytes, 0, 1).unwrap();
                world.recv(&mut bytes, 0, 2).unwrap();
                pattern::check(2, &bytes);
                rank.barrier();
                rank.fetch::<String>(0, "closing");
            }
        });
    }
}

#[test]
fn a_hundred_worlds_leave_nothing_behind() {
    leave_nothing_behind(100);
}

#[test]
fn nor_do_a_thousand() {
    if byway_harness::only_in_full() {
        leave_nothing_behind(1000);
    }
}

fn leave_nothing_behind(worlds: usize) {
    for paths in ["", "tcp"] {
        Job::new(2).env("BYWAY_PATHS", paths).run(|rank| {
            let one_world = || _ = exchange(&join(), 1 - rank.index(), Host, MIB);
            let (descriptors, threads) = (usage::descriptors(), usage::threads());
            // The C library keeps the stacks and heaps of ended threads for the next ones.
            (0..5).for_each(|_| one_world());
            let mappings = usage::mappings().len();
            (0..worlds).for_each(|_| one_world());

            assert_eq!(usage::descriptors(), descriptors);
            wait_until("byway's threads to end", || usage::threads() == threads);
            let left = usage::mappings();
            assert!(!left.iter().any(|line| line.contains("memfd:")), "{left:#?}");
            assert!(left.len() < mappings + 20, "from {mappings} to {left:#?}");
        });
    }
}
