//! Proves and times the paths of one pair.

use std::time::{Duration, Instant};

use byway::{ErrorKind, Memory, Route, Verdict, World};
use byway_doctor::pair::{Pair, Refusal, Timing};
use byway_sys::cuda::Context;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::coordinator::await_message;
use crate::Result;
use crate::bench::{Allocator, Buffers, Source};
use crate::job::{recv_report, send_report};

const TALK: u64 = 2;
const PAYLOAD: u64 = 3;
const TIMED_BYTES: usize = 4 << 20;
const ROUND_TRIPS: usize = 4;

/// The other ranks in round-robin order, so that two ranks come to each other in the same round.
pub fn partners(rank: usize, size: usize) -> impl Iterator<Item = usize> {
    (0..size).map(move |round| (round + size - rank) % size).filter(move |&peer| peer != rank)
}

pub fn of_hosts(world: &World, peer: usize) -> Pair {
    outcome(world, peer, Memory::Host, world.prove_host(peer))
}

pub fn of_gpus(world: &World, peer: usize, [own, theirs]: [usize; 2]) -> Pair {
    outcome(world, peer, Memory::Gpu, world.prove_gpus(peer, own, theirs))
}

/// A pair of GPUs whose other process never came.
pub fn untried(world: &World, peer: usize, error: String) -> Pair {
    let (ranks, memory) = ([world.rank(), peer], Memory::Gpu.to_string());
    Pair { ranks, memory, degraded: true, error: Some(error), peer_gone: true, ..Pair::default() }
}

fn outcome(world: &World, peer: usize, memory: Memory, proof: byway::Result<Route>) -> Pair {
    let error = match proof {
        Ok(route) => return describe(route),
        Err(error) => error,
    };
    let same = |route: &Route| route.ranks[1] == peer && route.memory == memory;
    Pair {
        ranks: [world.rank(), peer],
        memory: memory.to_string(),
        paths: Vec::new(),
        degraded: true,
        error: Some(error.to_string()),
        peer_gone: error.kind() == ErrorKind::PeerGone,
        ..world.routes().into_iter().find(same).map(describe).unwrap_or_default()
    }
}

fn describe(route: Route) -> Pair {
    let refused = route.refused.into_iter().map(|refusal| Refusal {
        path: refusal.path.to_string(),
        verdict: refusal.verdict.to_string(),
        failed: ![Verdict::Excluded, Verdict::Absent].contains(&refusal.verdict),
        cause: refusal.cause.map(String::from),
        evidence: refusal.evidence,
    });
    Pair {
        ranks: route.ranks,
        memory: route.memory.to_string(),
        devices: route.devices,
        paths: route.paths.iter().map(ToString::to_string).collect(),
        links: route.links.iter().map(ToString::to_string).collect(),
        refused: refused.collect(),
        degraded: route.degraded,
        ..Pair::default()
    }
}

/// Times each proved path. Both ranks call it, the lower with the pair. For GPUs, `gpu` holds the
/// rank's context if it has one. A path that cannot be timed is left without a figure.
pub fn time(
    world: &World,
    peer: usize,
    pair: Option<&mut Pair>,
    gpu: Option<Option<&'static Context>>,
    timeout: Duration,
) {
    let source = match gpu {
        None => Some(Source::Host { huge_pages: false }),
        Some(context) => context.map(|context| Source::Gpu(context, Allocator::Malloc)),
    };
    let buffers = source.and_then(|source| Buffers::new(source, TIMED_BYTES, 1).ok());
    let paths = pair.as_ref().map(|pair| pair.paths.clone()).unwrap_or_default();
    let stopwatch = Stopwatch { world, peer, timeout };
    let mut timings = Vec::new();
    let _ = stopwatch.time_all(paths, buffers, gpu.is_some(), &mut timings);
    pair.into_iter().for_each(|pair| pair.timings.append(&mut timings));
}

struct Stopwatch<'a> {
    world: &'a World,
    peer: usize,
    timeout: Duration,
}

impl Stopwatch<'_> {
    fn hear<T: DeserializeOwned>(&self) -> Result<T> {
        await_message(self.world, self.peer, TALK, self.timeout * 2)?;
        recv_report(self.world, self.peer, TALK)
    }

    fn swap<T: Serialize + DeserializeOwned>(&self, own: &T) -> Result<T> {
        send_report(self.world, own, self.peer, TALK)?;
        self.hear()
    }

    /// A route carries a message by one path, so each of the others gets a world of its own.
    fn time_all(
        &self,
        paths: Vec<String>,
        buffers: Option<Buffers>,
        on_gpu: bool,
        timings: &mut Vec<Timing>,
    ) -> Result<()> {
        let (theirs, is_ready) = self.swap(&(paths.clone(), buffers.is_some()))?;
        let paths = [paths, theirs].concat();
        let Some(mut buffers) = buffers.filter(|_| is_ready && !paths.is_empty()) else {
            return Ok(());
        };
        let mut beneath = String::new();
        if on_gpu {
            beneath
                .extend(self.world.prove_host(self.peer)?.paths.iter().map(|it| format!(",{it}")));
        }
        timings.push(ping_pong(self.world, self.peer, &mut buffers)?);
        let usual = self.swap(&timings[0].path)?;
        let usual = if self.world.rank() < self.peer { timings[0].path.clone() } else { usual };
        for path in paths.iter().filter(|&path| *path != usual) {
            if let Some(world) = self.world_of(&format!("{path}{beneath}"))? {
                let timing = ping_pong(&world, 1 - world.rank(), &mut buffers);
                timings.extend(timing.ok().filter(|timing| timing.path == *path));
                self.swap(&())?;
            }
        }
        timings.sort_by_key(|timing| paths.iter().position(|path| *path == timing.path));
        Ok(())
    }

    /// A world of the two ranks that has only these paths, if both can start it.
    fn world_of(&self, paths: &str) -> Result<Option<World>> {
        let rank = usize::from(self.world.rank() > self.peer);
        let builder = super::builder(self.timeout).paths(paths).rank(rank).size(2);
        // Each rank sends its parts, and then `None`, however far it got.
        let mut peer_ended = false;
        let built = builder.build_with(|own, all| -> Result<()> {
            let theirs = self.swap(&Some(own.to_vec()))?;
            peer_ended = theirs.is_none();
            let theirs = theirs.filter(|it| it.len() == own.len()).ok_or("the peer gave up")?;
            let mut parts = [own, &theirs];
            parts.rotate_left(rank);
            all.copy_from_slice(&parts.concat());
            Ok(())
        });
        send_report(self.world, &None::<Vec<u8>>, self.peer, TALK)?;
        while !peer_ended {
            peer_ended = self.hear::<Option<Vec<u8>>>()?.is_none();
        }
        let both = self.swap(&built.is_ok())?;
        Ok(built.ok().filter(|_| both))
    }
}

fn ping_pong(world: &World, peer: usize, buffers: &mut Buffers) -> Result<Timing> {
    // SAFETY: the calls below block until their transfers are over. After `BufferLost` a stuck copy
    // may touch the buffer, which then only ever holds bytes that nobody reads.
    let mut lent = unsafe { buffers.lend() };
    let (buffer, mut best, mut path) = (&mut lent.raw[0], Duration::MAX, None);
    for _ in 0..ROUND_TRIPS {
        let began = Instant::now();
        if world.rank() < peer {
            world.send(buffer, peer, PAYLOAD)?;
        }
        path = world.recv(buffer, peer, PAYLOAD)?.path;
        best = best.min(began.elapsed());
        if world.rank() > peer {
            world.send(buffer, peer, PAYLOAD)?;
        }
    }
    let path = path.ok_or("no path carried the message")?.to_string();
    Ok(Timing { path, bytes: TIMED_BYTES, best_us: best.as_nanos() as f64 / 2000.0 })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranks_that_wait_for_their_partners_all_get_through() {
        for size in 2..10 {
            let mut queues: Vec<_> =
                (0..size).map(|rank| partners(rank, size).peekable()).collect();
            let mut met = 0;
            while let Some([a, b]) = (0..size).find_map(|a| {
                let b = *queues[a].peek()?;
                (queues[b].peek() == Some(&a)).then_some([a, b])
            }) {
                met += usize::from(queues[a].next().is_some() && queues[b].next().is_some());
            }
            assert_eq!(met, size * (size - 1) / 2);
        }
    }
}
