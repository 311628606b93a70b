//! What the test binaries share: buffers with guards, jobs with a GPU, and assertions.

#![allow(dead_code, reason = "each test binary uses a part")]

pub mod membership;
pub mod promise;
pub mod tensor;
pub mod traffic;

use std::fmt::Debug;

use byway::{Error, ErrorKind, Memory, Path, Refusal, Route, Verdict, World};
use byway_harness::{End, Job, Outcome, Rank, standin};
use byway_sys::cuda::{self, Context};
use tensor::{Place, Tensor};

pub const KIB: usize = 1 << 10;
pub const MIB: usize = 1 << 20;
/// A size that no path sends eagerly, that takes several chunks, and that is odd.
pub const LARGE: usize = 5 * MIB + 3;

/// A value of `BYWAY_PATHS` for each host path, with the path that large messages then take.
pub const HOST_PATHS: [(&str, Path); 3] = [("shm", Path::Shm), ("", Path::Cma), ("tcp", Path::Tcp)];

/// A way for a rank to end, and how its process then does.
pub type Leaving = (End, fn(World));
pub const ORDERLY: [Leaving; 2] =
    [(End::Returns, drop), (End::Exits(0), |_world| std::process::exit(0))];

pub fn join() -> World {
    World::from_env().unwrap()
}

/// Joins a job of two on the stand-in, proves the route on GPU 0, and outwaits the proof's frees.
pub fn join_and_prove(rank: &Rank) -> World {
    let world = join();
    world.prove_gpus(1 - rank.index(), 0, 0).unwrap();
    byway_harness::wait_until("the proof's buffers to go", || {
        let left = standin::counters();
        left.live_allocations + left.open_ipc_mappings == 0
    });
    rank.barrier();
    world
}

pub fn gpu(ordinal: usize) -> &'static Context {
    cuda::driver().unwrap().primary(ordinal).unwrap()
}

/// A job on one healthy GPU.
pub fn gpu_job(size: usize) -> Job {
    if standin::real_gpu() {
        return Job::new(size);
    }
    standin_job(size, "")
}

pub fn standin_job(size: usize, script: &str) -> Job {
    let job = Job::new(size).env("LD_LIBRARY_PATH", standin::library_dir());
    job.env("STANDIN_CUDA", script)
}

/// Moves `len` checked bytes each way between this rank and `peer`, who calls it too.
/// Returns the paths of the message sent and of the one received.
#[track_caller]
pub fn exchange(world: &World, peer: usize, place: Place, len: usize) -> [Path; 2] {
    exchange_between(world, peer, &Tensor::blank(place, len), &Tensor::blank(place, len))
}

/// Like [`exchange`], with the caller's buffers.
#[track_caller]
pub fn exchange_between(world: &World, peer: usize, out: &Tensor, into: &Tensor) -> [Path; 2] {
    const TAG: u64 = 0xE0;
    let seed = |from: usize, to: usize| (out.len() << 16 | from << 8 | to) as u64;
    out.fill(seed(world.rank(), peer));
    into.clear();
    let mut send = world.isend(out.raw(), peer, TAG);
    let received = world.recv(&mut into.raw(), peer, TAG).unwrap();
    let sent = send.wait().unwrap();
    into.check(seed(peer, world.rank()));
    [sent, received].map(|status| {
        assert_eq!((status.peer, status.len), (peer, out.len()));
        status.path.unwrap()
    })
}

/// The route to `peer` that is on record for two host buffers, or for two GPU buffers.
#[track_caller]
pub fn route(world: &World, peer: usize, memory: Memory) -> Route {
    let wanted = |route: &Route| {
        let on_gpus = route.devices.iter().all(Option::is_some);
        route.ranks == [world.rank(), peer]
            && route.memory == memory
            && on_gpus == (memory == Memory::Gpu)
    };
    let found = world.routes().into_iter().find(wanted);
    found.expect("a route to the peer")
}

#[track_caller]
pub fn refusal(route: &Route, path: Path) -> &Refusal {
    assert!(!route.paths.contains(&path), "{route}");
    match route.refused.iter().find(|refusal| refusal.path == path) {
        Some(refusal) => refusal,
        None => panic!("no refusal of {path} in: {route}"),
    }
}

/// Asserts that a route within one host has every path but those that need a NIC.
#[track_caller]
pub fn assert_whole(route: &Route) {
    let by_nic = if route.memory == Memory::Host { Path::Rdma } else { Path::GpuDirect };
    let refused: Vec<_> = route.refused.iter().map(|it| (it.path, it.verdict)).collect();
    assert_eq!((refused, route.degraded), (vec![(by_nic, Verdict::Absent)], false), "{route}");
}

/// Asserts that the loss of `path` degrades the route, with this cause and this word in evidence.
#[track_caller]
pub fn assert_degraded(route: &Route, path: Path, cause: Option<&str>, evidence: &str) {
    let refusal = refusal(route, path);
    assert_eq!(refusal.cause, cause, "{route}");
    assert!(refusal.evidence.contains(evidence), "{route}");
    assert!(route.degraded, "{route}");
}

/// Asserts that the whole job printed one warning, and that it holds `words`.
#[track_caller]
pub fn assert_one_warning(outcome: &Outcome, words: &str) {
    let warnings = outcome.warnings();
    assert!(matches!(warnings[..], [line] if line.contains(words)), "{warnings:#?}");
}

#[track_caller]
pub fn assert_no_warning(outcome: &Outcome) {
    assert_eq!(outcome.warnings(), [""; 0]);
}

#[track_caller]
pub fn assert_fails<T>(result: byway::Result<T>, kind: ErrorKind) -> Error {
    let error = result.err().expect("an error");
    assert_eq!(error.kind(), kind, "{error}");
    error
}

/// Asserts an error of `kind` that names `rank`, in its text too.
#[track_caller]
pub fn assert_blames<T>(result: byway::Result<T>, kind: ErrorKind, rank: usize) {
    let error = assert_fails(result, kind);
    assert_eq!(error.rank(), Some(rank), "{error}");
    assert_mentions(&error, &rank.to_string());
}

#[track_caller]
pub fn assert_mentions(error: &impl Debug, words: &str) {
    assert!(format!("{error:?}").contains(words), "no {words:?} in {error:?}");
}

/// The sum of every rank's `count`, by the side channel.
pub fn total(rank: &Rank, key: &str, count: usize) -> usize {
    rank.publish(key, count);
    (0..rank.size()).map(|other| rank.fetch::<usize>(other, key)).sum()
}

/// Every rank calls it. Traffic leaves a silent link long before the link is given up and counted.
pub fn wait_for_a_failover(world: &World) {
    byway_harness::wait_until("a failover", || {
        let over_tcp = world.counters().into_iter().filter(|it| it.path == byway::Path::Tcp);
        let mut count = [over_tcp.map(|it| it.failovers).sum::<u64>()];
        world.all_reduce(&mut count, byway::Reduction::Sum).unwrap();
        count != [0]
    });
}
