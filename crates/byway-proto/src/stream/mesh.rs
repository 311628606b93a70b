//! Collectives among ranks that have a GPU each, on one host. A call is one kernel on each rank.
//!
//! A rank touches no buffer of another. It writes to *mailboxes*: one on the GPU of each rank that it has
//! peer access to, and one in host memory that all the others read. Every [`Shape`] reduces an element on
//! one rank, from all its operands in rank order, so all shapes give the same bits.
//!
//! A plan's transfers are cut into *chunks*, which are dealt to the *lanes* in turn. A lane is a block of
//! the kernel, and waits only for the same lane of the other ranks. In its round `r` it does chunk
//! `r - stage` of each transfer, and reads what the others wrote in round `r - 1`. Rounds use the two halves
//! of a mailbox in turn.

use smallvec::SmallVec;

use super::shape::{Algorithm, MESH_RANKS, Protocol, Shape};
use crate::collective::{Blocks, Operation, Task};

/// Where a transfer's bytes begin.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the names say it")]
pub enum Location {
    /// At this offset in the rank's own input.
    Input(usize),
    Output(usize),
    /// In a half of the writer's mailbox on the reader's GPU, or with no reader of its mailbox in host memory.
    Mailbox {
        writer: usize,
        reader: Option<usize>,
        offset: usize,
    },
}

/// What a transfer does to its sources. It multiplies the rank's own input by its factor, if the call has
/// one, unless it copies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Work {
    /// Copies its one source.
    Copy,
    /// Multiplies its one source.
    Scale,
    /// Combines them in order, and completes the result.
    Reduce,
}

/// Makes one value of its sources, and writes that to each target.
#[derive(Debug)]
#[expect(missing_docs, reason = "the names say it")]
pub struct Transfer {
    pub stage: usize,
    pub len: usize,
    pub work: Work,
    pub sources: SmallVec<[Location; 2]>,
    pub targets: SmallVec<[Location; 2]>,
}

/// One rank's part of a call. All but the transfers and the counts of bytes is the same on every rank.
#[derive(Debug, Default)]
pub struct Plan {
    /// In the order of their stages.
    pub transfers: Vec<Transfer>,
    /// The length of a chunk.
    pub chunk: usize,
    /// How many lanes have a chunk.
    pub lanes: usize,
    /// The most chunks that a lane has, plus the number of the last stage.
    pub rounds: usize,
    /// The bytes that go to each rank.
    pub sent: [usize; MESH_RANKS],
    /// Those that come from each.
    pub received: [usize; MESH_RANKS],
}

/// The payload that half a mailbox holds.
#[derive(Clone, Copy, Debug)]
pub struct Capacity {
    /// With [`Protocol::LowLatency`], in any mailbox.
    pub low_latency: usize,
    /// With [`Protocol::Simple`], on a GPU.
    pub on_gpu: usize,
    /// And in host memory.
    pub in_host: usize,
    /// Chunks are multiples of this, which every element's size divides.
    pub grain: usize,
}

/// The planner.
#[derive(Clone, Copy, Debug)]
pub struct Mesh {
    size: usize,
    capacity: Capacity,
}

/// A set of ranks, a bit for each.
type Ranks = u32;

struct Planner<'a> {
    task: &'a Task,
    shape: &'a Shape,
    algorithm: Algorithm,
    own: usize,
    size: usize,
    /// A half of a mailbox is cut into *slots* of this length.
    slot: usize,
    /// Whether a rank writes different bytes for each reader, and so has a slot for each in host memory.
    scatters: bool,
    /// It is so short that each reader has a copy, even in host memory. Reads of one line take turns.
    is_tiny: bool,
    plan: Plan,
}

impl Mesh {
    /// For 2 to [`MESH_RANKS`] ranks.
    pub fn new(size: usize, capacity: Capacity) -> Self {
        assert!((2..=MESH_RANKS).contains(&size));
        Self { size, capacity }
    }

    /// The number of ranks.
    pub fn size(&self) -> usize {
        self.size
    }

    /// For a call whose counts every rank knows. `None` if it is too long for the low-latency protocol,
    /// which gives a lane only one chunk.
    pub fn plan(&self, task: &Task, shape: &Shape, own: usize) -> Option<Plan> {
        use Operation::*;
        let (size, Capacity { low_latency, on_gpu, in_host, grain }) = (self.size, self.capacity);
        let is_whole = matches!(task.operation, AllReduce | Reduce | Broadcast);
        let algorithm = match (task.operation, shape.algorithm) {
            // Only a root with several peers to write to gains by having them pass its bytes on.
            (Broadcast, _) if shape.peers.count_of(task.root) < 2 => Algorithm::OneShot,
            (Broadcast | Reduce, Algorithm::Shifted) => Algorithm::TwoShot,
            (_, algorithm) => algorithm,
        };
        let is_split = is_whole && algorithm != Algorithm::OneShot;
        let scatters = is_split || matches!(task.operation, ReduceScatter | Scatter | AllToAll);
        let [on_gpu, in_host] = match shape.protocol {
            Protocol::LowLatency => [low_latency; 2],
            Protocol::Simple => [on_gpu, in_host],
        };
        let slots = [
            (shape.peers.has_any()).then(|| on_gpu / if is_split { 2 } else { 1 }),
            (!shape.peers.has_all(size)).then(|| in_host / if scatters { size } else { 1 }),
        ];
        let slot = slots.into_iter().flatten().min().expect("a pair is one or the other");
        let longest = match (0..size).map(|rank| task.blocks.len(rank)).max().unwrap_or(0) {
            len if is_split => len.div_ceil(size).next_multiple_of(grain),
            len => len,
        };

        let lanes = shape.lanes.min(slot / grain);
        let wanted = longest.div_ceil(lanes * shape.depth).max(1).next_multiple_of(grain);
        let shortest = grain * if is_split { 8 } else { 16 };
        let wanted = wanted.max(longest.next_multiple_of(grain).min(shortest));
        let chunk = wanted.min(slot / lanes / grain * grain);
        let (chunks, last_stage) = (
            longest.div_ceil(chunk).max(1),
            1 + usize::from(is_split) + usize::from(is_split && algorithm == Algorithm::Shifted),
        );
        if shape.protocol == Protocol::LowLatency && chunks > lanes {
            return None;
        }
        let (lanes, rounds) = (lanes.min(chunks), chunks.div_ceil(lanes) + last_stage);
        let plan = Plan { chunk, lanes, rounds, ..Plan::default() };
        let slot = lanes * chunk;
        let is_tiny = !is_split && longest <= 4 * grain && size * slot <= in_host;
        let mut planner =
            Planner { task, shape, algorithm, own, size, slot, scatters, is_tiny, plan };
        match task.operation {
            Barrier => {}
            _ if is_split => planner.in_two_shots(longest),
            _ => planner.in_one_shot(),
        }
        Some(planner.plan)
    }

    /// A call on `f32` for a timing, whose longest buffer has at most `len` bytes.
    pub fn task(&self, operation: Operation, len: usize) -> Task {
        let blocks = if operation == Operation::AllReduce { 1 } else { self.size };
        let blocks = Blocks::Even(len / blocks / 16 * 16);
        Task {
            operation,
            root: 0,
            unit: 4,
            incoming: blocks.clone(),
            blocks,
            private_counts: false,
            in_place: false,
            scales: false,
        }
    }

    /// Has a rank write `len` bytes of its input to one peer's GPU, and no more, to time that link.
    pub fn probe(&self, own: usize, reader: usize, len: usize, lanes: usize) -> Plan {
        let Capacity { on_gpu, grain, .. } = self.capacity;
        let chunk = (on_gpu.min(len) / lanes / grain).max(1) * grain;
        let mailbox = Location::Mailbox { writer: own, reader: Some(reader), offset: 0 };
        let (sources, targets) = ([Location::Input(0)][..].into(), [mailbox][..].into());
        let transfers = vec![Transfer { stage: 0, len, work: Work::Copy, sources, targets }];
        Plan { transfers, chunk, lanes, rounds: len.div_ceil(lanes * chunk), ..Plan::default() }
    }
}

/// Whom the bytes in a slot are for.
#[derive(Clone, Copy)]
enum Addressed {
    ToOne,
    ToAll,
}

impl Planner<'_> {
    /// Each rank begins with another, so that no two write to the same one at first.
    fn others(&self, among: Ranks) -> impl Iterator<Item = usize> + use<> {
        (self.own + 1..self.size).chain(0..self.own).filter(move |rank| among >> rank & 1 == 1)
    }

    /// The ranks with an input, and those with an output.
    fn roles(&self) -> [Ranks; 2] {
        let (all, root) = ((1 << self.size) - 1, 1 << self.task.root);
        match self.task.operation {
            Operation::Broadcast | Operation::Scatter => [root, all],
            Operation::Reduce | Operation::Gather => [all, root],
            _ => [all, all],
        }
    }

    fn is_among(&self, ranks: Ranks) -> bool {
        ranks >> self.own & 1 == 1
    }

    /// What is done to the input on its way out, and to the operands of a result.
    fn works(&self) -> [Work; 2] {
        match self.task.operation {
            Operation::Reduce | Operation::AllReduce | Operation::ReduceScatter => {
                [if self.task.scales { Work::Scale } else { Work::Copy }, Work::Reduce]
            }
            _ => [Work::Copy; 2],
        }
    }

    fn mailbox(&self, writer: usize, reader: usize, addressed: Addressed) -> Location {
        let is_peer = self.shape.peers.has(writer, reader);
        let index = match addressed {
            Addressed::ToOne if is_peer => 0,
            Addressed::ToOne => reader,
            Addressed::ToAll if self.is_tiny && !is_peer => reader,
            Addressed::ToAll if !self.scatters => 0,
            Addressed::ToAll if is_peer => 1,
            Addressed::ToAll => writer,
        };
        Location::Mailbox { writer, reader: is_peer.then_some(reader), offset: index * self.slot }
    }

    fn read(&mut self, writer: usize, addressed: Addressed, len: usize) -> Location {
        self.plan.received[writer] += len;
        self.mailbox(writer, self.own, addressed)
    }

    /// Those who read from host memory share one target.
    fn write(&mut self, readers: Ranks, addressed: Addressed, len: usize) -> Locations {
        let mut targets = Locations::new();
        for reader in self.others(readers) {
            self.plan.sent[reader] += len;
            let target = self.mailbox(self.own, reader, addressed);
            if !targets.contains(&target) {
                targets.push(target);
            }
        }
        targets
    }

    /// Every sender's operand, in rank order. This rank's is at `offset` in its input.
    fn operands(&mut self, offset: usize, addressed: Addressed, len: usize) -> Locations {
        let ([senders, _], own) = (self.roles(), self.own);
        let operand = |rank| match rank == own {
            true => Location::Input(offset),
            false => self.read(rank, addressed, len),
        };
        (0..MESH_RANKS).filter(|rank| senders >> rank & 1 == 1).map(operand).collect()
    }

    fn add(
        &mut self,
        stage: usize,
        len: usize,
        work: Work,
        sources: Locations,
        targets: Locations,
    ) {
        if len > 0 && !targets.is_empty() {
            self.plan.transfers.push(Transfer { stage, len, work, sources, targets });
        }
    }

    /// Writes one source to all the targets at once, or if the shape is shifted to one after the other.
    fn spread(&mut self, stage: usize, len: usize, work: Work, from: Location, targets: Locations) {
        match self.algorithm {
            Algorithm::Shifted => {
                targets.into_iter().for_each(|to| self.add(stage, len, work, one(from), one(to)))
            }
            _ => self.add(stage, len, work, one(from), targets),
        }
    }

    /// Senders write to receivers, and each receiver makes its output of what it reads.
    fn in_one_shot(&mut self) {
        use Operation::*;
        let (task, own, [senders, receivers]) = (self.task, self.own, self.roles());
        let ([giving, taking], own_len) = (self.works(), task.blocks.len(own));
        let addressed = if self.scatters { Addressed::ToOne } else { Addressed::ToAll };
        if self.is_among(senders) && self.scatters {
            for reader in self.others(receivers) {
                let (start, len) = (task.blocks.start(reader), task.blocks.len(reader));
                let target = self.write(1 << reader, addressed, len);
                self.add(0, len, giving, one(Location::Input(start)), target);
            }
        } else if self.is_among(senders) {
            let targets = self.write(receivers, addressed, own_len);
            self.spread(0, own_len, giving, Location::Input(0), targets);
        }
        let input = if self.scatters { task.blocks.start(own) } else { 0 };
        match task.operation {
            _ if !self.is_among(receivers) => {}
            AllGather | Gather | AllToAll => {
                let output = |rank| one(Location::Output(task.blocks.start(rank)));
                self.add(0, own_len, taking, one(Location::Input(input)), output(own));
                for writer in self.others(senders) {
                    let len = task.blocks.len(writer);
                    let source = self.read(writer, addressed, len);
                    self.add(1, len, taking, one(source), output(writer));
                }
            }
            _ => {
                let operands = self.operands(input, addressed, own_len);
                self.add(1, own_len, taking, operands, one(Location::Output(0)));
            }
        }
    }

    /// Each rank makes one share of the result, and writes that to the receivers.
    fn in_two_shots(&mut self, share: usize) {
        let (whole, own, [senders, mut receivers]) =
            (self.task.blocks.len(0), self.own, self.roles());
        let len_of = |rank: usize| whole.saturating_sub(rank * share).min(share);
        let ([giving, taking], has_output) = (self.works(), self.is_among(receivers));
        let output = |rank: usize| Location::Output(rank * share);
        // The root of a broadcast has the result already.
        if self.task.operation == Operation::Broadcast {
            receivers &= !senders;
        }
        for owner in self.others(if self.is_among(senders) { Ranks::MAX } else { 0 }) {
            let mut targets = self.write(1 << owner, Addressed::ToOne, len_of(owner));
            targets.extend((has_output && !self.is_among(receivers)).then(|| output(owner)));
            self.add(0, len_of(owner), giving, one(Location::Input(owner * share)), targets);
        }
        let operands = self.operands(own * share, Addressed::ToOne, len_of(own));
        let mut targets = self.write(receivers, Addressed::ToAll, len_of(own));
        let last_stage = if self.algorithm == Algorithm::Shifted {
            self.add(1, len_of(own), taking, operands, one(output(own)));
            self.spread(2, len_of(own), Work::Copy, output(own), targets);
            3
        } else {
            targets.extend(has_output.then(|| output(own)));
            self.add(1, len_of(own), taking, operands, targets);
            2
        };
        for owner in self.others(if self.is_among(receivers) { Ranks::MAX } else { 0 }) {
            let source = self.read(owner, Addressed::ToAll, len_of(owner));
            self.add(last_stage, len_of(owner), Work::Copy, one(source), one(output(owner)));
        }
    }
}

type Locations = SmallVec<[Location; 2]>;

fn one(location: Location) -> Locations {
    smallvec::smallvec![location]
}
