//! What must hold under every launcher.

use std::time::Duration;

use byway::{Builder, Error, ErrorKind, World};
use byway_harness::{PATIENCE, pattern, usage};

use crate::launcher::{Launcher, installed, transcript};
use crate::mpi::Mpi;

const SIZE: usize = 3;
pub const SHORT: Duration = Duration::from_millis(300);

pub fn builder() -> Builder {
    World::builder().timeout(PATIENCE)
}

/// Every rank sends to every other, and checks every byte.
pub fn exchange(world: &World, rank: usize, size: usize) {
    assert_eq!((world.rank(), world.size()), (rank, size));
    let seed = |from: usize, to: usize| (from * size + to) as u64;
    let peers = || (0..size).filter(|&peer| peer != rank);
    let send = |peer| world.isend(pattern::bytes(seed(rank, peer), 100_000), peer, 0);
    let sends: Vec<_> = peers().map(send).collect();
    for peer in peers() {
        let mut received = vec![0u8; 100_000];
        world.recv(&mut received, peer, 0).unwrap();
        pattern::check(seed(peer, rank), &received);
    }
    sends.into_iter().for_each(|mut send| _ = send.wait().unwrap());
}

#[track_caller]
pub fn assert_fails(builder: Builder, words: &str) -> Error {
    let error = builder.build().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Rendezvous, "{error}");
    assert!(error.to_string().contains(words), "{error}");
    error
}

fn meeting_place(launcher: Launcher) -> &'static str {
    match launcher {
        Launcher::OpenMpi4 | Launcher::OpenMpi5 | Launcher::Srun("pmix") => "PMIx server",
        Launcher::Mpich4 | Launcher::Mpich5 | Launcher::Srun("pmi2") => "PMI server",
        Launcher::Srun(_) => "the port of Slurm step",
        Launcher::Torchrun(_) => "torchrun's store",
    }
}

/// Ranks that try in turn leave claims behind, with addresses at which nobody listens any more.
pub fn worlds_start_and_failed_starts_can_be_retried(launcher: Launcher) {
    launcher.run_ranks(SIZE, |rank| {
        let first = builder().build().unwrap();
        for turn in 0..SIZE {
            if turn == rank.index {
                assert_fails(builder().timeout(SHORT), "did not arrive");
                rank.note("gave-up");
            }
            rank.await_note(turn, "gave-up");
        }
        for _ in 0..20 {
            exchange(&builder().build().unwrap(), rank.index, SIZE);
        }
        exchange(&first, rank.index, SIZE);
    });
}

pub fn a_rank_that_never_arrives_is_an_error(launcher: Launcher) {
    launcher.run(
        |site| {
            let output = site.ranks(SIZE).output().unwrap();
            assert!(!output.status.success());
            assert!(
                site.has_noted(0, "told") && site.has_noted(2, "told"),
                "{}",
                transcript(&output)
            );
        },
        |rank| {
            if rank.index != 1 {
                rank.note("here");
                rank.await_note(2 - rank.index, "here");
                let error = assert_fails(builder().timeout(10 * SHORT), "did not arrive");
                assert!(error.to_string().contains(meeting_place(launcher)), "{error}");
                if meeting_place(launcher) != "PMI server" {
                    assert_eq!(error.rank(), Some(1), "{error}");
                }
                rank.note("told");
            }
            [0, 2].into_iter().for_each(|other| rank.await_note(other, "told"));
            std::process::exit(3);
        },
    );
}

pub fn the_program_joins_the_job(launcher: Launcher) {
    launcher.run(
        |site| {
            let json = |size, arguments: &str| {
                let mut command = site.command(size);
                command.arg(byway_harness::program().unwrap()).args(arguments.split(' '));
                let output = command.output().unwrap();
                assert!(output.status.success(), "{}", transcript(&output));
                serde_json::from_slice::<serde_json::Value>(&output.stdout).unwrap()
            };
            let report = json(4, "doctor --json");
            let pairs = report["pairs"].as_array().unwrap();
            assert_eq!(pairs.iter().filter(|pair| pair["memory"] == "host").count(), 6);
            assert_eq!(json(2, "bench stream --sizes 8 --json")["results"][0]["verified"], true);
        },
        |_| unreachable!("the ranks are the program"),
    );
}

fn assert_mpi_works(mpi: &Mpi, rank: usize) {
    let mut all = [0; SIZE];
    mpi.all_gather(&[rank as u8 + 1], &mut all).unwrap();
    assert_eq!(all, [1, 2, 3]);
}

pub fn an_mpi_starts_first(launcher: Launcher) {
    launcher.run_ranks(SIZE, |rank| {
        let mpi = Mpi::init(launcher);
        exchange(&builder().build().unwrap(), rank.index, SIZE);
        assert_mpi_works(&mpi, rank.index);
        let world = builder().build_with(|own, all| mpi.all_gather(own, all)).unwrap();
        mpi.finalize();
        exchange(&world, rank.index, SIZE);
    });
}

pub fn an_mpi_starts_later(launcher: Launcher) {
    launcher.run_ranks(SIZE, |rank| {
        // Open MPI 5's `MPI_Init` fails if PMIx is in use, so the docs ask for another rendezvous.
        let place = if launcher == Launcher::OpenMpi5 { "tcp://127.0.0.1:29500" } else { "" };
        let first = builder().rendezvous(place).build().unwrap();
        let mpi = Mpi::init(launcher);
        exchange(&builder().build().unwrap(), rank.index, SIZE);
        assert_mpi_works(&mpi, rank.index);
        mpi.finalize();
        exchange(&first, rank.index, SIZE);
    });
}

/// Open MPI 5's copy is on no search path, and its variable is taken away too.
pub fn libpmix_is_the_launchers(launcher: Launcher) {
    launcher.run_ranks(2, |rank| {
        // SAFETY: the test runner's other thread only waits for this one.
        unsafe { std::env::remove_var("OMPI_LIBDIR_LOC") };
        exchange(&builder().build().unwrap(), rank.index, 2);
        let prefix = installed("openmpi5");
        let copies: Vec<_> =
            usage::mappings().into_iter().filter(|it| it.contains("libpmix")).collect();
        assert!(!copies.is_empty());
        for copy in copies {
            assert_eq!(copy.contains(prefix.to_str().unwrap()), launcher == Launcher::OpenMpi5);
        }
    });
}
