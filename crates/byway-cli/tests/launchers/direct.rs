//! Processes that meet without a launcher's help, and rank 0's port in bad conditions.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::{env, fs, thread};

use byway::{ErrorKind, UniqueId};
use byway_harness::{Isolation, Job, Rank, pattern, usage, wait_for};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::cases::{SHORT, assert_fails, builder, exchange};
use crate::launcher::ip;

fn shared_id(rank: &Rank, creator: usize) -> UniqueId {
    let file = rank.dir().join(format!("id-{creator}"));
    if rank.index() == creator {
        fs::write(&file, UniqueId::new().unwrap().to_bytes()).unwrap();
    }
    rank.barrier();
    UniqueId::from_bytes(&fs::read(file).unwrap()).unwrap()
}

#[test]
fn any_rank_may_create_a_unique_id() {
    Job::new(3).env_remove("BYWAY_RENDEZVOUS").run(|rank| {
        for creator in 0..3 {
            let id = shared_id(rank, creator);
            for turn in 0..3 {
                if turn == rank.index() {
                    let words = if turn == creator { "ranks " } else { "the id's creator did not" };
                    assert_fails(builder().unique_id(&id).timeout(SHORT / 10), words);
                }
                rank.barrier();
            }
            for _ in 0..2 {
                exchange(&builder().unique_id(&id).build().unwrap(), rank.index(), 3);
            }
        }
    });
}

/// Both hosts own one of the creator's addresses, and another leads nowhere.
#[test]
fn a_unique_id_works_between_hosts() {
    Job::new(2).isolate(Isolation::Network).env_remove("BYWAY_RENDEZVOUS").run(|rank| {
        let index = rank.index();
        ip("link add bridge0 type veth peer name bridge1");
        ip("address add 198.51.100.1/24 dev bridge0");
        ip("link set bridge0 up");
        ip("link set bridge1 up");
        if index == 1 {
            ip("address add 203.0.113.2/24 dev bridge1");
            ip(&format!("link add wire1 type veth peer name wire0 netns {}", rank.pid(0)));
        }
        rank.barrier();
        if index == 0 {
            ip("route add 203.0.113.0/24 dev bridge0");
        }
        ip(&format!("address add 192.0.2.{}/24 dev wire{index}", index + 1));
        ip(&format!("link set wire{index} up"));
        rank.barrier();
        let id = shared_id(rank, 1);
        assert!(format!("{id:?}").contains("[203.0.113.2, 198.51.100.1, 192.0.2.2]"), "{id:?}");
        let world = builder().unique_id(&id).interfaces("wire").build().unwrap();
        exchange(&world, index, 2);
    });
}

#[test]
fn a_unique_id_keeps_to_the_allowed_ports_and_leaves_no_descriptor() {
    Job::new(1).isolate(Isolation::Network).env("BYWAY_PORTS", "40000-40002").run(|_| {
        let before = usage::descriptors().len();
        let id = UniqueId::new().unwrap();
        assert!(format!("{id:?}").contains("port: 40002"), "{id:?}");
        let join =
            |rank| exchange(&builder().unique_id(&id).rank(rank).size(2).build().unwrap(), rank, 2);
        thread::scope(|scope| {
            scope.spawn(|| join(0));
            join(1);
        });
        assert_eq!(usage::descriptors().len(), before);
        let made: Vec<_> = (0..4).map(|_| UniqueId::new()).collect();
        assert!(
            made[2].is_ok() && made[3].as_ref().unwrap_err().to_string().contains("BYWAY_PORTS")
        );
    });
}

/// Rank 0 is alone in its process, so that only the rendezvous uses up its descriptors.
fn crowd_rank_zero(hard_limit_too: bool, expect: impl Fn(byway::Result<byway::World>) + Sync) {
    const SIZE: usize = 60;
    Job::new(2).env("BYWAY_PATHS", "shm").run(|rank| {
        let start = |rank| builder().rank(rank).size(SIZE);
        if rank.index() == 0 {
            let maximum =
                if hard_limit_too { Some(32) } else { getrlimit(Resource::Nofile).maximum };
            setrlimit(Resource::Nofile, Rlimit { current: Some(32), maximum }).unwrap();
            expect(start(0).build());
        } else {
            byway_sys::os::raise_open_file_limit();
            let timeout = if hard_limit_too { 10 * SHORT } else { byway_harness::PATIENCE };
            let guests: Vec<_> = (1..SIZE).map(|rank| start(rank).timeout(timeout)).collect();
            let guests: Vec<_> =
                guests.into_iter().map(|it| thread::spawn(|| it.build())).collect();
            for guest in guests {
                assert_eq!(guest.join().unwrap().is_err(), hard_limit_too);
            }
        }
    });
}

#[test]
fn rank_zero_raises_a_low_soft_limit_on_open_files() {
    crowd_rank_zero(false, |world| {
        world.unwrap();
        assert!(getrlimit(Resource::Nofile).current > Some(32));
    });
}

#[test]
fn a_low_hard_limit_on_open_files_is_named() {
    crowd_rank_zero(true, |world| {
        let error = world.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Rendezvous);
        assert!(error.to_string().contains("limit on open files"), "{error}");
    });
}

#[test]
fn strangers_at_the_rendezvous_port_cost_no_memory() {
    Job::new(2).env("BYWAY_SECRET", "the job's own").run(|rank| {
        if rank.index() == 0 {
            let start = thread::spawn(|| builder().build().unwrap());
            let measure = |stage| {
                rank.fetch::<bool>(1, stage);
                let used = (usage::resident_bytes(), usage::descriptors().len());
                rank.publish(stage, true);
                used
            };
            let (before, after) = (measure("listening"), measure("flooded"));
            assert!(
                after.0 < before.0 + (4 << 20) && after.1 < before.1 + 100,
                "{before:?} {after:?}"
            );
            return exchange(&start.join().unwrap(), 0, 2);
        }
        byway_sys::os::raise_open_file_limit();
        let address = env::var("BYWAY_RENDEZVOUS").unwrap().replace("tcp://", "");
        let call = || {
            let mut stream = wait_for("rank 0", || TcpStream::connect(&address).ok());
            stream.read_exact(&mut [0; 32]).expect("the greeting");
            stream
        };
        let reach = |stage| {
            rank.publish(stage, true);
            rank.fetch::<bool>(0, stage);
        };
        call();
        reach("listening");
        let mut silent: Vec<_> = (0..1000).map(|_| call()).collect();
        for seed in 0..300 {
            let talk = match seed % 3 {
                0 => b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n".to_vec(),
                1 => pattern::bytes(seed, 1 << 16),
                _ => [&4000u32.to_le_bytes()[..], &pattern::bytes(seed, 1 << 16)].concat(),
            };
            let mut stream = call();
            // Rank 0 may hang up before it has read everything.
            stream.write_all(&talk).ok();
            stream.read_to_end(&mut Vec::new()).ok();
        }
        assert_fails(builder().secret("a guess"), "the same BYWAY_SECRET");
        assert_fails(builder().secret("another job's").rank(5).size(8), "the same BYWAY_SECRET");
        silent.extend((0..100).map(|_| call()));
        reach("flooded");
        let world = builder().build().unwrap();
        assert!(TcpStream::connect(&address).is_err(), "the port closes with the start");
        exchange(&world, 1, 2);
    });
}

#[test]
fn a_start_can_be_retried_with_a_fresh_peer() {
    Job::new(4).run(|rank| {
        let start = |rank, size| builder().rank(rank).size(size);
        match rank.index() {
            0 | 1 => _ = assert_fails(start(rank.index(), 2 + rank.index()), "has 3 ranks"),
            _ => {}
        }
        if rank.index() == 1 {
            return;
        }
        rank.wait_for_end(1);
        for peer in [2, 3] {
            if rank.index() == 0 {
                exchange(&start(0, 2).build().unwrap(), 0, 2);
                rank.wait_for_end(peer);
            } else if rank.index() == peer {
                rank.wait_for_end(peer - 1);
                exchange(&start(1, 2).build().unwrap(), 1, 2);
            }
        }
    });
}

/// Rank 0 never looks its own name up, and the others may know it by any address.
#[test]
fn what_master_addr_resolves_to_on_rank_zero_does_not_matter() {
    Job::new(1).isolate(Isolation::Network).env_remove("BYWAY_RENDEZVOUS").run(|_| {
        let hosts = ["name.invalid", "127.0.1.1", "127.0.0.2"];
        thread::scope(|scope| {
            for (rank, host) in hosts.into_iter().enumerate() {
                let start = builder().rank(rank).size(3).rendezvous(&format!("tcp://{host}:29500"));
                scope.spawn(move || exchange(&start.build().unwrap(), rank, 3));
            }
        });
    });
}
