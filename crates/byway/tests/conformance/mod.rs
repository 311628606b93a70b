//! What every path must do. A path joins with one `conformance!` line in a test binary.
//!
//! One job runs all the cases, each twice so that both ranks get both roles. `TESTBED_CASE=name`
//! picks one.

mod concurrency;
mod giving_up;
mod matching;
mod parts;
mod sizes;
mod soak;

use std::{env, thread};

use byway::{Memory, Path, Status, World};
use byway_harness::{Job, Rank, standin};

use crate::support::tensor::{Place, Tensor};
use crate::support::{MIB, assert_no_warning, gpu_job, join};

type Case = (&'static str, fn(&Pair));

macro_rules! cases {
    ($($module:ident::$case:ident),* $(,)?) => { &[$((stringify!($case), $module::$case)),*] };
}

const CASES: &[Case] = cases![
    sizes::every_size_arrives,
    sizes::a_small_buffer_leaves_the_message_queued,
    matching::order_holds_across_sizes,
    matching::tags_select_and_wildcards_take_the_oldest,
    matching::any_source_tells_who_sent,
    matching::probes_look_and_claims_take,
    matching::a_rank_sends_to_itself,
    parts::a_header_and_parts_arrive,
    parts::the_limits_can_be_reached,
    giving_up::unmatched_requests_are_cancelled,
    giving_up::a_send_is_cancelled_or_received,
    giving_up::a_matched_send_is_past_cancelling,
    giving_up::a_cancelled_receive_loses_nothing,
    giving_up::timeouts_leave_the_pair_usable,
    concurrency::both_directions_at_once,
    concurrency::threads_keep_to_their_tags,
    concurrency::threads_share_a_tag,
    soak::random_traffic_follows_the_model,
];

/// `conformance!(name: BYWAY_PATHS, [rank 0's place, rank 1's], path over wire)`
macro_rules! conformance {
    ($name:ident: $paths:literal, $places:expr, $path:ident over $wire:ident) => {
        mod $name {
            use crate::conformance::Setup;
            use crate::support::tensor::Place::*;

            const SETUP: Setup = Setup {
                paths: $paths,
                places: $places,
                path: byway::Path::$path,
                wire: byway::Path::$wire,
            };

            #[test]
            fn conforms_between_processes() {
                SETUP.between_processes();
            }

            #[test]
            fn conforms_between_threads() {
                SETUP.between_threads();
            }

            #[test]
            fn moves_a_huge_message() {
                SETUP.huge();
            }
        }
    };
}
pub(crate) use conformance;

/// How to make two ranks use a path.
pub struct Setup {
    /// The value of `BYWAY_PATHS`.
    pub paths: &'static str,
    /// Where each rank's buffers are.
    pub places: [Place; 2],
    /// What must carry the payloads.
    pub path: Path,
    /// What may carry small payloads from host memory instead.
    pub wire: Path,
}

impl Setup {
    pub fn between_processes(&self) {
        let outcome = self.job(2).run(|rank| self.run_cases(&join(), rank));
        assert_no_warning(&outcome);
    }

    pub fn between_threads(&self) {
        let outcome = self.job(1).run(|process| {
            let worlds = World::builder().build_local(2).unwrap();
            thread::scope(|scope| {
                for (world, rank) in worlds.into_iter().zip(process.threads(2)) {
                    scope.spawn(move || self.run_cases(&world, &rank));
                }
            });
        });
        assert_no_warning(&outcome);
    }

    /// Over 4 GiB, except that a quick run makes do with less off the default routes, and on the stand-in.
    pub fn huge(&self) {
        let is_default = self.paths.is_empty() && (!self.uses_gpu() || standin::real_gpu());
        let in_full = is_default || byway_harness::full();
        self.job(2).large().run(|rank| {
            let world = join();
            // Where the ranks' memories differ, so do the two directions.
            let senders = if self.places[0] == self.places[1] { 0..1 } else { 0..2 };
            for sender in senders {
                sizes::huge(
                    &Pair::new(&world, rank, self, sender),
                    if in_full { 4096 } else { 200 },
                );
            }
        });
    }

    fn uses_gpu(&self) -> bool {
        self.places != [Place::Host; 2]
    }

    fn job(&self, size: usize) -> Job {
        let job = if self.uses_gpu() { gpu_job(size) } else { Job::new(size) };
        job.env("BYWAY_PATHS", self.paths).env("BYWAY_TIMEOUT", "90")
    }

    pub fn run_cases(&self, world: &World, rank: &Rank) {
        let only = env::var("TESTBED_CASE").ok();
        let chosen = |case: &&Case| only.as_ref().is_none_or(|name| name == case.0);
        assert!(CASES.iter().any(|case| chosen(&case)), "no case {only:?}");
        for (name, case) in CASES.iter().filter(chosen) {
            for sender in 0..2 {
                eprintln!("{name}, from rank {sender}");
                case(&Pair::new(world, rank, self, sender));
                rank.barrier();
                let left = world.try_probe(None, None).unwrap();
                assert_eq!(left.map(|envelope| envelope.tag), None, "a message is left");
                rank.barrier();
            }
        }
    }
}

/// One rank's side of a case.
pub struct Pair<'a> {
    world: &'a World,
    rank: &'a Rank,
    setup: &'a Setup,
    peer: usize,
    place: Place,
    /// Whether this rank has the sender's role.
    sends: bool,
}

impl<'a> Pair<'a> {
    fn new(world: &'a World, rank: &'a Rank, setup: &'a Setup, sender: usize) -> Self {
        let own = world.rank();
        assert_eq!((own, world.size()), (rank.index(), 2));
        Self { world, rank, setup, peer: 1 - own, place: setup.places[own], sends: own == sender }
    }

    fn peer_memory(&self) -> Memory {
        self.setup.places[self.peer].memory()
    }

    fn blank(&self, len: usize) -> Tensor {
        Tensor::blank(self.place, len)
    }

    fn filled(&self, seed: u64, len: usize) -> Tensor {
        Tensor::filled(self.place, seed, len)
    }

    /// Sends a pattern and checks the status.
    #[track_caller]
    fn send(&self, tag: u64, seed: u64, len: usize) {
        let data = self.filled(seed, len);
        self.assert_sent(self.world.send(&data.raw(), self.peer, tag).unwrap(), tag, len);
    }

    /// Receives a pattern and checks it and the status.
    #[track_caller]
    fn recv(&self, tag: u64, seed: u64, len: usize) {
        let into = self.blank(len);
        let status = self.world.recv(&mut into.raw(), self.peer, tag).unwrap();
        self.assert_received(status, tag, len);
        into.check(seed);
    }

    #[track_caller]
    fn assert_sent(&self, status: Status, tag: u64, len: usize) {
        self.assert_status(status, self.place.memory(), tag, len);
    }

    #[track_caller]
    fn assert_received(&self, status: Status, tag: u64, len: usize) {
        self.assert_status(status, self.peer_memory(), tag, len);
    }

    #[track_caller]
    fn assert_status(&self, status: Status, from: Memory, tag: u64, len: usize) {
        assert_eq!((status.peer, status.tag, status.len), (self.peer, tag, len));
        let may_ride_the_wire = len == 0 || from == Memory::Host && len < MIB;
        if !(may_ride_the_wire && status.path == Some(self.setup.wire)) {
            assert_eq!(status.path, Some(self.setup.path), "{len} bytes");
        }
    }
}
