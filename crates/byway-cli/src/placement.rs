//! Which CPU and which GPU a rank uses.

use std::collections::HashMap;
use std::{env, fs};

use byway_sys::cuda;
use rustix::process::getppid;
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

const LOCAL_RANK: &[&str] =
    &["LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "SLURM_LOCALID"];
const LOCAL_SIZE: &[&str] = &["LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS"];

fn first_set(names: &[&str]) -> Option<usize> {
    names.iter().find_map(|name| env::var(name).ok()?.parse().ok())
}

/// Pins this thread, and those it starts later, to a CPU of the rank's own. Does nothing if there
/// are too few, or if the launcher has bound the rank, which shows as a mask unlike the launcher's.
pub fn pin_to_own_cpu() -> Option<()> {
    let (rank, size) = (first_set(LOCAL_RANK)?, first_set(LOCAL_SIZE)?);
    if sched_getaffinity(None).ok()? != sched_getaffinity(getppid()).ok()? {
        return None;
    }
    pin(rank, size)
}

/// Pins this thread to the CPU for one of `size` ranks, if there are that many.
pub fn pin(rank: usize, size: usize) -> Option<()> {
    let allowed = sched_getaffinity(None).ok().filter(|cpus| cpus.count() as usize >= size)?;
    let cpus = (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu));
    let mut own = CpuSet::new();
    own.set(*whole_cores_first(cpus, core_of).get(rank)?);
    sched_setaffinity(None, &own).ok()
}

fn core_of(cpu: usize) -> String {
    let siblings = format!("/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list");
    fs::read_to_string(siblings).unwrap_or_else(|_| cpu.to_string())
}

/// Orders CPUs so that no core's second hardware thread comes before another core's first.
fn whole_cores_first(
    cpus: impl Iterator<Item = usize>,
    core_of: impl Fn(usize) -> String,
) -> Vec<usize> {
    let mut seen = HashMap::new();
    let mut number_in_core = |cpu| *seen.entry(core_of(cpu)).and_modify(|n| *n += 1).or_insert(0);
    let mut numbered: Vec<(usize, usize)> = cpus.map(|cpu| (number_in_core(cpu), cpu)).collect();
    numbered.sort_unstable();
    numbered.into_iter().map(|(_, cpu)| cpu).collect()
}

/// The CUDA ordinal for this rank, or why it has no GPU. Creates no context.
pub fn own_gpu(rank: usize) -> Result<usize, String> {
    let driver = cuda::driver().map_err(|error| error.to_string())?;
    match driver.device_count().map_err(|error| error.to_string())? {
        0 => Err("the driver lists no GPU".into()),
        count => Ok(first_set(LOCAL_RANK).unwrap_or(rank) % count),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranks_share_a_core_only_when_they_must() {
        let order = whole_cores_first(1..6, |cpu| (cpu / 2).to_string());
        assert_eq!(order, [1, 2, 4, 3, 5]);
    }
}
