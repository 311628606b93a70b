//! Collectives on streams, on the stand-in driver. Ranks 0 and 2 share a GPU, and rank 1 is relayed to.

use std::thread::sleep;
use std::time::Duration;

use byway::{Element, Group, RawBuffer, Reduction};
use byway_harness::cuda::{self as user, Flag, Stream};
use byway_harness::hosts::Hosts;
use byway_harness::{Job, standin};

use super::host::{finish, play, three_ranks};
use super::*;

fn on_standin(job: Job) -> Job {
    job.env("LD_LIBRARY_PATH", standin::library_dir())
}

/// Returns what enqueues an all-reduce, once the first has ended.
fn warm<'a>(group: &'a Group, stream: &'a Stream) -> impl Fn() + 'a {
    let address = user::alloc(256);
    // SAFETY: the memory is never freed, and the stream outlasts its work.
    let call = move || unsafe {
        let words = RawBuffer::gpu(address, 256).of(Element::U32);
        group.on_stream(stream.handle()).all_reduce(words, Reduction::Sum).unwrap();
    };
    call();
    stream.synchronize();
    call
}

#[test]
fn a_rank_whose_stream_has_not_reached_the_call_waits_for_its_gpu() {
    on_standin(three_ranks(1)).run(|rank| {
        let user = || {
            rank.fetch::<String>(2, "enqueued");
            assert_finds(
                "absent [2]",
                &["the all-reduce (sum) of 64 u32 on a stream", "waiting for its GPU"],
            );
        };
        play(rank, 120, user, |world| {
            user::enter(0);
            let (stream, flag) = (Stream::non_blocking(), Flag::lowered());
            let all_reduce = warm(world, &stream);
            if world.rank() == 2 {
                stream.park(flag);
            }
            all_reduce();
            rank.publish("enqueued", "");
            finish(rank);
            flag.raise();
            stream.synchronize();
        })
    });
}

#[test]
fn replays_of_a_graph_show_a_straggler_and_then_its_absence() {
    on_standin(Job::new(4).on(Hosts::new(1, 1)).env("WORLD_SIZE", "3")).run(|rank| {
        let user = || {
            rank.fetch::<String>(1, "captured");
            assert_finds("straggler [1]", &["rank 1 is steadily last in group `world`"]);
            rank.publish("slow", "");
            let job = job_once(|verdict| verdict.starts_with("absent"));
            assert!(verdict(&job).starts_with("absent [1]"), "{job:#}");
            assert_says(
                &job["findings"].to_string(),
                &["has not come to a collective on a stream"],
            );
        };
        play(rank, 120, user, |world| {
            user::enter(0);
            world.treat_gpus_as_separate();
            let stream = Stream::non_blocking();
            let graph = stream.capture(warm(world, &stream));
            rank.publish("captured", "");
            // Rank 1 says which replay is the last before it joins that.
            while !rank.has_published(1, "last") {
                if world.rank() == 1 {
                    sleep(Duration::from_millis(300));
                    if rank.has_published(3, "slow") {
                        finish(rank);
                        rank.publish("last", "");
                    }
                }
                graph.launch(&stream);
                stream.synchronize();
            }
        })
    });
}
