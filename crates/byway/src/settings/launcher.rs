//! Recognises the launcher by its variables, and picks the meeting place that it offers.

use super::environment::Environment;
use super::parse_port;
use super::place::{Place, parse_host};
use crate::{Error, ErrorKind, Result};

/// The names of the variables for rank and size.
type Names = [&'static str; 2];

pub(super) const PLAIN: Names = ["RANK", "WORLD_SIZE"];
const OPEN_MPI: Names = ["OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"];
const PMI: Names = ["PMI_RANK", "PMI_SIZE"];
// SLURM_NTASKS is also set in a batch script, which is one process and not a job's rank 0.
const SLURM: Names = ["SLURM_PROCID", "SLURM_STEP_NUM_TASKS"];

/// In order of precedence: a launcher inherits the variables of the one that started it.
pub(super) const LAUNCHERS: [Names; 4] = [PLAIN, OPEN_MPI, PMI, SLURM];

/// A job step's port is one of these, which lie above those that Linux hands out by default.
const FIRST_STEP_PORT: u64 = 61_000;
const STEP_PORTS: u64 = 4_500;

pub(super) fn launcher(env: &Environment) -> Option<Names> {
    let complete = |names: &Names| names.iter().all(|name| env.raw(name).is_some());
    LAUNCHERS.into_iter().find(complete)
}

/// Where `rank` of `size` meets the others when no rendezvous is given. A launcher's service spans
/// its whole job, so it is of use only to a world with the same ranks.
pub(super) fn default_place(env: &Environment, rank: usize, size: usize) -> Result<Place> {
    let is = |name, value: usize| env.raw(name).is_some_and(|it| *it == *value.to_string());
    let agrees = |[rank_name, size_name]: Names| is(rank_name, rank) && is(size_name, size);
    let has = |name| env.raw(name).is_some();
    let has_master = has("MASTER_ADDR") && has("MASTER_PORT");
    // Slurm's PMI server takes one client per rank, and that has to be the MPI.
    let pmi_is_taken = || agrees(SLURM) && has("PMI_JOBID") && mpi_is_loaded();

    if has_master && launcher(env) == Some(PLAIN) {
        let (host, port) = master(env)?;
        let agent = env.raw("TORCHELASTIC_USE_AGENT_STORE").is_some_and(|it| it == "True");
        Ok(if agent { Place::Store { host, port } } else { Place::Tcp { host, port } })
    } else if agrees(OPEN_MPI) && is("PMIX_RANK", rank) {
        Ok(Place::Pmix)
    } else if agrees(PMI) && has("PMI_FD") && !pmi_is_taken() {
        Ok(Place::Pmi(number(env, "PMI_FD")?))
    } else if agrees(SLURM) && is("PMIX_RANK", rank) {
        Ok(Place::Pmix)
    } else if agrees(SLURM) && has("SLURM_STEP_NODELIST") && !has_master {
        job_step(env)
    } else {
        master(env).map(|(host, port)| Place::Tcp { host, port })
    }
}

fn mpi_is_loaded() -> bool {
    let maps = std::fs::read("/proc/self/maps").unwrap_or_default();
    String::from_utf8_lossy(&maps).contains("/libmpi")
}

fn master(env: &Environment) -> Result<(String, u16)> {
    let host = env.variable("MASTER_ADDR", parse_host)?;
    let missing = match (host, env.variable("MASTER_PORT", parse_port)?) {
        (Some(host), Some(port)) => return Ok((host, port)),
        (Some(_), None) => "MASTER_PORT as well as MASTER_ADDR",
        (None, Some(_)) => "MASTER_ADDR as well as MASTER_PORT",
        (None, None) => "MASTER_ADDR and MASTER_PORT",
    };
    let text = format!(
        "the ranks have nowhere to meet: set BYWAY_RENDEZVOUS to tcp://host:port or \
         file:///path, or set {missing}"
    );
    Err(Error::new(ErrorKind::Setting, text))
}

/// Plain `srun` offers no service, so every rank works out the same port on the step's first node.
fn job_step(env: &Environment) -> Result<Place> {
    let (job, step): (u32, u32) = (number(env, "SLURM_JOB_ID")?, number(env, "SLURM_STEP_ID")?);
    let host = match env.raw("SLURM_STEP_NUM_NODES") {
        Some(nodes) if nodes == "1" => None,
        _ => env.variable("SLURM_STEP_NODELIST", first_node)?,
    };
    // The factor is prime to the number of ports, and keeps the steps of neighbouring jobs apart.
    let port = FIRST_STEP_PORT + (u64::from(job) * 67 + u64::from(step)) % STEP_PORTS;
    let host = host.unwrap_or_else(|| "127.0.0.1".into());
    Ok(Place::Step { host, port: port as u16, job, step })
}

/// The first name in a list such as `rack[1-2]-gpu[03,07-09],login`.
fn first_node(list: &str) -> Result<String, String> {
    let (mut name, mut rest) = (String::new(), list);
    loop {
        let (plain, tail) = rest.split_at(rest.find(['[', ',']).unwrap_or(rest.len()));
        name += plain;
        let Some(ranges) = tail.strip_prefix('[') else {
            return parse_host(&name);
        };
        let (ranges, after) = ranges.split_once(']').ok_or("a bracket is not closed")?;
        name.extend(ranges.split([',', '-']).next());
        rest = after;
    }
}

fn number<T: std::str::FromStr>(env: &Environment, name: &str) -> Result<T> {
    let missing = || Error::new(ErrorKind::Setting, format!("the launcher did not set {name}"));
    env.number(name)?.ok_or_else(missing)
}
