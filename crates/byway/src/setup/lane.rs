//! Makes and proves a pair's lane, and gives it to the wire.

use std::sync::Arc;
use std::time::Duration;

use byway_proto::route::{Fault, Verdict};

use super::deadline::ROUND;
use super::host_route::LARGE;
use super::specimen::{compare, pattern};
use super::trial::{HOST_DEADLINE, SMALL, Trial};
use crate::clock::Instant;
use crate::error::Result;
use crate::paths::rdma::{Lane, Tie};

/// Between two looks at a queue that is not yet the engine's.
pub(super) const PAUSE: Duration = Duration::from_micros(50);

/// Both ranks know the lane by `number`.
pub(super) fn open(trial: &Trial, tie: &Arc<Tie>, number: u32) -> Result<Result<(), Fault>> {
    let here = |fault| trial.here(fault);
    let (lane, seed) = (Lane::open(tie).map_err(here), fastrand::u64(..));
    let told = trial.agree(lane.as_ref().map(|lane| (lane.name(), seed)).map_err(Fault::clone))?;
    let (mut lane, (name, expected)) = match (told, lane) {
        (Ok([_, theirs]), Ok(lane)) => (lane, theirs),
        (Err(fault), _) | (_, Err(fault)) => return Ok(Err(fault)),
    };
    if let Err(fault) = trial.agree(lane.connect(name).map_err(here))? {
        return Ok(Err(fault));
    }
    for len in [SMALL, LARGE] {
        if let Err(fault) = exchange(trial, &mut lane, &pattern(seed, len), expected)? {
            return Ok(Err(fault));
        }
    }
    let mut engine = trial.shared.lock();
    engine.attach_lane(trial.peer, Box::new(lane), number)?;
    // The peer's first word on it is on its way. The route's first messages should not overtake that.
    trial.shared.wait(engine, Some(trial.peer), HOST_DEADLINE, |engine| {
        (!engine.awaits_lane(trial.peer)).then_some(())
    });
    Ok(Ok(()))
}

/// Sends `bytes`, and checks as many of the peer's against the pattern that is `expected`.
fn exchange(
    trial: &Trial,
    lane: &mut Lane,
    bytes: &[u8],
    expected: u64,
) -> Result<Result<(), Fault>> {
    let (len, mut arrived, mut sent, mut got) = (bytes.len(), vec![0; bytes.len()], 0, 0);
    let mut round = |is_last: bool| {
        let end = Instant::now() + ROUND;
        while sent < len || got < len {
            match (lane.send(&[&bytes[sent..]])?, lane.receive(&mut arrived[got..])?) {
                (0, 0) if Instant::now() <= end => std::thread::sleep(PAUSE),
                (0, 0) if !is_last => return Ok(None),
                (0, 0) => {
                    let evidence =
                        format!("only {got} of {len} bytes came in time through registered slots");
                    return Err(Fault::new(Verdict::TimedOut, evidence));
                }
                (out, back) => (sent, got) = (sent + out, got + back),
            }
        }
        compare(expected, &arrived).map(Some)
    };
    let work = |is_last| round(is_last).map_err(|fault| trial.here(fault)).transpose();
    Ok(trial.agree_within(HOST_DEADLINE, work)?.map(drop))
}
