//! A low limit on open files.

use byway::World;
use byway_harness::{Job, usage};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::support::tensor::Place::Host;
use crate::support::*;

const SIZE: usize = 16;
const LOW: u64 = 16;

#[test]
fn a_low_soft_limit_is_raised() {
    for (paths, path) in HOST_PATHS {
        let outcome = Job::new(SIZE).env("BYWAY_PATHS", paths).run(|rank| {
            let limit = Rlimit { current: Some(LOW), ..getrlimit(Resource::Nofile) };
            setrlimit(Resource::Nofile, limit).unwrap();
            let world = join();
            for step in 1..SIZE {
                assert_eq!(exchange(&world, rank.index() ^ step, Host, MIB), [path; 2]);
            }
            assert!(usage::descriptors().len() > LOW as usize);
            rank.barrier();
        });
        assert_no_warning(&outcome);
    }
}

#[test]
fn a_timeout_at_the_limit_names_it() {
    Job::new(1).run(|_| {
        let timeout = std::time::Duration::from_millis(10);
        let world = World::builder().timeout(timeout).build().unwrap();
        let late = || world.recv(&mut [0u8], 0, 0).unwrap_err();
        assert!(!late().to_string().contains("ulimit"));
        setrlimit(Resource::Nofile, Rlimit { current: Some(64), maximum: Some(64) }).unwrap();
        let _rest: Vec<_> = std::iter::from_fn(|| std::fs::File::open("/dev/null").ok()).collect();
        assert_mentions(&late(), "ulimit -n");
    });
}

/// Each limit runs out at another step: opening the listeners, the rendezvous, connecting or proving.
#[test]
fn a_low_hard_limit_is_named() {
    for limit in [4, 6, 8, 12, 16, 24] {
        Job::new(1).env("BYWAY_TIMEOUT", "20").run(|_| {
            setrlimit(Resource::Nofile, Rlimit { current: Some(limit), maximum: Some(limit) })
                .unwrap();
            let connect_all = || {
                let worlds = World::builder().build_local(3)?;
                (0..3).try_for_each(|own| worlds[own].prove_host((own + 1) % 3).map(drop))
            };
            let error = connect_all().expect_err("too few descriptors for three ranks");
            assert_mentions(&error, "ulimit -n");
        });
    }
}
