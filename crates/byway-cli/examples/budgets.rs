//! The ranks with which `benches/compare` measures byway's own costs.
//!
//! - `byway run budgets first-message` moves and verifies 1 MiB, for the caller to time.
//! - `byway run budgets idle` prints each connected rank's share of a core, in percent.
//! - `byway run -n 5 budgets memory` prints rank 0's resident MiB for each of its peers.
//! - `byway run -n 32 budgets all-to-all` prints the MiB that a small all-to-all leaves for each pair.

use std::error::Error;
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use byway::{Collective, Reduction, World};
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
        Some("all-to-all") => all_to_all(),
        _ => Err("usage: byway run budgets first-message|idle|memory|all-to-all".into()),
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

/// Counts everything that the world adds to all ranks, and each shared page once.
fn all_to_all() -> Result {
    const BLOCK: usize = 64;
    let own_share = || kib("/proc/self/smaps_rollup", ["Pss_Anon:", "Pss_Shmem:"]);
    let before = own_share()?;
    let world = World::from_env()?;
    let (size, mut blocks) = (world.size(), vec![1u8; world.size() * BLOCK]);
    // The call with counts sends a message between every pair.
    let counts = vec![BLOCK; size];
    for counts in [None, Some([&counts[..], &counts[..]])] {
        world.run(Collective::AllToAll { counts }, &blocks.clone(), &mut blocks)?;
    }
    world.barrier()?;
    let mut added = [own_share()? - before];
    world.all_reduce(&mut added, Reduction::Sum)?;
    if world.rank() == 0 {
        println!("{}", added[0] / 1024.0 / (size * (size - 1) / 2) as f64);
    }
    Ok(())
}

/// Private and shared memory, without the program's code.
fn resident_kib() -> Result<f64> {
    kib("/proc/self/status", ["RssAnon:", "RssShmem:"])
}

/// The sum of two fields of a file in `/proc`.
fn kib(file: &str, [private, shared]: [&str; 2]) -> Result<f64> {
    let status = fs::read_to_string(file)?;
    let field = |name: &str| {
        let line = status.lines().find_map(|line| line.strip_prefix(name));
        let kib = line.and_then(|line| line.split_whitespace().next()?.parse::<f64>().ok());
        kib.ok_or(format!("{file} has no {name}"))
    };
    Ok(field(private)? + field(shared)?)
}
