//! Every collective gives the right result, for any size, counts and placement.

use byway::Collective::*;
use byway_harness::hosts::Hosts;
use byway_harness::{Job, usage};

use crate::every_shape::{SUM, check_all};
use crate::support::*;

fn check_counts(job: Job, counts: &'static [usize]) {
    let outcome = job.env("BYWAY_TIMEOUT", "90").run(|_| {
        let world = join();
        for (&count, uneven) in counts.iter().flat_map(|count| [(count, false), (count, true)]) {
            check_all(&world, count, uneven);
        }
    });
    assert_no_warning(&outcome);
}

#[test]
fn on_one_host() {
    for size in 1..=5 {
        check_counts(Job::new(size), &[0, 1, 777, 8193, 300_001]);
    }
    check_counts(Job::new(8), &[0, 1, 31, 65]);
}

#[test]
fn on_one_host_with_several_nodes() {
    check_counts(Job::new(19), &[1, 5003]);
}

#[test]
fn over_any_mix_of_routes() {
    let job = Job::new(4).rank_env(1, "BYWAY_PATHS", "tcp").rank_env(2, "BYWAY_PATHS", "^cma");
    check_counts(job, &[3, 400_003]);
}

#[test]
fn across_hosts() {
    for (size, hosts, counts) in
        [(2, 2, &[5, 700_001][..]), (7, 3, &[0, 2, 200_003]), (10, 10, &[1, 9001])]
    {
        check_counts(Job::new(size).on(Hosts::new(hosts, 1)), counts);
    }
}

#[test]
fn queued_collectives_finish_while_a_rank_computes() {
    Job::new(3).run(|rank| {
        let (world, own) = (join(), rank.index() as u64);
        let start = |nth: u64| {
            world.start_in_place(AllReduce { reduction: SUM }, vec![nth + own; 1 << nth])
        };
        let requests: Vec<_> = (0..20).map(start).collect();
        if own == 0 {
            (1..3).for_each(|other| _ = rank.fetch::<String>(other, "done"));
        }
        for (nth, mut request) in (0..20).rev().zip(requests.into_iter().rev()) {
            request.wait().unwrap();
            assert!(request.into_buffer() == vec![3 * nth + 3; 1 << nth]);
        }
        rank.publish("done", "");
    });
}

#[test]
fn scratch_memory_is_small_beside_the_tensor() {
    Job::new(2).large().run(|_| {
        let (world, mut tensor) = (join(), vec![1f32; 64 * MIB]);
        world.barrier().unwrap();
        let before = usage::resident_bytes();
        world.all_reduce(&mut tensor, SUM).unwrap();
        world.run_in_place(ReduceScatter { reduction: SUM, counts: None }, &mut tensor).unwrap();
        world.run_in_place(AllToAll { counts: None }, &mut tensor).unwrap();
        let grown = usage::resident_bytes().saturating_sub(before);
        assert!(grown < 16 * MIB, "256 MiB made it grow by {grown} bytes");
        assert_eq!(tensor.iter().map(|&x| f64::from(x)).sum::<f64>(), (3 * tensor.len()) as f64);
    });
}

#[test]
fn a_pair_that_has_moved_little_holds_little_memory() {
    Job::new(9).run(|_| {
        let world = join();
        world
            .run(byway::Collective::AllToAll { counts: None }, &[0u64; 9], &mut [0u64; 9])
            .unwrap();
        let for_each = usage::shared_bytes() / 8;
        assert!(for_each < 200 << 10, "{for_each} bytes");
        world.barrier().unwrap();
    });
}
