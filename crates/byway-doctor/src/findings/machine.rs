//! What is wrong with one rank's limits, name and driver.

use byway_causes::Cause;

use super::Severity::{Error, Note, Warning};
use super::{Examination, Finding};
use crate::survey::Survey;

/// Less than this does not hold the queues and buffers of a few RDMA connections.
pub(crate) const ENOUGH_LOCKED_MEMORY: u64 = 256 << 20;
/// A container's default of 64 MiB does not last for four GPUs.
const ENOUGH_SHM: u64 = 128 << 20;
const SHM_PER_GPU: u64 = 40 << 20;
const OLDEST_CUDA: u32 = 12000;

/// NCCL's sockets and Gloo's mesh take a few descriptors for each peer and group.
pub(crate) fn enough_open_files(ranks: usize) -> u64 {
    (32 * ranks as u64).max(1024)
}

/// A size for people.
pub fn mebibytes(bytes: u64) -> String {
    match bytes {
        ..0x10_0000 => format!("{} KiB", bytes >> 10),
        0x10_0000..0x2_8000_0000 => format!("{} MiB", bytes >> 20),
        _ => format!("{} GiB", bytes >> 30),
    }
}

pub(super) fn judge(survey: &Survey, all: &Examination) -> Vec<Finding> {
    let spans_hosts = all.surveys.iter().any(|other| !other.shares_host(survey));
    let single = [
        shm(survey),
        open_files(survey, all.surveys.len()),
        locked_memory(survey),
        name(survey, spans_hosts),
        port(survey),
    ];
    single.into_iter().chain(driver(survey)).flatten().collect()
}

fn shm(survey: &Survey) -> Option<Finding> {
    let shm = &survey.system.shm;
    let wanted = ENOUGH_SHM.max(SHM_PER_GPU * survey.cuda.gpus.len() as u64);
    let tight = shm.room.filter(|[_, free]| *free < wanted).map(|[size, free]| {
        format!("/dev/shm has {} free of {}", mebibytes(free), mebibytes(size))
    });
    let failed =
        shm.trial.as_ref().map(|why| format!("reserving a few pages in /dev/shm failed: {why}"));
    let facts: Vec<_> = tight.into_iter().chain(failed).collect();
    (!facts.is_empty()).then(|| Finding::new(Warning, Cause::ShmTooSmall, facts.join("; ")))
}

fn open_files(survey: &Survey, ranks: usize) -> Option<Finding> {
    let (limit, wanted) = (survey.system.open_files, enough_open_files(ranks));
    let soft = limit.soft.filter(|&soft| soft < wanted)?;
    let hard = limit.hard.map_or("none".into(), |hard| hard.to_string());
    let evidence = format!("the limit on open files is {soft} (hard: {hard}), below {wanted}");
    Some(Finding::new(Warning, Cause::OpenFileLimit, evidence))
}

fn locked_memory(survey: &Survey) -> Option<Finding> {
    let (limit, (nic, _)) = (survey.system.locked_memory, survey.rdma.usable().next()?);
    let soft = limit.soft.filter(|&it| it < ENOUGH_LOCKED_MEMORY && !survey.system.may_lock_all)?;
    let (soft, hard) = (mebibytes(soft), limit.hard.map_or("none".into(), mebibytes));
    let evidence =
        format!("the limit on locked memory is {soft} (hard: {hard}), and {} is up", nic.name);
    Some(Finding::new(Warning, Cause::MemlockLimit, evidence))
}

/// On one host loopback will do, and Gloo falls back to it.
fn name(survey: &Survey, spans_hosts: bool) -> Option<Finding> {
    let is_named = survey.setting("GLOO_SOCKET_IFNAME").is_some();
    let severity = if spans_hosts && !is_named { Warning } else { Note };
    let name = &survey.system.name;
    let (cause, evidence) = match &survey.network.own_address {
        Ok(address) if address.is_loopback() && survey.network.outward().next().is_some() => {
            (Cause::HostnameLoopback, format!("the host's name, {name}, resolves to {address}"))
        }
        Ok(_) => return None,
        Err(why) => {
            (Cause::HostnameUnresolvable, format!("looking up the host's name, {name}: {why}"))
        }
    };
    Some(Finding::new(severity, cause, evidence))
}

fn port(survey: &Survey) -> Option<Finding> {
    let port = survey.network.taken_port?;
    let (severity, whose) =
        if port.chosen { (Warning, "MASTER_PORT") } else { (Note, "PyTorch's default") };
    let evidence = format!("port {} ({whose}) cannot be bound: it is in use", port.number);
    Some(Finding::new(severity, Cause::PortInUse, evidence))
}

fn driver(survey: &Survey) -> [Option<Finding>; 6] {
    let cuda = &survey.cuda;
    let warn = |cause, evidence: Option<String>| Some(Finding::new(Warning, cause, evidence?));
    let old = cuda.version.filter(|&version| version < OLDEST_CUDA);
    let slice = cuda.gpus.iter().find(|gpu| gpu.name.contains(" MIG "));
    [
        cuda.trouble.as_ref().map(|trouble| {
            let cause = trouble.cause.as_deref().and_then(Cause::from_id);
            Finding::new(Error, cause, trouble.evidence.clone())
        }),
        warn(
            Cause::DriverTooOld,
            old.map(|it| format!("the driver supports CUDA {}.{}", it / 1000, it % 1000 / 10)),
        ),
        warn(Cause::NvmlUnavailable, cuda.nvml_error.clone()),
        warn(Cause::CumemHostBroken, cuda.host_memory_error.clone()),
        warn(Cause::MigInstance, slice.map(|gpu| format!("the driver lists a {}", gpu.name))),
        (survey.system.wsl && !cuda.gpus.is_empty()).then(|| {
            let evidence = format!("/dev/dxg or the kernel, {}, shows WSL", survey.system.kernel);
            Finding::new(Note, Cause::WslLimits, evidence)
        }),
    ]
}
