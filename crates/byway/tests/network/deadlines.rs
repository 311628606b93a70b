//! Ranks that are stopped while pairs meet and prove their paths, for longer than any deadline of those.

use std::thread;
use std::time::Duration;

use byway::{Memory, World};
use byway_harness::Job;
use byway_harness::hosts::Hosts;

use crate::support::tensor::Place::Host;
use crate::support::*;

const STOP: Duration = Duration::from_secs(35);
const WORLDS: usize = 12;

/// Two ranks start worlds without a pause on each of many threads, so a stop finds some at every step.
/// A third stops `victims`. The timeout is short only for a rank that does not run either.
fn stop_while_worlds_start(hosts: usize, victims: &[usize], timeout: Duration) {
    let outcome = Job::new(3).on(Hosts::new(hosts, 1)).run(|rank| {
        if rank.index() == 2 {
            (0..WORLDS).for_each(|series| _ = rank.fetch::<String>(0, &format!("going-{series}")));
            victims.iter().for_each(|&victim| rank.stop(victim));
            thread::sleep(STOP);
            victims.iter().for_each(|&victim| rank.resume(victim));
            return rank.publish("resumed", "");
        }
        let start_worlds = |series: usize| {
            for round in 0.. {
                let place = format!("file://{}/meet-{series}-{round}", rank.dir().display());
                let builder = World::builder().rank(rank.index()).size(2).rendezvous(&place);
                let (world, peer) = (builder.timeout(timeout).build().unwrap(), 1 - rank.index());
                exchange(&world, peer, Host, MIB);
                let route = route(&world, peer, Memory::Host);
                assert!(!route.degraded, "{route}");
                rank.publish(&format!("going-{series}"), "");
                let mut is_over = [u8::from(rank.has_published(2, "resumed"))];
                world.broadcast(&mut is_over, 0).unwrap();
                if is_over == [1] {
                    return;
                }
            }
        };
        thread::scope(|scope| {
            (0..WORLDS).for_each(|series| _ = scope.spawn(move || start_worlds(series)))
        });
    });
    let warnings = outcome.warnings();
    let is_about_the_stop =
        |line: &&str| line.contains("not answering") || line.contains("is ending");
    assert!(warnings.iter().all(is_about_the_stop), "{warnings:#?}");
}

#[test]
fn the_whole_job_is_stopped() {
    stop_while_worlds_start(1, &[0, 1], STOP - Duration::from_secs(5));
}

#[test]
fn the_first_rank_is_stopped() {
    stop_while_worlds_start(1, &[0], 5 * STOP);
}

#[test]
fn the_second_rank_is_stopped() {
    stop_while_worlds_start(1, &[1], 5 * STOP);
}

#[test]
fn the_first_rank_is_stopped_on_another_host() {
    stop_while_worlds_start(2, &[0], 5 * STOP);
}

#[test]
fn the_second_rank_is_stopped_on_another_host() {
    stop_while_worlds_start(2, &[1], 5 * STOP);
}
