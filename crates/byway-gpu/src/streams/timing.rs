//! Times a mesh's shapes at its set-up, with all ranks at once and by the GPUs' own clocks.

use std::time::Duration;

use byway_base::clock::Instant;
use byway_base::error::{Error, ErrorKind, Result};
use byway_base::log::Level;
use byway_base::wait;
use byway_engine::collective::{Element, Reduction};
use byway_proto::Malformed;
use byway_proto::collective::Operation;
use byway_proto::stream::{
    Algorithm, PeerAccess, Protocol, Shape, Shapes, TIMED_LENS, Timer, Trial,
};
use byway_sys::cuda::{Event, GpuMemory, Stream};
use byway_transport::memory::gate::{Enqueuing, NoFrees};
use byway_transport::memory::{Deferred, deferred};
use serde::{Deserialize, Serialize};

use super::Options;
use super::mesh::MeshCollectives;
use super::release::RELEASE_TIME;
use crate::connection::{Peer, SetupExchange};
use crate::device::{ABORT, Device, driver_error, setup_error};
use crate::kernels::Arithmetic;
use crate::kernels::mesh::Collective;
use crate::page::Page;

/// No new size is begun after this long.
const BUDGET: Duration = Duration::from_millis(400);
/// Ranks whose empty call takes this many microseconds take turns on a GPU, and timings would mean nothing.
const TAKING_TURNS: f64 = 100.0;
/// How often a trial is run: a short one, and one from `LONG` bytes. The median counts.
const REPEATS: [usize; 2] = [7, 3];
const LONG: usize = 4 << 20;
/// The bytes that time a link.
const PROBE: usize = 2 << 20;
/// The page has a gate, and then the time at which each launch has ended.
const PAGE_LEN: usize = 8 << 10;

/// What a rank brings.
#[derive(Serialize, Deserialize)]
struct Limits {
    most_lanes: usize,
    /// Of its buffer for the trials.
    len: usize,
    /// The protocol and the algorithm that the program has fixed.
    fixed: Option<[u8; 2]>,
}

struct Timing<'a> {
    device: &'a Device,
    mesh: &'a MeshCollectives,
    exchange: SetupExchange<'a>,
    stream: &'a Stream,
    end: Event,
    page: Page,
    buffer: Option<Deferred<GpuMemory>>,
    most_lanes: usize,
    began: Instant,
    is_late: bool,
}

/// Gives the mesh its shapes. The proxy must be watching it, since these are calls like any other.
pub(super) fn choose_shapes(
    device: &Device,
    mesh: &MeshCollectives,
    peers: &[Peer],
    stream: &Stream,
    options: &Options,
) -> Result<()> {
    let (context, group, connection) = (device.context(), device.group(), mesh.connection());
    let (exchange, own) =
        (SetupExchange::new(group, mesh.members(), 0), connection.mailboxes().own);
    let sharers = peers.iter().filter(|it| it.gpu() == peers[own].gpu()).count();
    let most_lanes = device.resident_blocks(sharers.max(2));
    // In one hardware queue, a rank's second launch would hold up another's first, which its own first waits for.
    let in_context =
        peers.iter().filter(|it| it.is_in_this_process() && it.gpu() == peers[own].gpu());
    let has_a_queue = in_context.count() <= hardware_queues();
    let mut lens = TIMED_LENS.into_iter().rev().take_while(|&len| has_a_queue && len >= PROBE);
    let buffer = lens.find_map(|len| Some((len, Deferred::new(context.alloc(len).ok()?))));
    let (len, fixed) =
        (buffer.as_ref().map_or(0, |it| it.0), options.shape.map(|it| [it.0 as u8, it.1 as u8]));
    let all = exchange.all_gather(Limits { most_lanes, len, fixed })?;
    let least = |of: fn(&Limits) -> usize| all.iter().map(of).min().expect("there are ranks");
    let (most_lanes, len) = (least(|it| it.most_lanes).max(1), least(|it| it.len));

    let mut shapes = Shapes::untimed(mesh.planner(), connection.proved(), most_lanes);
    if let Some((protocol, algorithm)) =
        options.shape.filter(|_| all.iter().all(|it| it.fixed == fixed))
    {
        shapes.fix(protocol, algorithm);
    } else if len > 0 {
        let mut timing = Timing {
            device,
            mesh,
            exchange,
            stream,
            end: context.event().map_err(driver_error)?,
            page: Page::private(context, PAGE_LEN).map_err(setup_error)?,
            buffer: buffer.map(|it| it.1),
            most_lanes,
            began: Instant::now(),
            is_late: false,
        };
        if timing.time_an_empty_call()? < TAKING_TURNS {
            shapes.tune(&mut timing, connection.has_host_mailboxes(), len)?;
        }
    }
    if shapes.choices().all(|(.., shape)| shape.peers.has_all(peers.len())) {
        connection.unpin_host_mailboxes();
    }
    for (operation, len, shape) in shapes.choices().filter(|_| own == 0) {
        let log = device.log();
        log.say(Level::Debug, format_args!("between GPUs, {operation:?} of {len} bytes: {shape}"));
    }
    mesh.set_shapes(shapes);
    deferred::flush_if_quiet();
    Ok(())
}

/// How many hardware queues the driver gives a context.
fn hardware_queues() -> usize {
    let set = std::env::var("CUDA_DEVICE_MAX_CONNECTIONS").ok().and_then(|it| it.parse().ok());
    set.unwrap_or(8).max(1)
}

impl Timing<'_> {
    fn own(&self) -> usize {
        self.exchange.own()
    }

    fn address(&self) -> u64 {
        self.buffer.as_ref().expect("every rank has one").address()
    }

    fn shape(&self, protocol: Protocol) -> Shape {
        let (peers, algorithm) = (self.mesh.connection().proved(), Algorithm::OneShot);
        Shape { protocol, algorithm, peers, lanes: self.most_lanes.min(8), depth: 1 }
    }

    /// The call is made in place.
    fn parameter(&self, (task, shape): &Trial) -> Collective {
        let plan = self.mesh.planner().plan(task, shape, self.own()).expect("it fits");
        let is_sum = task.operation == Operation::AllReduce;
        let input = self.address() + if is_sum { 0 } else { task.blocks.start(self.own()) as u64 };
        let mut parameter = self.mesh.parameter(&plan, shape, [input, self.address()]);
        let (element, reduction) = (Element::F32, Reduction::Sum);
        parameter.compute(&Arithmetic {
            element,
            reduction,
            scales: false,
            multiplier: None,
            divisor: None,
        });
        parameter
    }

    fn barrier(&self) -> Collective {
        self.parameter(&(
            self.mesh.planner().task(Operation::Barrier, 0),
            self.shape(Protocol::LowLatency),
        ))
    }

    fn time_an_empty_call(&mut self) -> Result<f64> {
        let own = self.run(&[(self.barrier(), REPEATS[1])])?;
        Ok(self.slowest(own)?[0])
    }

    /// Runs each so many times, once every rank has enqueued them all. Returns their median microseconds.
    fn run(&self, launches: &[(Collective, usize)]) -> Result<Vec<f64>> {
        let repeated =
            launches.iter().flat_map(|(it, count)| std::iter::repeat_n(it.clone(), *count));
        let all = Vec::from_iter([self.barrier(), self.barrier()].into_iter().chain(repeated));
        let (clock, _no_frees) = (|nth: usize| 8 + 8 * nth, NoFrees::begin());
        assert!(clock(all.len()) <= PAGE_LEN);
        self.page.set(0, 0);
        let enqueued = {
            // SAFETY: the kernels use only the mesh's memory and this timing's, whose frees wait for them.
            let (mut out, _enqueuing) =
                (unsafe { self.device.enqueuer(self.stream) }, Enqueuing::begin());
            all.into_iter().enumerate().try_for_each(|(nth, mut launch)| {
                launch.time(
                    self.page.address(clock(nth)),
                    if nth == 0 { self.page.address(0) } else { 0 },
                );
                out.collective(launch)
            })
        };
        self.page.set(0, 1);
        let (group, mut ended) = (
            self.device.group(),
            enqueued.and_then(|()| self.stream.record(&self.end)).map(|()| false),
        );
        let mut has_ended = || {
            ended = ended.and_then(|_| self.end.is_done());
            ended != Ok(false)
        };
        // If a rank stays away, the proxy fails the group, and that ends the kernels if they have begun.
        wait::until(group.timeout().saturating_add(RELEASE_TIME), || {
            has_ended() || self.device.status().get(ABORT) != 0
        });
        wait::until(RELEASE_TIME, has_ended);
        if !ended.map_err(driver_error)? {
            let text = "the GPU has not run the kernels that time the group's collectives, perhaps since they are queued behind a stream that waits";
            return Err(group.fail(Error::new(ErrorKind::Timeout, text)));
        }
        let mut times =
            (2..).map(|nth| self.page.get(clock(nth)).wrapping_sub(self.page.get(clock(nth - 1))));
        let median = |&(_, count): &(_, usize)| {
            let mut own = Vec::from_iter(times.by_ref().take(count));
            *own.select_nth_unstable(count / 2).1 as f64 / 1e3
        };
        Ok(launches.iter().map(median).collect())
    }

    /// By rank, what each has found. After a failure of the group this fails, so no such time is used.
    fn share(&mut self, own: Vec<f64>) -> Result<Vec<Vec<f64>>> {
        let count = own.len();
        let all = self.exchange.all_gather((own, self.began.elapsed() > BUDGET))?;
        if let Some(at) = all.iter().position(|it| it.0.len() != count) {
            return Err(Error::malformed(
                self.exchange.rank_at(at),
                Malformed("timings of other calls"),
            ));
        }
        self.is_late = all.iter().any(|it| it.1);
        Ok(all.into_iter().map(|it| it.0).collect())
    }

    fn slowest(&mut self, own: Vec<f64>) -> Result<Vec<f64>> {
        let all = self.share(own)?;
        Ok((0..all[0].len()).map(|at| all.iter().map(|it| it[at]).fold(0.0, f64::max)).collect())
    }
}

impl Timer for Timing<'_> {
    type Error = Error;

    fn time(&mut self, trials: &[Trial]) -> Result<Vec<f64>> {
        let repeats = |(task, _): &Trial| REPEATS[usize::from(task.blocks.len(0) >= LONG)];
        let own =
            self.run(&Vec::from_iter(trials.iter().map(|it| (self.parameter(it), repeats(it)))))?;
        let (times, log) = (self.slowest(own)?, self.device.log());
        for ((task, shape), time) in trials.iter().zip(&times).filter(|_| self.own() == 0) {
            let (operation, len) = (task.operation, task.blocks.len(0));
            log.say(
                Level::Debug,
                format_args!("{operation:?} of {len} bytes took {time:.1} µs as {shape}"),
            );
        }
        Ok(times)
    }

    /// In each step every rank writes to the one that is so many further on.
    fn time_links(&mut self, pairs: &PeerAccess) -> Result<Vec<Vec<f64>>> {
        let (own, size, shape) =
            (self.own(), self.mesh.members().len(), self.shape(Protocol::Simple));
        let mut launches = Vec::new();
        for reader in (own + 1..size).chain(0..own) {
            let len = if pairs.has(own, reader) { PROBE } else { 0 };
            let plan = self.mesh.planner().probe(own, reader, len, shape.lanes);
            let mut probe = self.mesh.parameter(&plan, &shape, [self.address(); 2]);
            probe.isolate(self.mesh.spare_state());
            launches.extend([(probe, REPEATS[1]), (self.barrier(), 1)]);
        }
        let mut by_reader = vec![0.0];
        by_reader.extend(self.run(&launches)?.into_iter().step_by(2));
        by_reader.rotate_right(own);
        self.share(by_reader)
    }

    fn is_out_of_time(&self) -> bool {
        self.is_late
    }
}
