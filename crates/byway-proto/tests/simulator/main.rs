//! Two ranks' multipath streams under seeded schedules of loss, changed bytes, reset, delay, stops and death.
//!
//! `TESTBED_SEED=n` runs the one schedule that a failure names.

mod checksums;
mod crowd;
mod membership;
mod network;
mod rank;

use std::panic::catch_unwind;
use std::time::Duration;

use byway_proto::liveness::Ending;
use byway_proto::multipath::Cut;
use fastrand::Rng;
use network::{Connection, Shared};
use rank::Rank;

const STEP: Duration = Duration::from_millis(20);
const SCHEDULES: u64 = 10_000;
/// Faults strike in these first steps, for ten seconds at most.
const STORM: u32 = 500;
const LONGEST: u32 = 5_000;

/// A way between the two hosts.
struct Cable {
    rate: usize,
    connection: Option<Shared>,
    dark: bool,
}

struct Pair {
    ranks: [Rank; 2],
    cables: Vec<Cable>,
    /// Every connection that a kernel still knows.
    connections: Vec<(usize, Shared)>,
    links: u32,
    rng: Rng,
}

impl Pair {
    fn new(seed: u64, rates: &[usize], goals: [usize; 2]) -> Self {
        let mut rng = Rng::with_seed(seed);
        let ranks = [0, 1].map(|side| Rank::new(side, goals[side], rng.fork()));
        let cables = rates.iter().map(|&rate| Cable { rate, connection: None, dark: false });
        let cables = cables.collect();
        let mut pair = Self { ranks, cables, connections: Vec::new(), links: 0, rng };
        (0..rates.len()).for_each(|cable| pair.connect(cable));
        pair
    }

    fn connect(&mut self, cable: usize) {
        let buffer = [50, 300, 2000][self.rng.usize(..3)].max(2 * self.cables[cable].rate);
        let (connection, ends) = Connection::open(buffer, self.cables[cable].rate, self.rng.fork());
        self.links += 1;
        self.ranks.iter_mut().zip(ends).for_each(|(rank, end)| rank.attach(self.links, end));
        self.connections.push((cable, connection.clone()));
        self.cables[cable].connection = Some(connection);
    }

    /// A rank that has lost the link on a cable dials again.
    fn dial(&mut self, side: usize, cable: usize) {
        let Cable { connection, dark, .. } = &self.cables[cable];
        let held = |end: &network::End| {
            connection.as_ref().is_some_and(|it| std::rc::Rc::ptr_eq(it, &end.connection))
        };
        if *dark || !self.ranks[side].is_running() || self.ranks[side].stream.links().any(held) {
            return;
        }
        let (gone, running) = (self.ranks[1 - side].gone, self.ranks[1 - side].is_running());
        match &mut self.ranks[side].outage {
            _ if running => self.connect(cable),
            Some(outage) if gone => outage.refusal(),
            Some(outage) => outage.sign_of_life(),
            None => {}
        }
    }

    fn darken(&mut self, cable: usize, dark: bool) {
        self.cables[cable].dark = dark;
        let on_it = self.connections.iter().filter(|(of, _)| *of == cable);
        on_it.for_each(|(_, connection)| connection.borrow_mut().dark = dark);
    }

    fn step(&mut self) {
        self.connections.retain(|(_, connection)| std::rc::Rc::strong_count(connection) > 1);
        self.connections.iter().for_each(|(_, connection)| connection.borrow_mut().step());
        self.ranks.iter_mut().for_each(Rank::step);
        if self.rng.u8(..3) == 0 {
            let (side, cable) = (self.rng.usize(..2), self.rng.usize(..self.cables.len()));
            self.dial(side, cable);
        }
    }

    fn strike(&mut self) {
        let (side, cable) = (self.rng.usize(..2), self.rng.usize(..self.cables.len()));
        match (self.rng.u8(..12), &self.cables[cable].connection) {
            (7..11, Some(connection)) => connection.borrow_mut().flip(side, self.rng.usize(..300)),
            (0..4, Some(connection)) => connection.borrow_mut().reset(side),
            (..7, _) => self.darken(cable, !self.cables[cable].dark),
            _ => self.ranks[side].stopped = self.rng.u32(..200),
        }
    }

    fn is_done(&self) -> bool {
        let done = |side: usize| {
            self.ranks[side].stream.is_delivered()
                && self.ranks[1 - side].read == self.ranks[side].goal
        };
        done(0) && done(1)
    }

    fn run_until(&mut self, what: &str, done: impl Fn(&Self) -> bool) -> u32 {
        let steps = (0..LONGEST).find(|_| {
            self.step();
            done(self)
        });
        steps.unwrap_or_else(|| panic!("{what} never came"))
    }
}

/// What becomes of rank 0.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Fate {
    Lives,
    Exits,
    Killed,
    Vanishes,
}

/// Returns the fate that was drawn, and the cuts that were seen.
fn schedule(seed: u64) -> (Fate, Vec<Cut>) {
    let mut rng = Rng::with_seed(!seed);
    let rates: Vec<_> = (0..rng.usize(1..=3)).map(|_| [20, 90, 600][rng.usize(..3)]).collect();
    let mut pair = Pair::new(seed, &rates, [(); 2].map(|()| rng.usize(..12_000)));
    let fate = [Fate::Exits, Fate::Killed, Fate::Vanishes]
        .get(rng.usize(..8))
        .map_or(Fate::Lives, |fate| *fate);
    let calm = rng.u32(2..60);
    for _ in 0..rng.u32(..STORM) {
        if rng.u32(..calm) == 0 {
            pair.strike();
        }
        pair.step();
    }
    // One cable is mended. The others stay as the storm left them.
    let mended = rng.usize(..rates.len());
    pair.darken(mended, false);
    assert!(pair.ranks.iter().all(|rank| rank.ending.is_none()), "a live peer was given up");

    match fate {
        Fate::Lives => drop(pair.run_until("the end of both streams", Pair::is_done)),
        Fate::Exits => {
            let flushed = |Pair { ranks: [rank, _], .. }: &Pair| {
                rank.written == rank.goal && rank.stream.is_delivered() && rank.is_running()
            };
            pair.run_until("the flush", flushed);
        }
        Fate::Killed => {}
        Fate::Vanishes => (0..rates.len()).for_each(|cable| pair.darken(cable, true)),
    }
    if fate != Fate::Lives {
        pair.ranks[0].leave(fate == Fate::Exits && rng.bool());
        pair.run_until("the news of the death", |pair| pair.ranks[1].ending.is_some());
        let ending = if fate == Fate::Vanishes { Ending::Vanished } else { Ending::Dead };
        assert_eq!(pair.ranks[1].ending, Some(ending));
        assert!(
            fate != Fate::Exits || pair.ranks[1].read == pair.ranks[0].goal,
            "the last bytes were lost"
        );
    }
    let [first, second] = pair.ranks;
    assert!(first.read <= second.written && second.read <= first.written);
    (fate, [first.cuts, second.cuts].concat())
}

#[test]
fn every_byte_arrives_once_and_in_order() {
    if let Ok(seed) = std::env::var("TESTBED_SEED") {
        return drop(schedule(seed.parse().expect("TESTBED_SEED is a number")));
    }
    let (mut fates, mut cuts) = ([0; 4], [0; 5]);
    for seed in 0..SCHEDULES {
        let Ok((fate, seen)) = catch_unwind(|| schedule(seed)) else {
            panic!("the schedule failed; TESTBED_SEED={seed} repeats it");
        };
        fates[fate as usize] += 1;
        for cut in seen {
            cuts[match cut {
                Cut::Closed => 0,
                Cut::Reset | Cut::Broken(_) => 1,
                Cut::Silent => 2,
                Cut::Reported => 3,
                Cut::Corrupted => 4,
            }] += 1;
        }
    }
    assert!(fates.iter().chain(&cuts).all(|&count| count > 500), "{fates:?} {cuts:?}");
}

/// The steps that one stream takes over these cables, and what each carried.
fn race(rates: &[usize]) -> (u32, Vec<usize>) {
    let mut pair = Pair::new(1, rates, [50_000, 0]);
    let steps = pair.run_until("the end of the stream", Pair::is_done);
    assert!(pair.ranks.iter().all(|rank| rank.cuts.is_empty()));
    (steps, pair.connections.iter().map(|(_, link)| link.borrow().carried(0)).collect())
}

#[test]
fn equal_links_add_up_and_a_slow_one_does_no_harm() {
    let ((one, _), (two, shares), (mixed, _)) = (race(&[20]), race(&[20, 20]), race(&[2, 20]));
    assert!(two < one * 6 / 10 && shares[0].abs_diff(shares[1]) < 10_000, "{one} {two} {shares:?}");
    assert!(mixed < one * 115 / 100, "{one} {mixed}");
}

#[test]
fn a_far_slower_link_costs_under_a_tenth() {
    let ((alone, _), (beside, _)) = (race(&[40]), race(&[1, 40]));
    assert!(beside < alone * 110 / 100, "{alone} {beside}");
}

/// Each rank soon has all that was on its way, whichever link goes dark and whenever, and before it is cut.
#[test]
fn a_silent_link_is_not_waited_for() {
    for seed in 0..200 {
        let [healthy, dark] = [false, true].map(|is_dark| {
            let mut pair = Pair::new(seed, &[600, 600], [1_000_000; 2]);
            (0..20 + seed % 10).for_each(|_| pair.step());
            pair.darken(seed as usize / 10 % 2, is_dark);
            let written = pair.ranks.each_ref().map(|rank| rank.written);
            let has_all = |it: &Pair| (0..2).all(|side| it.ranks[side].read > written[1 - side]);
            let steps = pair.run_until("the bytes", has_all);
            assert!(pair.ranks.iter().all(|it| it.cuts.is_empty() && it.checksum_errors == 0));
            STEP * steps
        });
        // That includes sending a window again on half the links. A cut would come after 1.4 s.
        assert!(dark <= healthy + Duration::from_millis(500), "seed {seed}: {healthy:?} {dark:?}");
    }
}

#[test]
fn what_has_departed_survives_a_reset_by_its_sender() {
    let mut partial = 0;
    for seed in 0..1000 {
        let mut pair = Pair::new(seed, &[20, 90, 600][..1 + seed as usize % 3], [6000; 2]);
        (0..seed % 40).for_each(|_| pair.step());
        let departed = pair.ranks[0].stream.departed() as usize;
        partial += usize::from(0 < departed && departed < pair.ranks[0].written);
        pair.connections.iter().for_each(|(_, link)| link.borrow_mut().abort(0));
        pair.ranks[0].gone = true;
        pair.run_until("the news of the death", |pair| pair.ranks[1].ending.is_some());
        assert!(pair.ranks[1].read >= departed, "seed {seed}");
    }
    assert!(partial > 500, "{partial}");
}

#[test]
fn a_stopped_peer_keeps_its_links_and_a_quiet_pair_needs_no_clock() {
    let mut pair = Pair::new(2, &[90, 90], [20_000; 2]);
    pair.ranks[1].stopped = 3_000;
    pair.run_until("the end of both streams", Pair::is_done);
    assert!(pair.connections.iter().all(|(_, link)| link.borrow().is_whole()));
    pair.run_until("rest", |pair| pair.ranks.iter().all(|rank| !rank.stream.needs_ticks()));
}
