//! Starts that fail say why, leave nothing behind, and can be tried again.

use std::fs::File;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::Duration;
use std::{env, fs, thread};

use byway::{Builder, Error, ErrorKind, UniqueId, World};
use byway_harness::{End, Job, PATIENCE, Rank, usage, wait_for, wait_until};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::support::tensor::Place::Host;
use crate::support::*;

/// For a start that is to time out, whatever the others do meanwhile.
const SHORT: Duration = Duration::from_millis(200);

fn address() -> String {
    env::var("BYWAY_RENDEZVOUS").unwrap().replace("tcp://", "")
}

fn at_port() -> Builder {
    World::builder().timeout(PATIENCE)
}

fn at_file(rank: &Rank) -> Builder {
    at_port().rendezvous(&format!("file://{}/meet", rank.dir().display()))
}

/// Runs a job at a port, and then one at a file.
fn at_both(job: impl Fn() -> Job, body: impl Fn(&Rank, Builder)) {
    job().run(|rank| body(rank, at_port()));
    job().run(|rank| body(rank, at_file(rank)));
}

fn wait_for_host(rank: &Rank) {
    let hosts = || rank.dir().join("meet").exists() || TcpStream::connect(address()).is_ok();
    wait_until("rank 0 to host", hosts);
}

/// The start fails with these words, and keeps no descriptor.
#[track_caller]
fn fails(start: Builder, words: &str) -> Error {
    let before = usage::descriptors();
    let error = assert_fails(start.build(), ErrorKind::Rendezvous);
    assert_mentions(&error, words);
    assert_eq!(usage::descriptors(), before);
    error
}

/// Starts as one of two ranks, and moves checked bytes each way.
#[track_caller]
fn works(start: &Builder, rank: usize) {
    exchange(&start.clone().rank(rank).size(2).build().unwrap(), 1 - rank, Host, MIB);
}

#[test]
fn a_rank_that_never_arrives_is_named_and_a_later_start_works() {
    at_both(
        || Job::new(2),
        |rank, start| {
            for alone in 0..2 {
                if rank.index() == alone {
                    let words = format!("rank {} did not arrive", 1 - alone);
                    assert_eq!(fails(start.clone().timeout(SHORT), &words).rank(), Some(1 - alone));
                }
                rank.barrier();
            }
            works(&start, rank.index());
        },
    );
}

/// Nobody claims rank 2, so the start cannot end before both claims to rank 1 are in.
#[test]
fn two_claims_to_one_rank_fail_all_three_and_either_can_start_again() {
    at_both(
        || Job::new(3),
        |rank, start| {
            let claimed = rank.index().min(1);
            fails(start.clone().rank(claimed), "two processes claim rank 1");
            for peer in [1, 2] {
                rank.barrier();
                if [0, peer].contains(&rank.index()) {
                    works(&start, claimed);
                }
            }
        },
    );
}

/// Whichever rank 0 is turned away comes back as rank 1.
#[test]
fn of_two_claims_to_rank_zero_one_fails_and_the_other_is_unharmed() {
    at_both(
        || Job::new(2),
        |rank, start| {
            if rank.index() == 1 {
                wait_for_host(rank);
            }
            match start.clone().rank(0).build() {
                Ok(world) => _ = exchange(&world, 1, Host, MIB),
                Err(error) => {
                    let says = |words| error.to_string().contains(words);
                    assert!(
                        says("another rank 0") || says("two processes claim rank 0"),
                        "{error}"
                    );
                    works(&start, 1);
                }
            }
        },
    );
}

#[test]
fn different_sizes_are_named_and_the_start_can_be_tried_again_at_once() {
    at_both(
        || Job::new(2),
        |rank, start| {
            let words = "rank 1 says that the world has 3 ranks, and rank 0 says 2";
            for _ in 0..10 {
                fails(start.clone().size(2 + rank.index()), words);
                works(&start, rank.index());
            }
        },
    );
}

/// A connection that rank 0 has greeted, and the greeting.
fn call() -> (TcpStream, [u8; 32]) {
    let mut stream = wait_for("rank 0 to listen", || TcpStream::connect(address()).ok());
    let mut greeting = [0; 32];
    stream.read_exact(&mut greeting).unwrap();
    (stream, greeting)
}

/// Claims rank 1 of 2, with no secret. It is spelt out here because no version may change its layout.
fn claim(version: u8) -> TcpStream {
    let (mut stream, greeting) = call();
    let body = [&[0, version, 2, 1][..], &[7; 16], &[0]].concat();
    let key = blake3::derive_key("byway rendezvous seal", b"");
    let tag = blake3::keyed_hash(blake3::keyed_hash(&key, &greeting[16..]).as_bytes(), &body);
    let len = (body.len() as u32).to_le_bytes();
    stream.write_all(&[&len, &body[..], tag.as_bytes()].concat()).unwrap();
    stream
}

#[test]
fn another_version_is_named_to_both_and_a_fresh_peer_works() {
    const WORDS: &str = "rank 1 speaks version 99";
    Job::new(3).run(|rank| match rank.index() {
        0 => {
            assert_eq!(fails(at_port().size(2), WORDS).rank(), Some(1));
            works(&at_port(), 0);
        }
        1 => {
            let mut answer = Vec::new();
            claim(99).read_to_end(&mut answer).unwrap();
            assert_mentions(&String::from_utf8_lossy(&answer), WORDS);
        }
        _ => {
            rank.wait_for_end(1);
            works(&at_port(), 1);
        }
    });
}

#[test]
fn a_taken_port_is_named_to_every_rank_and_works_once_it_is_free() {
    Job::new(3).run(|rank| {
        let other = (rank.index() == 2).then(|| TcpListener::bind(address()).unwrap());
        rank.barrier();
        if let Some(other) = other {
            let mut stream = other.accept().unwrap().0;
            stream.write_all(b"HTTP/1.1 400 Bad Request\r\nContent-Length: 0\r\n\r\n").unwrap();
            rank.barrier();
            return;
        }
        fails(at_port().size(2), "is taken");
        rank.barrier();
        rank.wait_for_end(2);
        works(&at_port(), rank.index());
    });
}

/// The first rank 0 dies once it has the place, and the other rank does not have to start again.
#[test]
fn a_rank_zero_that_is_killed_during_the_start_can_be_replaced() {
    at_both(
        || Job::new(3).expect_end(0, End::Killed),
        |rank, start| match rank.index() {
            0 => panic!("{:?}", start.rank(0).size(2).build()),
            1 => {
                wait_for_host(rank);
                rank.stop(0);
                thread::scope(|scope| {
                    scope.spawn(|| works(&start, 1));
                    rank.kill(0);
                });
            }
            _ => {
                rank.wait_for_end(0);
                works(&start, 0);
            }
        },
    );
}

/// Lowers the limit on open files, and uses up all but `free` of them.
fn crowd(free: usize, hard_limit_too: bool) -> Vec<File> {
    let maximum = if hard_limit_too { Some(64) } else { getrlimit(Resource::Nofile).maximum };
    setrlimit(Resource::Nofile, Rlimit { current: Some(64), maximum }).unwrap();
    let mut files: Vec<_> = std::iter::from_fn(|| File::open("/dev/null").ok()).collect();
    files.truncate(files.len() - free);
    files
}

/// The one free descriptor goes to the socket of `shm`, which is opened before the rendezvous.
#[test]
fn every_rank_raises_its_soft_limit_on_open_files_to_meet() {
    at_both(
        || Job::new(2).env("BYWAY_PATHS", "shm"),
        |rank, start| {
            let _files = crowd(1, false);
            works(&start, rank.index());
            assert_ne!(getrlimit(Resource::Nofile).current, Some(64));
        },
    );
}

#[test]
fn ranks_that_meet_by_unique_id_raise_it_too() {
    Job::new(2).env("BYWAY_PATHS", "shm").run(|rank| {
        if rank.index() == 0 {
            fs::write(rank.dir().join("id"), UniqueId::new().unwrap().to_bytes()).unwrap();
        }
        rank.barrier();
        let id = UniqueId::from_bytes(&fs::read(rank.dir().join("id")).unwrap()).unwrap();
        let _files = crowd(1, false);
        works(&at_port().unique_id(&id), rank.index());
    });
}

/// With no timeout, a rank that waited for a descriptor would outlive the job's deadline.
#[test]
fn every_rank_names_its_hard_limit_on_open_files_without_waiting() {
    at_both(
        || Job::new(2).env("BYWAY_PATHS", "shm").deadline(PATIENCE),
        |rank, start| {
            let files = crowd(1, true);
            for start in [start.clone(), start.clone().rendezvous("tcp://name.invalid:29500")] {
                let error = start.timeout(Duration::MAX).build().unwrap_err();
                assert_mentions(&error, "limit on open files");
            }
            drop(files);
            rank.barrier();
            works(&start, rank.index());
        },
    );
}

/// Rank 0 has a descriptor for its one peer and no more, and a stranger gets it first.
#[test]
fn a_silent_stranger_cannot_keep_rank_zeros_last_descriptor() {
    Job::new(2).env("BYWAY_PATHS", "shm").run(|rank| {
        if rank.index() == 1 {
            let (mut stranger, _) = call();
            let mut rank_one = claim(99);
            assert_eq!(stranger.read(&mut [0]).unwrap(), 0);
            assert!(rank_one.read(&mut [0]).unwrap() > 0);
            return;
        }
        // For the socket of `shm`, the port and one connection.
        let _files = crowd(3, true);
        assert_mentions(&at_port().build().unwrap_err(), "version 99");
    });
}
