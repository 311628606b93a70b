//! Processes that form one group after another, while their messages are held up and they stop, die and are replaced.
//!
//! A lost packet reaches this layer as a delay, which may outlast a timeout. The other schedules show that it does no more.

use std::collections::{BTreeMap, VecDeque};

use byway_proto::agreement::{ABSENT, Answer, Leader};
use fastrand::Rng;

/// In ticks.
const TIMEOUT: u32 = 20;
const FAULTY: u32 = 600;
const CALM: u32 = 20 * TIMEOUT;

/// The processes of a membership, in order. Its messages are apart from any other's.
type List = Vec<usize>;

#[derive(Clone)]
enum Message {
    Id(u32),
    /// Its error names a process.
    Answer(Answer<usize>),
}

enum State {
    Idle,
    Leading(Leader<usize>),
    Following,
    /// With every member's id. It is in the group's first collective, or past it.
    Formed(Vec<u32>),
    Dead,
}

struct Process {
    state: State,
    /// The list of each id that it has reserved. The last is the current attempt's.
    attempts: Vec<List>,
    deadline: u32,
    stopped_until: u32,
}

struct Run {
    rng: Rng,
    now: u32,
    wanted: List,
    processes: Vec<Process>,
    /// By sender, receiver and list, each with the time of its arrival.
    queues: BTreeMap<(usize, usize, List), VecDeque<(u32, Message)>>,
    /// Every group that anyone has formed.
    formed: Vec<(usize, List, Vec<u32>)>,
    deaths_named: u32,
    stale_answers: u32,
}

impl Run {
    fn add_process(&mut self) -> usize {
        let (attempts, deadline, stopped_until) = Default::default();
        self.processes.push(Process { state: State::Idle, attempts, deadline, stopped_until });
        self.processes.len() - 1
    }

    fn send(&mut self, from: usize, to: usize, list: &List, message: Message) {
        let is_held_up = self.now < FAULTY && self.rng.u8(..8) == 0;
        let arrival = self.now + self.rng.u32(..if is_held_up { 3 * TIMEOUT } else { 2 });
        self.queues.entry((from, to, list.clone())).or_default().push_back((arrival, message));
    }

    fn has_come(&self, from: usize, to: usize, list: &List) -> bool {
        let queue = self.queues.get(&(from, to, list.clone()));
        queue.and_then(VecDeque::front).is_some_and(|it| it.0 <= self.now)
    }

    /// An error names the sender, if that is dead or the deadline has passed.
    fn receive(&mut self, from: usize, to: usize, list: &List) -> Option<Result<Message, usize>> {
        if self.has_come(from, to, list) {
            return self.queues.get_mut(&(from, to, list.clone()))?.pop_front().map(|it| Ok(it.1));
        }
        (self.is_dead(from) || self.now > self.processes[to].deadline).then_some(Err(from))
    }

    fn is_dead(&self, process: usize) -> bool {
        matches!(self.processes[process].state, State::Dead)
    }

    fn begin(&mut self, own: usize) -> State {
        let (list, process) = (self.wanted.clone(), &mut self.processes[own]);
        process.attempts.push(list.clone());
        let id = process.attempts.len() as u32 - 1;
        process.deadline = self.now + TIMEOUT + if list[0] == own { 0 } else { 4 };
        if list[0] == own {
            return State::Leading(Leader::new(list.len(), id));
        }
        self.send(own, list[0], &list, Message::Id(id));
        State::Following
    }

    fn end(&mut self, own: usize, list: &List, result: Result<Vec<u32>, usize>) -> State {
        let ids = match result {
            Ok(ids) => ids,
            Err(named) => {
                assert!(list.contains(&named));
                self.deaths_named += u32::from(self.is_dead(named));
                return State::Idle;
            }
        };
        // Otherwise a message of this group could be taken for another's.
        for (&member, &id) in list.iter().zip(&ids) {
            assert_eq!(self.processes[member].attempts.get(id as usize), Some(list));
        }
        for (other, its_list, its_ids) in &self.formed {
            let place = list.iter().position(|it| it == other).filter(|_| its_list == list);
            assert!(place.is_none_or(|at| its_ids[at] != ids[at] || *its_ids == ids));
        }
        let place = list.iter().position(|&it| it == own).unwrap();
        assert_eq!(ids[place] as usize, self.processes[own].attempts.len() - 1);
        self.formed.push((own, list.clone(), ids.clone()));
        State::Formed(ids)
    }

    fn lead(&mut self, own: usize, list: &List, mut leader: Leader<usize>) -> State {
        while let Some(place) = leader.awaited() {
            match self.receive(list[place], own, list) {
                Some(Ok(Message::Id(id))) => {
                    leader.on_id(id, self.has_come(list[place], own, list))
                }
                Some(Ok(Message::Answer(_))) => unreachable!("only the first answers"),
                Some(Err(member)) => leader.on_silence(member),
                None => return State::Leading(leader),
            }
        }
        let answer = leader.into_answer();
        for place in answer.addressees() {
            self.send(own, list[place], list, Message::Answer(answer.clone()));
        }
        self.end(own, list, answer.into_result())
    }

    fn follow(&mut self, own: usize, list: &List) -> State {
        let place = list.iter().position(|&it| it == own).unwrap();
        let id = self.processes[own].attempts.len() as u32 - 1;
        match self.receive(list[0], own, list) {
            Some(Ok(Message::Answer(answer))) if answer.is_for(place, list.len(), id) => {
                return self.end(own, list, answer.into_result());
            }
            Some(Err(leader)) => {
                self.send(own, leader, list, Message::Id(ABSENT));
                return self.end(own, list, Err(leader));
            }
            stale => self.stale_answers += u32::from(stale.is_some()),
        }
        State::Following
    }

    /// A group fails once a member has died or has dropped it.
    fn is_broken(&self, list: &List, ids: &[u32]) -> bool {
        list.iter().zip(ids).any(|(&member, &id)| {
            self.is_dead(member) || self.processes[member].attempts.len() > id as usize + 1
        })
    }

    fn step(&mut self, own: usize) {
        let list = self.processes[own].attempts.last().cloned().unwrap_or_default();
        self.processes[own].state =
            match std::mem::replace(&mut self.processes[own].state, State::Idle) {
                State::Idle if self.wanted.contains(&own) => self.begin(own),
                State::Leading(leader) => self.lead(own, &list, leader),
                State::Following => self.follow(own, &list),
                State::Formed(ids) if list != self.wanted || self.is_broken(&list, &ids) => {
                    State::Idle
                }
                state => state,
            };
    }

    fn strike(&mut self) {
        let place = self.rng.usize(..self.wanted.len());
        let process = &mut self.processes[self.wanted[place]];
        match self.rng.u8(..80) {
            0 => process.state = State::Dead,
            1 => process.stopped_until = self.now + self.rng.u32(..3 * TIMEOUT),
            2 => self.wanted.rotate_left(place),
            3 => self.wanted[place] = self.add_process(),
            4..12 => self.replace_the_dead(),
            _ => {}
        }
    }

    fn replace_the_dead(&mut self) {
        for place in 0..self.wanted.len() {
            if self.is_dead(self.wanted[place]) {
                self.wanted[place] = self.add_process();
            }
        }
    }
}

fn run(seed: u64) -> Run {
    let (now, wanted, processes, queues, formed, deaths_named, stale_answers) = Default::default();
    let rng = Rng::with_seed(seed);
    let mut run = Run { rng, now, wanted, processes, queues, formed, deaths_named, stale_answers };
    run.wanted = (0..run.rng.usize(2..7)).map(|_| run.add_process()).collect();
    while run.now < FAULTY + CALM {
        run.now += 1;
        if run.now < FAULTY {
            run.strike()
        } else {
            run.replace_the_dead()
        }
        for own in 0..run.processes.len() {
            if run.processes[own].stopped_until <= run.now && run.rng.u8(..4) > 0 {
                run.step(own);
            }
        }
    }
    let groups = Vec::from_iter(run.wanted.iter().map(|&it| match &run.processes[it].state {
        State::Formed(ids) => ids.clone(),
        _ => panic!("seed {seed}: process {it} has no group after the faults have ended"),
    }));
    assert!(groups.iter().all(|it| *it == groups[0]), "seed {seed}");
    run
}

#[test]
fn changes_agree_under_delays_stops_and_deaths() {
    let mut counts = [0; 3];
    for run in (0..500).map(run) {
        let seen = [run.formed.len() as u32, run.deaths_named, run.stale_answers];
        counts = std::array::from_fn(|at| counts[at] + seen[at]);
    }
    assert!(counts.iter().all(|&it| it > 500), "{counts:?}");
}
