//! A limit on the address space, as by `ulimit -v`.

use byway::Reduction::Sum;
use byway_harness::{Job, usage};
use rustix::process::{Resource, Rlimit, setrlimit};

use crate::support::*;

/// Each limit runs out at another step of rank 1's first contacts.
#[test]
fn running_out_is_an_error() {
    let outcomes = [0, 1, 2, 3, 4, 6, 8, 12, 16].map(|spare| {
        Job::new(4).env("BYWAY_TIMEOUT", "20").run(|rank| {
            let (world, mut numbers) = (join(), vec![1u32; MIB]);
            if rank.index() == 1 {
                let most = Some((usage::address_space() + spare * MIB + 256 * KIB) as u64);
                setrlimit(Resource::As, Rlimit { current: most, maximum: most }).unwrap();
            }
            rank.barrier();
            match world.all_reduce(&mut numbers, Sum) {
                Ok(()) => assert!(numbers.iter().all(|&sum| sum == 4)),
                Err(error) => eprintln!("{error}"),
            }
        })
    });
    assert_mentions(&outcomes[0].stderr(1), "ulimit -v");
}
