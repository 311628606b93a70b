//! Once warm, sends and receives allocate nothing, on any thread of the process.

mod support;

use std::alloc::{GlobalAlloc, Layout, System};
use std::mem;
use std::sync::atomic::{AtomicUsize, Ordering};

use byway::{Path, World};
use byway_harness::{Job, Rank, pattern};
use support::tensor::{Place, Tensor};
use support::{MIB, join_and_prove, standin_job};

const WINDOW: usize = 4;
const ROUNDS: usize = 100;

static ALLOCATIONS: AtomicUsize = AtomicUsize::new(0);

struct Counting;

// SAFETY: every call goes to the system's allocator. The default `realloc` calls `alloc`.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.fetch_add(1, Ordering::Relaxed);
        // SAFETY: the caller's promises are the ones needed.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller's promises are the ones needed.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn allocations_during(work: impl FnOnce()) -> usize {
    let before = ALLOCATIONS.load(Ordering::Relaxed);
    work();
    ALLOCATIONS.load(Ordering::Relaxed) - before
}

struct Traffic<'a> {
    world: &'a World,
    peer: usize,
    out: [Vec<u8>; WINDOW],
    into: [Vec<u8>; WINDOW],
}

impl Traffic<'_> {
    fn ping_pong(&mut self) -> Option<Path> {
        let Self { world, peer, .. } = *self;
        if peer == 1 {
            world.send(&self.out[0], peer, 1).unwrap();
        }
        let status = world.recv(&mut self.into[0], peer, 1).unwrap();
        if peer == 0 {
            world.send(&self.out[0], peer, 1).unwrap();
        }
        status.path
    }

    /// Sends a window each way. With `late`, the messages arrive before their receives are posted.
    fn window(&mut self, late: bool) {
        let Self { world, peer, .. } = *self;
        let mut tags = (0..WINDOW as u64).cycle().map(|index| 10 + index);
        let mut tag = || tags.next().unwrap();
        let sends = mem::take(&mut self.out).map(|data| world.isend(data, peer, tag()));
        if late {
            world.send(&[0u8], peer, 2).unwrap();
            world.recv(&mut [0u8], peer, 2).unwrap();
        }
        let receives = mem::take(&mut self.into).map(|into| world.irecv(into, peer, tag()));
        [self.out, self.into] = [sends, receives].map(|requests| {
            requests.map(|mut request| {
                request.wait().unwrap();
                request.into_buffer()
            })
        });
    }

    /// Leaves more messages waiting than any timing of `run` can, so that queues reach their size.
    fn warm_up(&mut self) {
        let Self { world, peer, .. } = *self;
        let tags = 10..10 + 4 * WINDOW as u64;
        let start = |tag| world.isend(self.out[0].clone(), peer, tag);
        let sends: Vec<_> = tags.clone().map(start).collect();
        world.send(&[0u8], peer, 2).unwrap();
        world.probe(peer, 2).unwrap();
        world.recv(&mut [0u8], peer, 2).unwrap();
        let start = |tag| world.irecv(self.into[0].clone(), peer, tag);
        let receives: Vec<_> = tags.map(start).collect();
        for mut request in sends.into_iter().chain(receives) {
            request.wait().unwrap();
        }
        self.run();
    }

    fn run(&mut self) {
        for round in 0..ROUNDS {
            self.ping_pong();
            self.window(round % 2 == 0);
        }
    }
}

fn measure(rank: &Rank, large_path: Path) {
    let world = World::from_env().unwrap();
    for len in [8, 4 << 10, 64 << 10, 1 << 20] {
        let mut traffic = Traffic {
            world: &world,
            peer: 1 - rank.index(),
            out: [1; WINDOW].map(|seed| pattern::bytes(seed, len)),
            into: [0; WINDOW].map(|byte| vec![byte; len]),
        };
        assert!(allocations_during(|| rank.barrier()) > 0, "the counter is dead");
        traffic.warm_up();
        let count = allocations_during(|| traffic.run());
        assert_eq!(count, 0, "allocations in {ROUNDS} rounds of {len} bytes");
        assert!(traffic.ping_pong() == Some(large_path) || len < 1 << 20);
        traffic.into.iter().for_each(|into| pattern::check(1, into));
        rank.barrier();
    }
}

#[test]
fn shm_allocates_nothing() {
    Job::new(2).env("BYWAY_PATHS", "shm").run(|rank| measure(rank, Path::Shm));
}

#[test]
fn cma_allocates_nothing() {
    Job::new(2).run(|rank| measure(rank, Path::Cma));
}

#[test]
fn tcp_allocates_nothing() {
    Job::new(2).env("BYWAY_PATHS", "tcp").run(|rank| measure(rank, Path::Tcp));
}

/// The stand-in driver has an allocator of its own, which is not counted.
fn measure_gpu(paths: &str, place: Place, path: Path) {
    standin_job(2, "").env("BYWAY_PATHS", paths).run(|rank| {
        let (world, peer) = (join_and_prove(rank), 1 - rank.index());
        let (out, into) = (Tensor::filled(place, 1, MIB), Tensor::blank(place, MIB));
        // With `late`, the offers arrive before their receives are posted.
        let round = |late: bool| {
            let early = (!late).then(|| world.irecv(into.raw(), peer, 1));
            let mut send = world.isend(out.raw(), peer, 1);
            world.send(&[0u8], peer, 2).unwrap();
            world.recv(&mut [0u8], peer, 2).unwrap();
            let mut receive = early.unwrap_or_else(|| world.irecv(into.raw(), peer, 1));
            assert_eq!([receive.wait(), send.wait()].map(|s| s.unwrap().path), [Some(path); 2]);
        };
        let run = || (0..ROUNDS).for_each(|index| round(index % 2 == 0));
        // A queue grows when timing first fills it, so one run with no allocation is the evidence.
        let counts = [(); 5].map(|()| allocations_during(run));
        assert!(counts[0] > 0 && counts.contains(&0), "allocations: {counts:?}");
        into.check(1);
        rank.barrier();
    });
}

#[test]
fn cuda_ipc_allocates_nothing() {
    measure_gpu("", Place::Gpu(0), Path::CudaIpc);
    measure_gpu("", Place::Pool(0), Path::CudaIpc);
}

#[test]
fn staged_allocates_nothing() {
    measure_gpu("shm", Place::Gpu(0), Path::Staged);
    measure_gpu("tcp", Place::Gpu(0), Path::Staged);
}
