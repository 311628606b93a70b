//! Rust programs on host memory. The last process of each job is no rank of its world, and asks.

use std::io::{BufRead, BufReader, Read, Write};
use std::os::fd::OwnedFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use byway::{ErrorKind, Reduction, World};
use byway_harness::hosts::{Firewall, Hosts, Network};
use byway_harness::seccomp::{self, Call};
use byway_harness::{End, Job, Rank, only_in_full, program, report, skip, wait_until};

use rustix::process::{Resource, Rlimit, setrlimit};

use super::*;

/// Ranks 0 and 2 are on one host. Rank 1 is on the other, where the user is.
const USER: usize = 3;

pub fn three_ranks(links: usize) -> Job {
    Job::new(4).on(Hosts::new(2, links)).env("WORLD_SIZE", "3")
}

/// Runs `user` once every rank has begun its `program`, and then lets the ranks [`finish`].
pub fn play(rank: &Rank, timeout: u64, user: impl FnOnce(), program: impl FnOnce(&World)) {
    if rank.index() == USER {
        (0..USER).for_each(|it| _ = rank.fetch::<String>(it, "begun"));
        user();
        return rank.publish("seen", "");
    }
    let world = World::builder().timeout(Duration::from_secs(timeout)).build().unwrap();
    world.barrier().unwrap();
    rank.publish("begun", "");
    program(&world);
}

pub fn finish(rank: &Rank) {
    rank.fetch::<String>(USER, "seen");
}

fn warnings(outcome: &byway_harness::Outcome) -> Vec<String> {
    let lines = (0..USER)
        .flat_map(|rank| outcome.stderr(rank).lines().map(String::from).collect::<Vec<_>>());
    lines.filter(|line| line.contains("`byway status` shows more")).collect()
}

#[test]
fn an_absent_rank_shows_in_every_form_and_its_groups_name_stays_text() {
    let user = || {
        let words = [
            "has not called the all-reduce (sum) of 1 u32, collective 2 in group `a",
            "native code",
        ];
        let job = assert_finds("absent [2]", &words);
        let states = job["ranks"]
            .as_array()
            .unwrap()
            .iter()
            .map(|it| format!("{} {}", it["host"], it["state"]));
        assert_eq!(
            Vec::from_iter(states).join(" ").replace('"', ""),
            "host-0 waiting host-1 waiting host-0 running"
        );
        let fields = Vec::from_iter(job["pairs"][0].as_object().unwrap().keys().map(|it| &**it));
        assert_eq!(
            fields.join(" "),
            "bytes_per_second bytes_received bytes_sent checksum_errors failovers is_down path peer rank"
        );
        let table = status(&[]);
        assert_says(
            &table,
            &["3 ranks on 2 hosts", "a\\u{1b}[2J\"\\n", "2, but 1 on rank 2", "0 and 1  tcp"],
        );
        let metrics = status(&["--prometheus"]);
        assert_says(&metrics, &["kind=\"absent\"} 1\n", r#"rank="2",group="a\\u{1b}[2J\"\\n","#]);
        assert!(!(table + &metrics + &status(&["--json"])).contains('\x1b'));

        let mut watch = Command::new(program().unwrap());
        let mut watch =
            watch.args(["status", "--watch", "--json"]).stdout(Stdio::piped()).spawn().unwrap();
        let lines = BufReader::new(watch.stdout.take().unwrap()).lines().take(2);
        assert_eq!(lines.filter(|it| it.as_ref().unwrap().contains("\"absent\"")).count(), 2);
        assert!(watch.wait().unwrap().success(), "it ends when its reader has");
    };
    let outcome = three_ranks(1).run(|rank| {
        play(rank, 120, user, |world| {
            let group = world.duplicate().unwrap();
            group.set_name("a\x1b[2J\"\n");
            group.barrier().unwrap();
            if world.rank() == 2 {
                finish(rank);
            }
            group.all_reduce(&mut [1_u32], Reduction::Sum).unwrap();
        });
        if rank.index() == USER {
            (0..USER).for_each(|it| rank.wait_for_end(it));
            assert_says(&status(&[]), &["No job of this user"]);
        }
    });
    assert_eq!(warnings(&outcome), [""; 0]);
}

#[test]
fn one_rank_warns_once_of_a_cycle_and_the_timeouts_carry_it() {
    let words = [
        "ranks 0-1 have waited",
        "group `tp`, for rank 2; rank 2 has",
        "group `dp`, for ranks 0-1",
    ];
    let outcome = three_ranks(1).run(|rank| {
        play(
            rank,
            10,
            || drop(assert_finds("cycle [0,1,2]", &words)),
            |world| {
                let groups = ["tp", "dp"]
                    .map(|name| world.duplicate().inspect(|it| it.set_name(name)).unwrap());
                let error = groups[world.rank() / 2].barrier().unwrap_err();
                assert_eq!(error.kind(), ErrorKind::Timeout);
                assert_says(&error.to_string(), &words);
                world.barrier().unwrap();
                finish(rank);
            },
        )
    });
    let [warning] = &warnings(&outcome)[..] else { panic!("{:?}", warnings(&outcome)) };
    assert_says(warning, &words);
}

#[test]
fn a_cycle_that_a_helper_thread_ends_is_not_warned_of() {
    let outcome = three_ranks(1).run(|rank| {
        // The first unasked survey falls in this time.
        let user = || {
            sleep(Duration::from_millis(2500));
            assert_says(&job()["ranks"][0].to_string(), &["a receive from rank 1 with tag 1"]);
        };
        play(rank, 120, user, |world| {
            let Some(peer) = 1_usize.checked_sub(world.rank()) else { return finish(rank) };
            std::thread::scope(|scope| {
                scope.spawn(|| {
                    world.send(&[0_u8], peer, 0).unwrap();
                    finish(rank);
                    world.send(&[0_u8], peer, 1).unwrap();
                });
                (0..2).for_each(|tag| _ = world.recv(&mut [0_u8], peer, tag).unwrap());
            });
        })
    });
    assert_eq!(warnings(&outcome), [""; 0]);
}

#[test]
fn nor_is_one_that_a_thread_ends_with_its_first_call() {
    let outcome = three_ranks(1).run(|rank| {
        // Both ranks have surveyed the job unasked by then.
        let user = || {
            wait_until("a long wait", || {
                sleep(Duration::from_millis(400));
                let rank = &job()["ranks"][0];
                rank["state"] == "waiting" && rank["seconds"].as_f64() > Some(4.0)
            });
        };
        play(rank, 120, user, |world| match world.rank() {
            0 => _ = world.recv(&mut [0_u8], 1, 0).and_then(|_| world.send(&[0_u8], 1, 0)).unwrap(),
            1 => std::thread::scope(|scope| {
                scope.spawn(|| {
                    finish(rank);
                    world.send(&[0_u8], 0, 0).unwrap();
                });
                world.recv(&mut [0_u8], 0, 0).unwrap();
            }),
            _ => finish(rank),
        })
    });
    assert_eq!(warnings(&outcome), [""; 0]);
}

#[test]
fn one_rank_warns_once_of_a_collective_that_has_waited_a_minute() {
    if !only_in_full() {
        return;
    }
    let outcome = three_ranks(1).run(|rank| {
        play(
            rank,
            300,
            || sleep(Duration::from_secs(100)),
            |world| {
                if world.rank() == 0 {
                    finish(rank);
                }
                world.barrier().unwrap();
            },
        )
    });
    let [warning] = &warnings(&outcome)[..] else { panic!("{:?}", warnings(&outcome)) };
    assert_says(warning, &["rank 0 holds the job up", "have waited for 6"]);
}

#[test]
fn stopped_and_dead_ranks_are_named_also_where_no_other_answers() {
    three_ranks(1).expect_end(2, End::Killed).run(|rank| {
        let user = || {
            rank.stop(2);
            rank.publish("stopped", "");
            assert_finds("absent [2]", &["rank 2 does not answer although its host does"]);
            rank.stop(1);
            assert_finds("absent [1]", &["no rank on this host answers: rank 1 is stopped"]);
            rank.resume(1);
            rank.kill(2);
            let job = job_once(|verdict| verdict == "dead [2]");
            assert_eq!(job["ranks"][2]["state"], "dead");
        };
        play(rank, 120, user, |world| {
            rank.fetch::<String>(USER, "stopped");
            assert_eq!(world.barrier().unwrap_err().rank(), Some(2));
            finish(rank);
        })
    });
}

#[test]
fn a_lost_link_and_an_outage_are_not_blamed_on_a_rank() {
    three_ranks(2).run(|rank| {
        let user = || {
            let network = Network::of(rank);
            assert_eq!(verdict(&job()), "");
            assert!(network.reset(1, 0) > 0);
            let job = job_once(|verdict| verdict == "link [0,1,2]" || verdict == "link [0,1]");
            assert_says(&job["findings"].to_string(), &["ranks 0 and 1 have had"]);
            (0..2).for_each(|link| network.drop_packets(1, link));
            let job = job_once(|verdict| verdict.contains("link [0]"));
            assert_says(&job["findings"].to_string(), &["rank 0 cannot be reached from rank 1"]);
            assert!(verdict(&job).split("; ").all(|it| it.starts_with("link")), "{job:#}");
            assert!((0..2).map(|link| network.pass_packets(1, link)).sum::<u64>() > 0);
        };
        play(rank, 120, user, |world| {
            let mut goes_on = [true];
            while world.rank() < 2 && goes_on[0] {
                if world.rank() == 0 {
                    sleep(Duration::from_millis(20));
                    goes_on[0] = !rank.has_published(USER, "seen");
                    world.send(&[u8::from(goes_on[0])], 1, 0).unwrap();
                    world.recv(&mut [0_u8], 1, 0).unwrap();
                } else {
                    let mut word = [0_u8];
                    world.recv(&mut word, 0, 0).and_then(|_| world.send(&word, 0, 0)).unwrap();
                    goes_on[0] = word == [1];
                }
            }
            finish(rank);
        })
    });
}

#[test]
fn a_firewall_is_no_finding_and_a_degraded_route_is_one() {
    three_ranks(1).run(|rank| {
        if rank.index() == 2 {
            seccomp::deny(&[Call::ProcessVmReadv, Call::ProcessVmWritev]);
        }
        let user = || {
            assert_finds(
                "degraded [0,2]",
                &["ranks 0 and 2 are moving host memory by", "not `cma`"],
            );
            Network::of(rank).raise_firewall(0, Firewall::Rejects);
            let job = job();
            assert_eq!((&*verdict(&job), &job["ranks"][0]["state"]), ("", &"unreachable".into()));
        };
        play(rank, 120, user, |_| finish(rank))
    });
}

#[test]
fn another_user_is_told_nothing() {
    three_ranks(1).run(|rank| {
        let user = || {
            let listeners = Network::of(rank).unix_listeners(1);
            let name = listeners.iter().find(|it| it.contains("status")).unwrap();
            let ask = || {
                let address = SocketAddr::from_abstract_name(&name[1..]).unwrap();
                let (mut socket, mut answer) =
                    (UnixStream::connect_addr(&address).unwrap(), Vec::new());
                // Being hung up on fails either call.
                let _ = (socket.write_all(b"?"), socket.read_to_end(&mut answer));
                answer.len()
            };
            assert!(ask() > 100);
            let nobody = rustix::thread::Uid::from_raw(65534);
            // A thread's user is its own.
            let stranger = || rustix::thread::set_thread_uid(nobody).map(|()| ask());
            match std::thread::scope(|scope| scope.spawn(stranger).join().unwrap()) {
                Ok(len) => assert_eq!(len, 0),
                Err(_) => skip("it needs root, to become another user"),
            }
        };
        play(rank, 120, user, |_| finish(rank))
    });
}

#[test]
fn another_users_sockets_neither_hide_a_job_nor_make_one() {
    const NOBODY: u32 = 65534;
    let listen = |name: &str| {
        UnixListener::bind_addr(&SocketAddr::from_abstract_name(name).unwrap()).unwrap()
    };
    three_ranks(1).run(|rank| {
        let user = || {
            // Rank 0 is on the other host, so its name is free here, and is tried first.
            let name = format!("byway-status-{}-3-0", job()["id"].as_str().unwrap());
            let nobody = rustix::thread::Uid::from_raw(NOBODY);
            let stranger = || rustix::thread::set_thread_uid(nobody).map(|()| listen(&name));
            let Ok(_first) = std::thread::scope(|scope| scope.spawn(stranger).join().unwrap())
            else {
                return skip("it needs root, to become another user");
            };
            assert_eq!(job()["ranks"][1]["state"], "running");

            let full = listen("byway-status-full-1-0");
            rustix::net::listen(&full, 0).unwrap();
            let _queued = UnixStream::connect_addr(&full.local_addr().unwrap()).unwrap();
            assert_eq!(jobs().len(), 2, "it is this user's so far");
            let mut holder = Command::new("sleep")
                .arg("60")
                .uid(NOBODY)
                .stdin(OwnedFd::from(full))
                .spawn()
                .unwrap();
            let found = jobs().len();
            holder.kill().and_then(|()| holder.wait()).unwrap();
            assert_eq!(found, 1);
        };
        play(rank, 120, user, |_| finish(rank))
    });
}

#[test]
fn a_rank_that_is_short_of_descriptors_leaves_them_to_its_program() {
    three_ranks(1).run(|rank| {
        let user = || {
            rank.fetch::<String>(1, "short");
            let job = job();
            let states = [0, 1, 2].map(|it| job["ranks"][it]["state"].as_str().unwrap());
            assert_eq!((&*verdict(&job), states), ("", ["unasked", "running", "unasked"]));
        };
        play(rank, 120, user, |world| {
            if world.rank() == 1 {
                let limit = Some(256);
                setrlimit(Resource::Nofile, Rlimit { current: limit, maximum: limit }).unwrap();
                let mut files =
                    Vec::from_iter(std::iter::from_fn(|| std::fs::File::open("/dev/null").ok()));
                files.truncate(files.len() - 4);
                rank.publish("short", "");
                finish(rank);
            }
            finish(rank)
        })
    });
}

#[test]
fn a_thousand_ranks_are_surveyed() {
    if !only_in_full() {
        return;
    }
    let outcome = Job::new(1).on(Hosts::new(1, 1)).alone().expect_end(0, End::Exits(0)).run(|_| {
        let worlds = World::builder().build_local(1024).unwrap();
        let mut request = worlds[3].irecv(vec![0_u8], 700, 0);
        std::thread::scope(|scope| {
            scope.spawn(move || request.wait().unwrap());
            let (job, took) = wait_for("every rank's answer, and a finding", || {
                let (began, job, took) = (Instant::now(), job(), Instant::now());
                let is_whole = job["ranks"].as_array()?.iter().all(|it| it["host"] == "host-0");
                (is_whole && !verdict(&job).is_empty()).then_some((job, took - began))
            });
            assert_eq!(verdict(&job), "absent [700]");
            assert!(status(&[]).lines().count() < 30);
            eprintln!("1,024 ranks answered in {took:.1?}");
            worlds[700].send(&[1_u8], 3, 0).unwrap();
        });
        // In an orderly end each would say goodbye to all the others.
        byway_sys::os::exit_now(0);
    });
    report(outcome.stderr(0).trim());
}

#[test]
fn ranks_that_met_by_handles_are_one_job_and_go_by_their_places() {
    three_ranks(1).run(|rank| {
        if rank.index() == USER {
            (0..USER).for_each(|it| _ = rank.fetch::<String>(it, "begun"));
            assert_finds("absent [0]", &["has not called the barrier"]);
            return rank.publish("seen", "");
        }
        let world = World::builder().build_alone().unwrap();
        rank.publish("handle", world.handle());
        let group = world.form(&[2, 0, 1].map(|it| rank.fetch(it, "handle"))).unwrap();
        group.barrier().unwrap();
        rank.publish("begun", "");
        if rank.index() == 2 {
            finish(rank);
        }
        group.barrier().unwrap();
    });
}
