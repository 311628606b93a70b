//! Small sends and simple receives bypass most of the engine, and must not be seen to.

use std::sync::mpsc;
use std::time::Duration;
use std::{fs, thread};

use byway::{Request, World};
use byway_harness::{Job, wait_until};
use fastrand::Rng;

use crate::support::*;

/// Waits until the thread at this path under `/proc` sleeps, and for longer than a nap.
fn wait_until_asleep(task: &std::path::Path) {
    let look = || {
        let status = fs::read_to_string(task.join("status")).unwrap();
        let telling = |line: &&str| line.starts_with("State") || line.contains("ctxt_switches");
        status.lines().filter(telling).collect::<String>()
    };
    wait_until("the receiver to sleep", || {
        let before = look();
        thread::sleep(Duration::from_millis(20));
        before.contains("sleeping") && look() == before
    });
}

#[test]
fn a_small_send_to_oneself_wakes_a_sleeping_receive() {
    Job::new(1).run(|_| {
        let world = &join();
        for (round, source) in (0..4u64).zip([Some(0), None].into_iter().cycle()) {
            let (tell, hear) = mpsc::channel();
            thread::scope(|scope| {
                let receiver = scope.spawn(move || {
                    let mut word = [u64::MAX];
                    tell.send(fs::canonicalize("/proc/thread-self").unwrap()).unwrap();
                    world.recv_timeout(&mut word, source, 1, Duration::MAX).unwrap();
                    assert_eq!(word, [round]);
                });
                wait_until_asleep(&hear.recv().unwrap());
                world.send(&[round], 0, 1).unwrap();
                wait_until("the receiver to wake", || receiver.is_finished());
            });
        }
    });
}

/// The most words in a message: more than a ring passes in one piece.
const WORDS: usize = 3 * KIB;

/// Two ranks in one thread, so that the test decides what has been sent when a receive is posted.
/// Every receive fits every message, so the receive posted `n`th must get the message sent `n`th.
struct Script<'a> {
    sender: &'a World,
    receiver: &'a World,
    random: Rng,
    sends: Vec<Request<'a, Vec<u64>>>,
    receives: Vec<(u64, Request<'a, Vec<u64>>)>,
    sent: u64,
    posted: u64,
}

impl Script<'_> {
    fn send(&mut self) {
        let words = if self.random.u8(..16) == 0 { WORDS } else { 1 };
        self.sends.push(self.sender.isend(vec![self.sent; words], 1, 7));
        self.sent += 1;
    }

    /// A receive from a named rank may take the fast path, and one from any source may not.
    fn post(&mut self, source: Option<usize>) {
        let tag = self.random.bool().then_some(7);
        self.receives.push((self.posted, self.receiver.irecv(vec![u64::MAX; WORDS], source, tag)));
        self.posted += 1;
    }

    fn receive(&mut self, source: Option<usize>) {
        self.send_through(self.posted);
        let mut into = vec![u64::MAX; WORDS];
        self.receiver.recv(&mut into, source, 7).unwrap();
        assert_eq!(into[0], self.posted);
        self.posted += 1;
    }

    fn wait(&mut self, at: usize) {
        let (number, mut request) = self.receives.remove(at);
        self.send_through(number);
        request.wait().unwrap();
        assert_eq!(request.into_buffer()[0], number);
    }

    /// Cancels the newest receive if its message has yet to be sent.
    fn cancel(&mut self) {
        if let Some((_, mut request)) = self.receives.pop_if(|(number, _)| *number >= self.sent) {
            assert!(request.cancel().unwrap().is_none());
            self.posted -= 1;
        }
    }

    fn send_through(&mut self, number: u64) {
        while self.sent <= number {
            self.send();
        }
    }

    fn step(&mut self) {
        match (self.random.u8(..16), self.receives.len()) {
            (0..3, _) => self.send(),
            (3..8, _) => self.post(Some(0)),
            (8, _) => self.post(None),
            (9, _) => self.receive(Some(0)),
            (10, _) => self.receive(None),
            (11, _) => self.cancel(),
            (_, 0) => {}
            (12, pending) => {
                let at = self.random.usize(..pending);
                self.wait(at);
            }
            _ => self.wait(0),
        }
    }

    /// Leaves nothing pending, which is the state that the fast path needs.
    fn settle(&mut self) {
        while !self.receives.is_empty() {
            self.wait(0);
        }
        while self.posted < self.sent {
            self.receive(Some(0));
        }
        self.sends.drain(..).for_each(|mut send| _ = send.wait().unwrap());
    }
}

#[test]
fn receives_keep_their_order_with_and_without_the_fast_path() {
    for paths in ["shm", "tcp"] {
        Job::new(1).env("BYWAY_PATHS", paths).run(|_| {
            let worlds = World::builder().build_local(2).unwrap();
            let mut script = Script {
                sender: &worlds[0],
                receiver: &worlds[1],
                random: Rng::with_seed(1),
                sends: Vec::new(),
                receives: Vec::new(),
                sent: 0,
                posted: 0,
            };
            for round in 0..600 {
                // More receives than the fast path has room to note.
                if round % 100 == 99 {
                    (0..300).for_each(|_| script.post(Some(0)));
                }
                (0..round % 24).for_each(|_| script.step());
                script.settle();
            }
        });
    }
}

/// Waiting for one short receive may end those behind it, in whatever way their callers then ask.
#[test]
fn receives_behind_the_one_waited_for_get_their_own_messages() {
    Job::new(1).env("BYWAY_PATHS", "shm").run(|_| {
        let worlds = &World::builder().build_local(3).unwrap();
        let twins = thread::scope(|scope| {
            let made = [0, 1, 2].map(|rank| scope.spawn(move || worlds[rank].duplicate().unwrap()));
            made.map(|it| it.join().unwrap())
        });
        let group = |rank: usize, is_twin| if is_twin { &twins[rank] } else { &*worlds[rank] };
        let mut random = Rng::with_seed(2);
        for round in 0..2000u64 {
            let mut seldom = || random.u8(..8) == 0;
            let keys = Vec::from_iter(
                (0..round % 12).map(|_| (usize::from(seldom()), seldom(), u64::from(seldom()))),
            );
            let post =
                |&(source, is_twin, tag)| group(2, is_twin).irecv(vec![0u64; 2], source, tag);
            let requests = Vec::from_iter(keys.iter().map(post));
            // A stable sort keeps the order among equal keys, which is all that matching promises.
            let mut sends = Vec::from_iter(keys.iter().enumerate());
            if random.bool() {
                sends.sort_by_key(|it| it.1);
            }
            for (at, &(source, is_twin, tag)) in sends {
                let words = [round << 8 | at as u64; 2];
                group(source, is_twin).send(&words[..1 + at % 2], 2, tag).unwrap();
            }
            for (at, mut request) in requests.into_iter().enumerate() {
                let is_last_of_key = !keys[at + 1..].contains(&keys[at]);
                match random.u8(..4) {
                    0 => _ = request.test().unwrap(),
                    // Either it has its message already, or it leaves that for another receive.
                    1 if is_last_of_key && request.cancel().unwrap().is_none() => {
                        request = post(&keys[at]);
                    }
                    _ => {}
                }
                let status = request.wait().unwrap();
                assert_eq!((status.peer, status.tag), (keys[at].0, keys[at].2));
                assert_eq!(status.len, 8 + at % 2 * 8);
                assert_eq!(request.into_buffer()[at % 2], round << 8 | at as u64);
            }
        }
    });
}
