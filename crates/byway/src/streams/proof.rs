//! The proof of a circle. A route's proof has used the GPU's copy engine, and a kernel's loads and
//! stores can fail where that does not.

use std::time::Duration;

use byway_causes::Cause;
use byway_proto::route::{Fault, Verdict};

use super::circle::Circle;
use super::memory::Page;
use super::parley::{Parley, poll};
use super::track::SPARE;
use crate::clock::Instant;
use crate::error::Result;
use crate::gpu;
use crate::kernels::Enqueuer;
use crate::paths::{Risk, are_streams_parked};
use crate::setup::specimen;

const LARGE: usize = 2 << 20;
/// It runs only while no stream is parked, since a kernel may be queued behind such a stream.
const DEADLINE: Duration = Duration::from_secs(30);

/// Each of `writers` writes a pattern into every other rank's window and reads it back, and then the
/// owner reads it. Returns the ranks with which that failed here.
pub(super) fn prove(
    parley: &Parley,
    circle: &Circle,
    writers: &[usize],
) -> Result<Vec<(usize, Fault)>> {
    let (core, own) = (parley.core, parley.own);
    let (len, seed) = (LARGE.min(circle.window_len / circle.cards.len()), fastrand::u64(..));
    let page = Page::private(core.context, 2 * len).map(|page| core.janitor.adopt(page));
    let risk = Risk::take();
    let check = |at: usize, owner: usize, writer: usize, seed: u64| {
        let (seed, slice) = (seed ^ owner as u64, circle.windows[owner] + (writer * len) as u64);
        let pass = |page: &Page| {
            if writer == own {
                page.mapping().write(0, &specimen::pattern(seed, len));
                copy(parley, slice, page.address(0), len)?;
            }
            copy(parley, page.address(len), slice, len)?;
            let mut arrived = vec![0; len];
            page.mapping().read(len, &mut arrived);
            specimen::compare(seed, &arrived)
                .map_err(|fault| fault.because(Cause::P2pSilentFailure))
        };
        page.as_ref()
            .map_err(Fault::clone)
            .and_then(|page| pass(page))
            .err()
            .map(|fault| (at, fault))
    };
    let written = parley.others().filter(|_| writers.contains(&own));
    let mut faults: Vec<_> = written.filter_map(|at| check(at, at, own, seed)).collect();
    let seeds = parley.swap(seed)?;
    let read = parley.others().filter(|at| writers.contains(at));
    faults.extend(read.filter_map(|at| check(at, own, at, seeds[at])));
    drop(risk);
    // After a failure kernels move nothing, which is no evidence against a path.
    core.check()?;
    Ok(faults)
}

/// Copies by a kernel, and waits for it.
fn copy(parley: &Parley, to: u64, from: u64, len: usize) -> Result<(), Fault> {
    let core = parley.core;
    let (stream, done) = core
        .context
        .stream()
        .and_then(|stream| Ok((stream, core.context.event()?)))
        .map_err(gpu::fault)?;
    let _snapshot = core.tracks[SPARE].lock();
    let mut step = core.step(SPARE);
    step.add_copy(to, from, len);
    // SAFETY: both ranges are the circle's or the proof's, which outlive the wait below, or are
    // leaked once the context is wedged.
    let enqueued = unsafe { Enqueuer::new(&stream, &core.kernels) }.step(&step);
    let (mut outcome, mut since) =
        (enqueued.and_then(|()| stream.record(&done)).map(|()| false), Instant::now());
    poll(core.timeout.max(DEADLINE), || {
        outcome = outcome.and_then(|_| done.is_done());
        if are_streams_parked() {
            since = Instant::now();
        }
        outcome != Ok(false) || since.elapsed() > DEADLINE
    });
    if outcome.map_err(gpu::fault)? {
        return Ok(());
    }
    core.context.wedge();
    let evidence = format!("a kernel that copies {len} bytes did not finish in {DEADLINE:?}");
    Err(Fault::new(Verdict::TimedOut, evidence).because(Cause::P2pSilentFailure))
}
