//! The harness fails when it should, and its faults are real.

use std::net::{TcpListener, TcpStream};
use std::time::Duration;
use std::{env, fs, io, process, thread};

use byway_harness::seccomp::{self, Call};
use byway_harness::{End, Isolation, Job};

#[test]
fn a_test_runs_several_jobs_and_sees_their_output() {
    for size in [1, 3] {
        let job = Job::new(size).env("A", "all").rank_env(0, "A", "first");
        let outcome = job.run(|rank| {
            rank.publish("square", rank.index() * rank.index());
            rank.barrier();
            assert!((0..size).all(|other| rank.has_published(other, "square")));
            assert_eq!(rank.pid(rank.index()) as u32, process::id());
            let last: usize = rank.fetch(size - 1, "square");
            eprintln!("{} {last}", env::var("A").unwrap());
        });
        assert_eq!(outcome.stderr(0), format!("first {}\n", (size - 1).pow(2)));
        assert!(size == 1 || outcome.stderr(2) == "all 4\n");
    }
}

#[test]
#[should_panic(expected = "the second rank's complaint")]
fn a_panic_fails_the_job_and_is_shown() {
    Job::new(2).run(|rank| {
        assert_eq!(rank.index(), 0, "the second rank's complaint");
        rank.barrier();
    });
}

#[test]
#[should_panic(expected = "expected: Returns")]
fn leaving_the_body_early_fails_the_job() {
    Job::new(1).run(|_| process::exit(0));
}

#[test]
#[should_panic(expected = "never reached its body")]
fn a_rank_that_skips_its_body_fails_the_job() {
    if env::var_os("SKIP").is_none() {
        Job::new(1).env("SKIP", "1").run(|_| {});
    }
}

#[test]
#[should_panic(expected = "passed its deadline")]
fn a_hang_fails_the_job() {
    let job = Job::new(1).deadline(Duration::from_millis(100));
    job.run(|rank| rank.fetch::<String>(0, "never").clear());
}

#[test]
fn ranks_are_stopped_resumed_and_killed() {
    Job::new(2).expect_end(1, End::Killed).run(|rank| {
        rank.barrier();
        if rank.index() == 1 {
            rank.fetch::<String>(0, "ping");
            rank.publish("pong", "");
            rank.fetch::<String>(0, "never");
        }
        rank.stop(1);
        rank.publish("ping", "");
        thread::sleep(Duration::from_millis(50));
        assert!(!rank.has_published(1, "pong"));
        rank.resume(1);
        rank.fetch::<String>(1, "pong");
        rank.kill(1);
    });
}

#[test]
fn seccomp_reaches_threads_that_already_run() {
    Job::new(1).run(|rank| {
        let create = || rustix::fs::memfd_create("test", rustix::fs::MemfdFlags::CLOEXEC);
        create().unwrap();
        thread::scope(|scope| {
            scope.spawn(|| {
                rank.fetch::<String>(0, "denied");
                assert_eq!(create().unwrap_err(), rustix::io::Errno::PERM);
            });
            seccomp::deny(&[Call::MemfdCreate, Call::ProcessVmReadv]);
            rank.publish("denied", "");
        });
    });
}

#[test]
fn namespaces_isolate() {
    let job = Job::new(2).isolate(Isolation::Network);
    let job = job.isolate(Isolation::ReadOnlyDevShm);
    job.isolate(Isolation::Pids).run(|rank| {
        assert_eq!(process::id(), 1);
        let error = fs::write("/dev/shm/byway-test", "").unwrap_err();
        assert_eq!(error.kind(), io::ErrorKind::ReadOnlyFilesystem);
        // Both ranks can hold one port only if their networks differ.
        let _listener = TcpListener::bind("127.0.0.1:4000").unwrap();
        TcpStream::connect("127.0.0.1:4000").unwrap();
        rank.barrier();
    });
}
