//! The main paths of messages, collectives and windows, with every byte checked.

use byway_harness::mpi::{self, job};
use byway_harness::seccomp::{self, Call};
use byway_harness::{Job, full};

/// Nothing goes wrong in these, so byway has nothing to say.
#[track_caller]
fn play(job: Job, scenes: &str) {
    assert_eq!(mpi::play(job, scenes).warnings(), [""; 0]);
}

fn by_tcp(size: usize) -> Job {
    job(size).env("BYWAY_PATHS", "tcp").env("BYWAY_INTERFACES", "lo")
}

/// The first, or in a full run the second.
fn scaled(usual: usize, large: usize) -> usize {
    if full() { large } else { usual }
}

fn messages() -> String {
    let (long, rows) = (scaled(40_003, 3_000_017), scaled(5_003, 500_009));
    format!("messages:0 messages:3 messages:{long} synchronous datatypes:1 datatypes:{rows}")
}

/// Each flavor, and whether it must be `direct` or `served`.
fn windows(flavors: &[(&str, &str)]) -> String {
    let scenes = |(it, way): &(_, _)| {
        format!("access:{it},{way} window:{it} roomy_ends:{it} contention:{it} ")
    };
    flavors.iter().map(scenes).collect()
}

fn dynamic(way: &str) -> String {
    let (common, rounds) = (windows(&[("dynamic", way)]), scaled(5, 100));
    format!("{common} pieces flood:dynamic detach_under_puts:{rounds} keep_window:dynamic")
}

#[test]
fn messages_on_one_host() {
    play(job(3), &(messages() + " freed_sender"));
}

#[test]
fn messages_by_tcp() {
    play(by_tcp(2), &(messages() + " freed_sender"));
}

#[test]
fn a_program_without_a_launcher_is_a_world_of_one() {
    let alone = job(1).env_remove("RANK").env_remove("WORLD_SIZE").env_remove("BYWAY_RENDEZVOUS");
    let windows = windows(&[("create", "direct"), ("dynamic", "direct")]);
    play(alone, &format!("{} collectives:3 neighbours:3 idup {windows}", messages()));
}

#[test]
fn another_thread_cancels_a_receive_at_any_moment() {
    play(job(1), &format!("cancel:{}", scaled(200, 5_000)));
}

#[test]
fn small_collectives() {
    play(job(3), "collectives:0 collectives:1 collectives:5");
}

/// The program's own operations take another way from 32 KiB of all ranks' operands on.
#[test]
fn large_collectives() {
    play(job(3), &format!("collectives:{}", scaled(3_001, 300_007)));
}

#[test]
fn collectives_of_more_ranks_by_tcp() {
    if byway_harness::only_in_full() {
        play(by_tcp(5), "collectives:2 collectives:30011 intercommunicators:30011 idup threads:4");
    }
}

#[test]
fn an_operation_may_assign_whole_structures() {
    play(job(3), "structures");
}

#[test]
fn intercommunicators_neighbours_and_duplicates() {
    let scenes = "intercommunicators:3 intercommunicators:20011 neighbours:3 neighbours:20011 idup";
    play(job(3), scenes);
}

#[test]
fn the_standards_finer_rules() {
    play(job(3), "busy_bridge freed_handler error_field failed_copy lock_within_access");
}

#[test]
fn windows_on_one_host() {
    let direct = ["create", "allocate", "shared"].map(|it| (it, "direct"));
    play(job(3), &(windows(&direct) + "shared_loads keep_window:create"));
}

#[test]
fn dynamic_windows() {
    play(job(3), &dynamic("direct"));
}

#[test]
fn dynamic_windows_without_cross_memory_attach() {
    play(job(2).env("BYWAY_PATHS", "^cma"), &dynamic("served"));
}

#[test]
fn a_dynamic_window_serves_the_pieces_that_it_cannot_list() {
    play(job(3), &format!("many_pieces:{}", scaled(200, 5_000)));
}

#[test]
fn windows_by_tcp() {
    play(by_tcp(3), &(windows(&[("create", "served"), ("allocate", "served")]) + "shared_loads"));
}

#[test]
fn windows_without_cross_memory_attach() {
    let scenes = windows(&[("create", "served")]) + "access:allocate,direct";
    play(job(2).env("BYWAY_PATHS", "^cma"), &scenes);
}

#[test]
fn windows_where_one_rank_is_denied_a_system_call() {
    for (call, flavor) in [
        (Call::ProcessVmReadv, "create"),
        (Call::ProcessVmWritev, "create"),
        (Call::MemfdCreate, "allocate"),
    ] {
        job(2).env("BYWAY_INTERFACES", "lo").run(|rank| {
            if rank.index() == 0 {
                seccomp::deny(&[call]);
            }
            assert_eq!(mpi::run(rank, &format!("access:{flavor},served window:{flavor}")), Some(0));
        });
    }
}

#[test]
fn several_threads_at_once() {
    play(job(2), &format!("threads:{}", scaled(4, 200)));
}

#[test]
fn nothing_grows_while_objects_are_made_and_freed() {
    play(job(2), &format!("churn:{}", scaled(20, 60)));
}
