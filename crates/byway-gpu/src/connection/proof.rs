//! The proof of a GPU connection. A route's proof has used the GPU's copy engine, and a kernel's loads and
//! stores can fail where that does not.
//!
//! A kernel writes the pattern into the other rank's staging buffer and reads it back. Then a kernel of
//! that rank's reads it, if need be after a NIC has moved it there. Private host memory needs no other
//! rank, and is proved once for each context.

use std::sync::Mutex;
use std::time::Duration;

use byway_base::clock::Instant;
use byway_base::error::Result;
use byway_base::thread::Locked;
use byway_base::wait;
use byway_causes::Cause;
use byway_proto::route::{Fault, Verdict};
use byway_sys::cuda::Context;
use byway_transport::memory::gate::{NoFrees, are_streams_parked};
use byway_transport::paths::Transfers;
use byway_transport::proof::{Carrier, Outcome, Proof, ROUND, compare, pattern};
use byway_transport::{Handler, gpu};

use super::exchange::SetupExchange;
use super::{GpuConnection, Placement};
use crate::device::{ABORT, Device};
use crate::page::Page;

const LARGE: usize = 2 << 20;
/// A kernel's deadline counts only time in which no stream is parked, since the kernel may be queued behind one.
const DEADLINE: Duration = Duration::from_secs(30);

struct KernelCarrier<'a> {
    device: &'a Device,
    connection: &'a GpuConnection,
    /// The other rank's place in the connection, and its index in the engine.
    other: (usize, usize),
    /// Whether this rank's kernels write to the other's buffer, and the other's to this one's.
    writes: [bool; 2],
    is_stuck: bool,
    seed: u64,
    by_nic: Option<Box<dyn Transfers + 'a>>,
}

/// That kernels can write and read pinned memory. A group's first call runs it, since a kernel may later be
/// queued behind a stream that waits for the very rank whose connection is being set up.
pub(crate) fn prove_host_memory(device: &Device) -> Result<(), Fault> {
    static PROVED: Mutex<Vec<&Context>> = Mutex::new(Vec::new());
    if !PROVED.locked().contains(&device.context()) {
        let (page, _no_frees) = (Page::private(device.context(), LARGE)?, NoFrees::begin());
        write(device, page.address(0), fastrand::u64(..), LARGE)?;
        PROVED.locked().push(device.context());
    }
    Ok(())
}

/// Both ranks call it, and get the same verdict. One whose last proof `is_stuck` runs no kernel.
pub(super) fn prove(
    device: &Device,
    exchange: &SetupExchange,
    connection: &GpuConnection,
    at: usize,
    writes: [bool; 2],
    is_stuck: bool,
) -> Result<Result<(), Fault>> {
    if writes == [false; 2] {
        return Ok(Ok(()));
    }
    let (swap, ranks) = (
        |said: &[u8]| exchange.swap(at, said),
        [exchange.own(), at].map(|it| exchange.rank_at(it)),
    );
    let mut carrier = KernelCarrier {
        device,
        connection,
        other: (at, exchange.index_at(at)),
        writes,
        is_stuck,
        seed: 0,
        by_nic: None,
    };
    let (len, _no_frees) =
        (LARGE.min(connection.staging_len / connection.peers.len()), NoFrees::begin());
    let outcome =
        Proof::new(&swap, ranks, exchange.own() < at).transfer(&mut carrier, len, DEADLINE);
    carrier.by_nic.map(Transfers::end);
    // After a failure kernels move nothing, which is no evidence against a path. The proxy soon says why.
    wait::until(DEADLINE, || device.status().get(ABORT) == 0 || device.group().check().is_err());
    device.group().check()?;
    let cause = (connection.placement == Placement::Gpu).then_some(Cause::P2pSilentFailure);
    Ok(outcome?.map(drop).map_err(|fault| match fault.verdict {
        Verdict::Corrupted | Verdict::TimedOut => fault.because(cause),
        _ => fault,
    }))
}

impl Carrier for KernelCarrier<'_> {
    fn prepare(&mut self, seed: u64, len: usize) -> Result<(), Fault> {
        self.seed = seed;
        if self.is_stuck {
            return Err(Fault::new(
                Verdict::NotTestable,
                "a kernel of an earlier proof has not finished",
            ));
        }
        let theirs = self.connection.staging[self.other.0] + (self.connection.own * len) as u64;
        if self.writes[0] { write(self.device, theirs, seed, len) } else { Ok(()) }
    }

    fn carry(&mut self, expected: u64, len: usize, is_last: bool) -> Option<Outcome> {
        let (connection, (other, index)) = (self.connection, self.other);
        if connection.placement == Placement::Nic {
            let transfers = self.by_nic.get_or_insert_with(|| {
                let places = [(other, connection.own), (connection.own, other)];
                // SAFETY: no stream has the connection yet, and `prove` ends the transfers.
                unsafe {
                    let regions =
                        places.map(|(owner, writer)| connection.lend(owner, writer * len, len));
                    self.device.group().engine().begin_transfers(
                        index,
                        self.seed ^ expected,
                        connection.path(),
                        regions,
                    )
                }
            });
            (transfers.wait(ROUND) || is_last).then_some(())?;
            if let Some(error) = self.by_nic.take()?.end().pop() {
                return Some(Err(error
                    .fault()
                    .cloned()
                    .unwrap_or_else(|| Fault::new(Verdict::TimedOut, error.to_string()))));
            }
        }
        let own = connection.arrivals(connection.path) + (other * len) as u64;
        Some(
            if self.writes[1] { check(self.device, own, expected, len) } else { Ok(()) }
                .map(|()| Duration::ZERO),
        )
    }
}

fn with_page(device: &Device, work: impl FnOnce(&Page) -> Result<(), Fault>) -> Result<(), Fault> {
    let mut spare = device.lock_spare();
    let page = spare.take().map_or_else(|| Page::private(device.context(), LARGE), Ok)?;
    work(spare.insert(page))
}

/// Writes at most `LARGE` bytes by a kernel.
pub(crate) fn fill(device: &Device, to: u64, bytes: &[u8]) -> Result<(), Fault> {
    with_page(device, |page| {
        page.mapping().write(0, bytes);
        copy(device, to, page.address(0), bytes.len())
    })
}

/// Writes a pattern by a kernel, and checks it.
fn write(device: &Device, to: u64, seed: u64, len: usize) -> Result<(), Fault> {
    fill(device, to, &pattern(seed, len))?;
    check(device, to, seed, len)
}

/// Reads by a kernel, and compares.
fn check(device: &Device, from: u64, seed: u64, len: usize) -> Result<(), Fault> {
    with_page(device, |page| {
        let mut arrived = vec![0; len];
        page.mapping().write(0, &arrived);
        copy(device, page.address(0), from, len)?;
        page.mapping().read(0, &mut arrived);
        compare(seed, &arrived)
    })
}

/// Copies by a kernel, and waits for it.
fn copy(device: &Device, to: u64, from: u64, len: usize) -> Result<(), Fault> {
    let context = device.context();
    let (stream, done) =
        context.stream().and_then(|it| Ok((it, context.event()?))).map_err(gpu::fault)?;
    let mut step = device.spare_step();
    step.add_copy(to, from, len);
    // SAFETY: both ranges are the connection's or the proof's, which outlive the wait below, or are
    // leaked once the context is wedged.
    let enqueued = unsafe { device.enqueuer(&stream) }.step(&step);
    let (mut outcome, mut since) =
        (enqueued.and_then(|()| stream.record(&done)).map(|()| false), Instant::now());
    wait::until(device.group().timeout().max(DEADLINE), || {
        outcome = outcome.and_then(|_| done.is_done());
        if are_streams_parked() {
            since = Instant::now();
        }
        outcome != Ok(false) || since.elapsed() > DEADLINE
    });
    if outcome.map_err(gpu::fault)? {
        return Ok(());
    }
    context.wedge();
    Err(Fault::new(
        Verdict::TimedOut,
        format!("a kernel that copies {len} bytes did not finish in {DEADLINE:?}"),
    ))
}
