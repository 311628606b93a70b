//! Makes and proves a pair's lane, and gives it to the wire.

use std::sync::Arc;
use std::time::{Duration, Instant};

use byway_proto::route::{Fault, Verdict};

use super::host_route::LARGE;
use super::specimen::{compare, pattern};
use super::trial::{HOST_DEADLINE, SMALL, Trial};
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
        let arrived = exchange(trial, &mut lane, &pattern(seed, len))?;
        if let Err(fault) =
            trial.agree(arrived.and_then(|it| compare(expected, &it)).map_err(here))?
        {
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

/// Sends `bytes`, and returns as many of the peer's.
fn exchange(trial: &Trial, lane: &mut Lane, bytes: &[u8]) -> Result<Result<Vec<u8>, Fault>> {
    let (mut arrived, mut sent, mut got) = (vec![0; bytes.len()], 0, 0);
    let mut deadline = Instant::now() + HOST_DEADLINE;
    while sent < bytes.len() || got < bytes.len() {
        let moved = lane
            .send(&[&bytes[sent..]])
            .and_then(|out| Ok((out, lane.receive(&mut arrived[got..])?)));
        match moved {
            Err(fault) => return Ok(Err(fault)),
            Ok((0, 0)) if Instant::now() > deadline => {
                let evidence = format!(
                    "only {got} of {} bytes came in time through registered slots",
                    bytes.len()
                );
                return Ok(Err(Fault::new(Verdict::TimedOut, evidence)));
            }
            Ok((0, 0)) => {
                // A peer that has its verdict has failed, or its last bytes are on their way.
                if trial.has_spoken()? {
                    deadline = deadline.min(Instant::now() + super::rails::ANSWER);
                }
                std::thread::sleep(PAUSE);
            }
            Ok((out, back)) => (sent, got) = (sent + out, got + back),
        }
    }
    Ok(Ok(arrived))
}
