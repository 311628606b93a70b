//! Small and large messages that flow both ways without a pause, while a test makes trouble.

use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use byway::World;
use byway_harness::{Rank, wait_until};

use super::tensor::{Place, Tensor};
use super::{KIB, MIB};

const SIZES: [usize; 7] = [8, 3 * MIB + 5, 1000, 0, 40 * KIB + 1, 300 * KIB, 24];
/// Marks the tag of a last message. The rest of a tag is the message's number.
const LAST: u64 = 1 << 63;

/// The traffic between this rank and one peer.
pub struct Traffic<'a> {
    world: &'a World,
    peer: usize,
    place: Place,
    received: AtomicUsize,
    longest_pause: Mutex<Duration>,
}

impl<'a> Traffic<'a> {
    pub fn new(world: &'a World, peer: usize, place: Place) -> Self {
        Self { world, peer, place, received: AtomicUsize::new(0), longest_pause: Mutex::default() }
    }

    /// Runs `script` while messages flow. The peer calls this too, once, and they flow until both
    /// scripts have ended. Returns the longest wait for a message after the first of each size.
    ///
    /// A message that is lost, repeated, out of order or wrong in one byte ends the rank.
    pub fn run(self, rank: &Rank, script: impl FnOnce(&Self)) -> Duration {
        let key = |peer| format!("traffic-with-{peer}");
        let (own, theirs) = (key(self.peer), key(rank.index()));
        let ended =
            || rank.has_published(rank.index(), &own) && rank.has_published(self.peer, &theirs);
        thread::scope(|scope| {
            scope.spawn(|| self.send(ended));
            scope.spawn(|| self.receive());
            self.flow();
            script(&self);
            self.flow();
            rank.publish(&own, "");
        });
        self.longest_pause.into_inner().unwrap()
    }

    /// Waits until messages of every size have arrived twice more.
    #[track_caller]
    pub fn flow(&self) {
        let goal = self.received.load(Relaxed) + 2 * SIZES.len();
        wait_until("traffic to flow", || self.received.load(Relaxed) >= goal);
    }

    fn tensors(&self) -> [Tensor; SIZES.len()] {
        SIZES.map(|len| Tensor::blank(self.place, len))
    }

    fn send(&self, ended: impl Fn() -> bool) {
        for (number, tensor) in (0..).zip(self.tensors().iter().cycle()) {
            let last = ended();
            tensor.fill(seed(self.world.rank(), self.peer, number));
            let tag = if last { number | LAST } else { number };
            self.world.send(&tensor.raw(), self.peer, tag).unwrap();
            if last {
                return;
            }
        }
    }

    fn receive(&self) {
        for (number, tensor) in (0..).zip(self.tensors().iter().cycle()) {
            let began = Instant::now();
            let status = self.world.recv(&mut tensor.raw(), self.peer, None).unwrap();
            let pause = began.elapsed();
            assert_eq!((status.tag & !LAST, status.len), (number, tensor.len()));
            tensor.check(seed(self.peer, self.world.rank(), number));
            if self.received.fetch_add(1, Relaxed) >= SIZES.len() {
                let mut longest = self.longest_pause.lock().unwrap();
                *longest = pause.max(*longest);
            }
            if status.tag & LAST != 0 {
                return;
            }
        }
    }
}

fn seed(from: usize, to: usize, number: u64) -> u64 {
    number << 16 | (from << 8 | to) as u64
}
