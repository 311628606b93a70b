//! Chooses a [mesh](super::mesh)'s shape for each size of call, from timings with all ranks at once.
//!
//! Every rank is given the same timings, so all ask for the same trials and make the same choices.

use super::mesh::{Mesh, Plan};
use super::shape::{Algorithm, PeerAccess, Protocol, Shape};
use crate::collective::{Operation, Task};

/// The lengths that are timed: of an all-reduce's buffer, and of an all-gather's output.
pub const TIMED_LENS: [usize; 8] =
    [1 << 10, 8 << 10, 32 << 10, 128 << 10, 512 << 10, 2 << 20, 8 << 20, 32 << 20];
/// The length at which placements are compared.
const PLACED_LEN: usize = 2 << 20;
/// A later candidate, which has more blocks or loads the host's memory, must take less than this share of
/// an earlier one's time.
const WORTHWHILE: f64 = 0.96;
/// Once a call takes this many microseconds, longer ones are taken to behave like it.
const LONG: f64 = 1500.0;

/// A call to be timed.
pub type Trial = (Task, Shape);

/// Whatever runs the trials.
pub trait Timer {
    /// Why it could not.
    type Error;

    /// The slowest rank's microseconds for each.
    fn time(&mut self, trials: &[Trial]) -> Result<Vec<f64>, Self::Error>;

    /// By writer and reader, the microseconds that some fixed number of bytes take between these pairs.
    fn time_links(&mut self, pairs: &PeerAccess) -> Result<Vec<Vec<f64>>, Self::Error>;

    /// Whether the set-up has had as long as it should take.
    fn is_out_of_time(&self) -> bool;
}

/// A shape for every call.
#[derive(Clone, Debug)]
pub struct Shapes {
    mesh: Mesh,
    /// The pairs that have been proved. Only they can carry the low-latency protocol.
    proved: PeerAccess,
    most_lanes: usize,
    /// For each of the `TIMED_LENS`: calls that can be made in two shots, and the others. The last is simple.
    tables: [[Shape; TIMED_LENS.len()]; 2],
}

/// The call that stands for each table.
const TIMED: [Operation; 2] = [Operation::AllReduce, Operation::AllGather];

impl Shapes {
    /// What serves where nothing can be timed. Between two ranks one shot moves no more bytes than two, and
    /// waits once.
    pub fn untimed(mesh: Mesh, proved: PeerAccess, most_lanes: usize) -> Self {
        let in_one_shot = |len| len <= 8 << 10 || mesh.size() == 2;
        let table = TIMED_LENS.map(|len| Shape {
            protocol: if len <= 32 << 10 { Protocol::LowLatency } else { Protocol::Simple },
            algorithm: if in_one_shot(len) { Algorithm::OneShot } else { Algorithm::TwoShot },
            peers: proved,
            lanes: (len >> 13).clamp(1, 8).min(most_lanes),
            depth: 1,
        });
        Self { mesh, proved, most_lanes, tables: [table; 2] }
    }

    /// Makes every call use this protocol and algorithm, where it can.
    pub fn fix(&mut self, protocol: Protocol, algorithm: Algorithm) {
        for table in &mut self.tables {
            table.iter_mut().for_each(|it| *it = Shape { protocol, algorithm, depth: 1, ..*it });
            table[TIMED_LENS.len() - 1].protocol = Protocol::Simple;
        }
    }

    /// The shape of a call, and one rank's part in it.
    pub fn plan(&self, task: &Task, own: usize) -> (Shape, Plan) {
        let (table, len) = match task.operation {
            Operation::AllReduce | Operation::Reduce | Operation::Broadcast => {
                (0, task.blocks.len(0))
            }
            _ => (1, (0..self.mesh.size()).map(|rank| task.blocks.len(rank)).sum()),
        };
        let nearest = TIMED_LENS[..TIMED_LENS.len() - 1].partition_point(|&it| 2 * it < len);
        let plan = |at: usize| {
            let mut shape = self.tables[table][at];
            if len > TIMED_LENS[at] && at < TIMED_LENS.len() - 1 {
                shape.lanes =
                    shape.lanes.max(self.tables[table][at + 1].lanes.min(2 * shape.lanes));
            }
            Some((shape, self.mesh.plan(task, &shape, own)?))
        };
        (nearest..TIMED_LENS.len())
            .find_map(plan)
            .expect("the last is simple, which takes any length")
    }

    /// Each timed call with its length and its shape.
    pub fn choices(&self) -> impl Iterator<Item = (Operation, usize, Shape)> {
        let rows =
            |(call, table)| TIMED_LENS.into_iter().zip(table).map(move |(a, b)| (call, a, b));
        TIMED.into_iter().zip(self.tables).flat_map(rows)
    }

    /// Times the placements, and then the shapes from the shortest call up to `longest`.
    /// `has_host` says whether pairs with peer access could go through host memory instead.
    pub fn tune<T: Timer>(
        &mut self,
        timer: &mut T,
        has_host: bool,
        longest: usize,
    ) -> Result<(), T::Error> {
        let placed = self.place(timer, has_host)?;
        for shape in self.tables.iter_mut().flatten().filter(|it| it.protocol == Protocol::Simple) {
            *shape = Shape { lanes: shape.lanes, ..placed };
        }
        // By table, the best of each protocol and algorithm that is still worth trying.
        let mut candidates =
            [self.first_candidates(placed, true), self.first_candidates(placed, false)];
        for (at, &len) in TIMED_LENS.iter().enumerate().filter(|(_, len)| **len <= longest) {
            for (table, candidates) in candidates.iter_mut().enumerate() {
                if candidates.is_empty() || timer.is_out_of_time() {
                    continue;
                }
                let task = self.mesh.task(TIMED[table], len);
                let timed = self.time(timer, &task, self.variants(candidates, len))?;
                let (best, least) = fastest(&timed).expect("a simple shape always stays");
                let kept = |candidate: &Shape| {
                    let (shape, time) =
                        fastest(timed.iter().filter(|it| is_same_method(&it.0, candidate)))?;
                    stays(&shape, time / least, &best).then_some(shape)
                };
                *candidates = candidates.iter().filter_map(kept).collect();
                self.tables[table][at] = best;
                if best.protocol == Protocol::Simple && len >= PLACED_LEN {
                    self.tables[table][at..].fill(best);
                }
                if least > LONG {
                    candidates.clear();
                }
            }
        }
        let fallback = Shape { lanes: self.most_lanes.min(8), ..placed };
        let lasts = self.tables.iter_mut().map(|table| &mut table[TIMED_LENS.len() - 1]);
        lasts.filter(|it| it.protocol != Protocol::Simple).for_each(|it| *it = fallback);
        Ok(())
    }

    /// Compares a long all-reduce with peer access for all pairs that have it, for the fast ones, and for none.
    fn place<T: Timer>(&self, timer: &mut T, has_host: bool) -> Result<Shape, T::Error> {
        let (size, mut placements) = (self.mesh.size(), vec![self.proved]);
        if has_host && self.proved.has_any() {
            let times = timer.time_links(&self.proved)?;
            let pairs = (0..size).flat_map(|a| (0..size).map(move |b| (a, b)));
            let proved = pairs.filter(|&(a, b)| self.proved.has(a, b));
            let least = proved.map(|(a, b)| times[a][b].max(times[b][a])).fold(f64::MAX, f64::min);
            let is_fast = |a, b| self.proved.has(a, b) && times[a][b] <= 2.0 * least;
            placements.extend([PeerAccess::new(size, is_fast), PeerAccess::default()]);
            placements.dedup();
        }
        let shapes = placements.into_iter().flat_map(|peers| {
            let shifts = (size > 2 && peers.has_any()).then_some(Algorithm::Shifted);
            let (protocol, lanes) = (Protocol::Simple, self.most_lanes.min(8));
            let algorithms = [Algorithm::TwoShot].into_iter().chain(shifts);
            algorithms.map(move |algorithm| Shape { protocol, algorithm, peers, lanes, depth: 2 })
        });
        let shapes = Vec::from_iter(shapes);
        if let [only] = shapes[..] {
            return Ok(only);
        }
        let timed = self.time(timer, &self.mesh.task(Operation::AllReduce, PLACED_LEN), shapes)?;
        Ok(fastest(&timed).expect("there are several").0)
    }

    fn first_candidates(&self, placed: Shape, has_two_shots: bool) -> Vec<Shape> {
        let simple = Shape { lanes: 1, depth: 1, ..placed };
        // Its blocks are not tuned, since it is soon over unless it has to wait.
        let (protocol, peers, lanes) = (Protocol::LowLatency, self.proved, self.most_lanes.min(32));
        let quick = Shape { protocol, peers, lanes, ..simple };
        let in_one = |shape| Shape { algorithm: Algorithm::OneShot, ..shape };
        match has_two_shots {
            true => {
                let in_two = Shape { algorithm: Algorithm::TwoShot, ..quick };
                vec![in_one(quick), in_two, in_one(simple), simple]
            }
            false => vec![in_one(quick), simple],
        }
    }

    /// Each simple candidate with up to four times its blocks, the fewest first.
    fn variants(&self, candidates: &[Shape], len: usize) -> Vec<Shape> {
        let mut shapes = Vec::new();
        for (candidate, factor) in
            candidates.iter().flat_map(|it| [1, 2, 4].map(|factor| (it, factor)))
        {
            let factor = if candidate.protocol == Protocol::Simple { factor } else { 1 };
            let lanes = self.most_lanes.min(factor * candidate.lanes);
            let is_deep = candidate.protocol == Protocol::Simple && len >= 512 << 10;
            let depths = if is_deep { &[1, 2, 4][..] } else { &[1] };
            shapes.extend(depths.iter().map(|&depth| Shape { lanes, depth, ..*candidate }));
        }
        shapes.sort_by_key(|shape| (shape.protocol == Protocol::Simple, shape.lanes));
        shapes
    }

    /// Leaves out the shapes that cannot take the call, and those that repeat another.
    fn time<T: Timer>(
        &self,
        timer: &mut T,
        task: &Task,
        shapes: Vec<Shape>,
    ) -> Result<Vec<(Shape, f64)>, T::Error> {
        let mut trials = Vec::<Trial>::new();
        for shape in shapes.into_iter().filter(|it| self.mesh.plan(task, it, 0).is_some()) {
            if trials.iter().all(|(_, known)| *known != shape) {
                trials.push((task.clone(), shape));
            }
        }
        let times = timer.time(&trials)?;
        Ok(trials.into_iter().map(|(_, shape)| shape).zip(times).collect())
    }
}

fn is_same_method(a: &Shape, b: &Shape) -> bool {
    (a.protocol, a.algorithm) == (b.protocol, b.algorithm)
}

/// Whether a shape that took `ratio` times the best's time may yet win at a greater length. One that moves
/// more bytes than the best can only fall further behind.
fn stays(shape: &Shape, ratio: f64, best: &Shape) -> bool {
    let is_leaner = |a: &Shape, b: &Shape| {
        (a.protocol == Protocol::Simple && b.protocol != Protocol::Simple)
            || (a.algorithm != Algorithm::OneShot && b.algorithm == Algorithm::OneShot)
    };
    ratio < 1.3 || is_leaner(shape, best)
}

/// The first that is nearly as fast as any.
fn fastest<'a>(timed: impl IntoIterator<Item = &'a (Shape, f64)> + Clone) -> Option<(Shape, f64)> {
    let least = timed.clone().into_iter().map(|it| it.1).fold(f64::MAX, f64::min);
    timed.into_iter().copied().find(|it| WORTHWHILE * it.1 <= least)
}
