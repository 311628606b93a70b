//! The ranks with which `benches/compare` measures byway's own costs.
//!
//! - `byway run budgets first-message` moves and verifies 1 MiB, for the caller to time.
//! - `byway run budgets idle` prints each connected rank's share of a core, in percent.
//! - `byway run -n 5 budgets memory` prints rank 0's resident MiB for each of its peers.

use std::error::Error;
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use byway::World;
use rustix::time::{ClockId, clock_gettime};

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

const MIB: usize = 1 << 20;
const IDLE: Duration = Duration::from_secs(2);
/// Traffic of each size in each direction, several times what a pair's rings hold.
const TRAFFIC: usize = 16 * MIB;

fn main() -> Result {
    match env::args().nth(1).as_deref() {
        Some("first-message") => first_message(&World::from_env()?),
        Some("idle") => idle(),
        Some("memory") => memory(),
        _ => Err("usage: byway run budgets first-message|idle|memory".into()),
    }
}

fn first_message(world: &World) -> Result {
    let mut pattern = vec![0u8; MIB];
    fastrand::Rng::with_seed(1).fill(&mut pattern);
    if world.rank() == 0 {
        world.send(&pattern, 1, 0)?;
    } else {
        let mut received = vec![0u8; MIB];
        world.recv(&mut received, 0, 0)?;
        if received != pattern {
            return Err("the message arrived changed".into());
        }
    }
    Ok(())
}

/// Rank 0 stays away from byway while rank 1 waits in a receive.
fn idle() -> Result {
    let cpu_time = || Duration::try_from(clock_gettime(ClockId::ProcessCPUTime));
    let world = World::from_env()?;
    first_message(&world)?;
    let (began, used) = (Instant::now(), cpu_time()?);
    if world.rank() == 0 {
        thread::sleep(IDLE);
        world.send(&[0u8], 1, 0)?;
    } else {
        world.recv(&mut [0u8], 0, 0)?;
    }
    let share = (cpu_time()? - used).div_duration_f64(began.elapsed());
    println!("{}", share * 100.0);
    Ok(())
}

/// Counts everything that the world adds to rank 0, with shared pages in full.
fn memory() -> Result {
    let mut buffer = vec![1u8; 4 * MIB];
    let before = resident_kib()?;
    let world = World::from_env()?;
    let (rank, size) = (world.rank(), world.size());
    let peers = if rank == 0 { 1..size } else { 0..1 };
    for peer in peers.clone() {
        for len in [512, 8 << 10, 64 << 10, 4 * MIB] {
            for sends in [rank == 0, rank != 0] {
                for _ in 0..TRAFFIC / len {
                    if sends {
                        world.send(&buffer[..len], peer, 0)?;
                    } else {
                        world.recv(&mut buffer[..len], peer, 0)?;
                    }
                }
            }
        }
    }
    // The peers stay connected until the measurement is made.
    if rank != 0 {
        world.recv(&mut [0u8], 0, 1)?;
        return Ok(());
    }
    println!("{}", (resident_kib()? - before) / 1024.0 / peers.len() as f64);
    for peer in peers {
        world.send(&[0u8], peer, 1)?;
    }
    Ok(())
}

/// Private and shared memory, without the program's code.
fn resident_kib() -> Result<f64> {
    let status = fs::read_to_string("/proc/self/status")?;
    let field = |name: &str| {
        let line = status.lines().find_map(|line| line.strip_prefix(name));
        let kib = line.and_then(|line| line.split_whitespace().next()?.parse::<f64>().ok());
        kib.ok_or(format!("/proc/self/status has no {name}"))
    };
    Ok(field("RssAnon:")? + field("RssShmem:")?)
}
