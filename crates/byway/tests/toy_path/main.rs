//! A path is one file and one line. This one carries messages, and collectives on the host and on streams.

#[path = "../conformance/mod.rs"]
#[allow(dead_code, unused, reason = "its ranks must register the path before they start")]
mod conformance;
#[path = "../collectives/every_shape.rs"]
mod every_shape;
#[path = "../support/mod.rs"]
mod support;
mod toy;

use std::sync::atomic::Ordering::Relaxed;

use byway::{Element, Path, RawBuffer, Reduction, World};
use byway_harness::cuda::{self as user, Stream};
use byway_harness::{Job, Rank};

use support::tensor::Place::Host;
use support::*;

const PATHS: &str = "toy,tcp,staged";

/// Runs `body` on each rank, to which at least `least` bytes must then have come by the toy.
fn with_the_toy(job: Job, least: usize, body: impl Fn(&Rank, &World, Path)) {
    let outcome = job.env("BYWAY_PATHS", PATHS).run(|rank| {
        let path = byway_transport::paths::register(&toy::TOY);
        let world = join();
        body(rank, &world, path);
        let counted: u64 =
            world.counters().iter().filter(|it| it.path == path).map(|it| it.bytes_received).sum();
        assert!(
            counted >= least as u64 && toy::RECEIVED.load(Relaxed) >= least,
            "{:?}",
            world.counters()
        );
    });
    assert_no_warning(&outcome);
}

#[test]
fn it_conforms() {
    with_the_toy(Job::new(2), 8 * MIB, |rank, world, path| {
        conformance::Setup { paths: PATHS, places: [Host; 2], path, wire: Path::Tcp }
            .run_cases(world, rank);
    });
}

#[test]
fn it_carries_host_collectives() {
    with_the_toy(Job::new(3), 4 * MIB, |_, world, _| every_shape::check_all(world, 300_007, true));
}

#[test]
fn it_carries_collectives_on_streams() {
    const COUNT: usize = MIB;
    with_the_toy(gpu_job(2), 2 * COUNT, |rank, world, _| {
        user::enter(0);
        let (stream, address) = (Stream::non_blocking(), user::alloc(4 * COUNT));
        let times = |factor: u32| {
            (0..COUNT as u32).flat_map(|it| (it * factor).to_ne_bytes()).collect::<Vec<_>>()
        };
        stream.upload(address, &times(1 + rank.index() as u32));
        // SAFETY: the stream and the buffer outlive the work.
        let (on, buffer) =
            unsafe { (world.on_stream(stream.handle()), RawBuffer::gpu(address, 4 * COUNT)) };
        on.all_reduce(buffer.of(Element::U32), Reduction::Sum).unwrap();
        assert!(stream.download(address, 4 * COUNT) == times(3));
        world.barrier().unwrap();
    });
}
