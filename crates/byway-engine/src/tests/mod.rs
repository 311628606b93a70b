//! The engine's parts in one thread, over wires in shared memory and on a clock that the test moves.

mod floods;

use std::sync::Arc;
use std::time::Duration;

use byway_base::clock::Instant;
use byway_base::error::{Error, ErrorKind, Result};
use byway_base::log::{LevelFilter, Log};
use byway_proto::frame::{Goodbye, HEADER_LEN, Header, Kind};
use byway_proto::matching::Key;
use byway_transport::memory::Region;
use byway_transport::paths::Activity;
use byway_transport::{Worker, testing};
use zerocopy::FromBytes;

use crate::collective::{Buffers, Call, Collective, Element, Reduction};
use crate::*;

/// Too long to go eagerly.
const LARGE: usize = 1 << 20;

fn worker(rank: usize) -> Arc<Worker> {
    Worker::new(rank, Default::default(), Log::new(LevelFilter::Off, String::new())).unwrap()
}

fn engine(rank: usize, size: usize) -> Engine {
    let mut engine = Engine::new(worker(rank), size);
    let members = (0..size).map(|rank| Member { rank, id: GroupId::WORLD, host: 0 }).collect();
    let world = engine.reserve_group().unwrap();
    engine.open_group(world, RankMap::new(members, rank, true).into());
    engine
}

fn connect(engine: &mut Engine, peer: usize, end: testing::End) {
    let worker = engine.tables().peers.worker().clone();
    engine.change_pair(peer, |pair| end.connect(pair, &worker, &[], true));
}

/// The bytes are leaked, so they outlast any operation.
fn buffer(value: u8, len: usize) -> Region {
    // SAFETY: nothing else has them.
    unsafe { Region::new(vec![value; len].leak().as_mut_ptr() as u64, len, None) }
}

fn transfer(peer: impl Into<Option<u32>>, tag: u64, region: Region) -> Transfer {
    Transfer::new(
        GroupId::WORLD,
        Key { context: USER, source: peer.into(), tag: Some(tag) },
        [region].into(),
    )
}

struct Ranks {
    engines: Vec<Engine>,
    now: Instant,
}

impl Ranks {
    fn new(size: usize) -> Self {
        let mut engines: Vec<_> = (0..size).map(|rank| engine(rank, size)).collect();
        for (low, high) in (0..size).flat_map(|high| (0..high).map(move |low| (low, high))) {
            let [first, second] = testing::wire();
            connect(&mut engines[low], high, first);
            connect(&mut engines[high], low, second);
        }
        Self { engines, now: Instant::default() }
    }

    /// Polls until nothing moves.
    fn settle(&mut self) {
        let now = self.now;
        while self
            .engines
            .iter_mut()
            .fold(false, |moved, it| moved | (it.poll(None, || now) == Activity::Moved))
        {}
    }

    fn pass(&mut self, time: Duration) {
        let end = self.now + time;
        while self.now < end {
            self.now = self.now + Duration::from_millis(100);
            self.engines.iter_mut().for_each(|engine| engine.tick(self.now));
            self.settle();
        }
    }

    /// `None` while it is under way.
    fn result(&mut self, rank: usize, op: OpId) -> Option<Result<Status>> {
        self.settle();
        self.engines[rank].has_ended(op).then(|| self.engines[rank].take_result(op))
    }

    fn all_reduce(&mut self, rank: usize, reduction: Reduction, bytes: Region) -> OpId {
        let buffers =
            Buffers { input: (bytes, Element::U8), output: (bytes, Element::U8), in_place: true };
        let call =
            Call::new(Collective::AllReduce { reduction }, buffers, rank, self.engines.len());
        self.engines[rank].post_collective(GroupId::WORLD, call.unwrap())
    }
}

#[test]
fn a_receive_that_is_given_up_in_the_middle_leaves_its_message_whole() {
    let (mut ranks, into) = (Ranks::new(2), [0; 2].map(|it| buffer(it, 8 * LARGE)));
    let send = ranks.engines[0].post_send(transfer(1, 7, buffer(5, 8 * LARGE)), &[]);
    let first = ranks.engines[1].post_receive(transfer(0, 7, into[0]));
    while into[0].bytes()[0] == 0 {
        ranks.engines.iter_mut().for_each(|it| _ = it.poll(None, Instant::default));
    }
    ranks.engines[1].give_up(first, GiveUp::Cancelled);
    assert_eq!(ranks.result(1, first).unwrap().unwrap_err().kind(), ErrorKind::Cancelled);
    assert!(ranks.result(0, send).is_none() && into[0].bytes().ends_with(&[0]));
    let second = ranks.engines[1].post_receive(transfer(0, 7, into[1]));
    assert_eq!(ranks.result(1, second).unwrap().unwrap().len, 8 * LARGE);
    assert!(ranks.result(0, send).unwrap().is_ok() && !into[1].bytes().contains(&0));
}

#[test]
fn only_a_peer_that_is_waited_for_is_asked_whether_it_runs() {
    let (mut ranks, [own, theirs]) =
        (Ranks { engines: vec![engine(0, 2)], now: Instant::default() }, testing::wire());
    let (mut peer, mut heard) = (theirs.raw(), [0; 4 * HEADER_LEN]);
    connect(&mut ranks.engines[0], 1, own);
    ranks.pass(Duration::from_secs(60));
    assert_eq!(peer.read(&mut heard), 0);
    ranks.engines[0].post_receive(transfer(1, 0, buffer(0, 8)));
    ranks.pass(Duration::from_secs(60));
    assert_eq!(peer.read(&mut heard), HEADER_LEN);
    assert_eq!(Header::read_from_prefix(&heard).unwrap().0.check(), Ok(Kind::Ping));
}

#[test]
fn a_death_fails_one_wait_for_any_source() {
    let mut ranks = Ranks::new(3);
    ranks.engines[0].set_on_death(OnDeath::Fail);
    ranks.engines.pop();
    for blamed in [Some(2), None] {
        let receive = ranks.engines[0].post_receive(transfer(None, 0, buffer(0, 8)));
        ranks.pass(Duration::from_secs(10));
        assert_eq!(ranks.result(0, receive).and_then(|it| it.unwrap_err().rank()), blamed);
    }
}

#[test]
fn a_failure_spares_the_call_before_it_on_a_rank_that_is_behind() {
    let (mut ranks, sums) = (Ranks::new(3), [1, 2, 4].map(|it| buffer(it, 8)));
    let firsts = [0, 1, 2].map(|rank| ranks.all_reduce(rank, Reduction::Sum, sums[rank]));
    (0..100).for_each(|_| _ = ranks.engines[0].poll(None, Instant::default));
    ranks.engines[0].take_result(firsts[0]).unwrap();
    let second = ranks.all_reduce(0, Reduction::Sum, buffer(0, 8));
    ranks.engines[0].lose(2, Error::peer_gone(2, "it died"));
    (0..100).for_each(|_| _ = ranks.engines[0].poll(None, Instant::default));
    let error = ranks.engines[0].take_result(second).unwrap_err();
    ranks.engines[0].abort_group(GroupId::WORLD, Some(error));
    assert!(ranks.result(1, firsts[1]).unwrap().is_ok() && sums[1].bytes() == [7; 8]);
    let second = ranks.all_reduce(1, Reduction::Sum, buffer(0, 8));
    assert_eq!(ranks.result(1, second).unwrap().unwrap_err().rank(), Some(2));
}

#[test]
fn a_ranks_own_end_is_no_death_to_a_wait_for_any_source() {
    let mut ranks = Ranks::new(3);
    ranks.engines[0].set_on_death(OnDeath::Fail);
    let probe = |ranks: &mut Ranks| {
        ranks.pass(Duration::from_millis(100));
        let key = Key { context: USER, source: None, tag: Some(0) };
        ranks.engines[0].probe(GroupId::WORLD, &key, false).err().map(|it| it.rank())
    };
    assert!((0..50).all(|_| probe(&mut ranks).is_none()));
    ranks.engines[0].close();
    let answers: Vec<_> = (0..50).map(|_| probe(&mut ranks)).collect();
    assert!(answers.iter().all(|it| *it == answers[49]), "{answers:?}");
}

#[test]
fn ranks_that_disagree_on_a_collective_find_out_within_two_seconds() {
    let mut ranks = Ranks::new(2);
    let calls = [(0, Reduction::Sum), (1, Reduction::Max)]
        .map(|(rank, it)| ranks.all_reduce(rank, it, buffer(1, 64)));
    assert!(ranks.result(0, calls[0]).is_none());
    ranks.pass(Duration::from_secs(2));
    for (rank, call) in calls.into_iter().enumerate() {
        assert_eq!(ranks.result(rank, call).unwrap().unwrap_err().kind(), ErrorKind::Mismatch);
    }
}

#[test]
fn a_timeout_names_the_rank_that_never_arrived() {
    let (mut ranks, sums) = (Ranks::new(3), [1, 2, 4].map(|it| buffer(it, LARGE)));
    for (rank, sum) in sums.into_iter().enumerate() {
        ranks.all_reduce(rank, Reduction::Sum, sum);
    }
    ranks.settle();
    assert!(sums.iter().all(|sum| sum.bytes() == vec![7; LARGE]));
    let [call, _] = [0, 2].map(|rank| ranks.all_reduce(rank, Reduction::Sum, sums[rank]));
    ranks.engines[0].give_up(call, GiveUp::TimedOut(Duration::from_secs(9)));
    let error = ranks.result(0, call).unwrap().unwrap_err();
    assert!(error.to_string().ends_with("after 9s: rank 1 never arrived"), "{error}");
}

#[test]
fn an_end_waits_for_the_receive_of_its_last_send() {
    let mut ranks = Ranks::new(2);
    ranks.engines[0].post_send(transfer(1, 0, buffer(5, LARGE)), &[]);
    let (closing, messenger) = ranks.engines[0].closing();
    closing.begin(&messenger.tables().ops, Goodbye::Closed);
    let awaited = |ranks: &mut Ranks| {
        ranks.pass(Duration::from_secs(30));
        let (closing, messenger) = ranks.engines[0].closing();
        closing.step(messenger, ranks.now).to_string()
    };
    assert_eq!([(); 2].map(|()| awaited(&mut ranks)), ["rank 1 to receive what was sent"; 2]);
    let receive = ranks.engines[1].post_receive(transfer(0, 0, buffer(0, LARGE)));
    assert_eq!(awaited(&mut ranks), "");
    assert_eq!(ranks.result(1, receive).unwrap().unwrap().len, LARGE);
}
