//! What is wrong with one rank's RDMA devices, and between them and its GPUs.

use byway_causes::Cause;

use super::Severity::{Note, Warning};
use super::{Finding, mebibytes, some};
use crate::survey::{Nic, NicPort, Survey};

const SMALL_APERTURE: u64 = 256 << 20;
const GID_SETTINGS: [&str; 3] = ["NCCL_IB_GID_INDEX", "NVSHMEM_IB_GID_INDEX", "UCX_IB_GID_INDEX"];

pub(super) fn judge(survey: &Survey) -> Vec<Finding> {
    let gids = GID_SETTINGS.map(|name| chosen_gid(survey, name));
    let single = [access(survey), ports(survey), kind(survey), no_gid(survey)];
    single.into_iter().chain(gids).flatten().chain(gpu_direct(survey)).collect()
}

/// A container is often given only some of its host's devices, and not every port has a cable.
fn unless_another_works(survey: &Survey) -> super::Severity {
    if survey.rdma.usable().next().is_some() { Note } else { Warning }
}

fn access(survey: &Survey) -> Option<Finding> {
    let closed =
        || survey.rdma.nics.iter().filter_map(|nic| Some((&nic.name, nic.closed.as_ref()?)));
    let (_, why) = closed().next()?;
    let evidence =
        format!("sysfs lists {}, which cannot be opened: {why}", some(closed().map(|it| it.0)));
    Some(Finding::new(unless_another_works(survey), Cause::RdmaAccessDenied, evidence))
}

fn ports(survey: &Survey) -> Option<Finding> {
    let down = || survey.rdma.ports().filter(|(_, port)| !port.is_active());
    down().next()?;
    let described = down().map(|(nic, port)| {
        format!("{}:{} is {} ({})", nic.name, port.number, port.state, port.physical_state)
    });
    Some(Finding::new(unless_another_works(survey), Cause::RdmaPortDown, some(described)))
}

fn kind(survey: &Survey) -> Option<Finding> {
    let odd = |(nic, _): (&Nic, _)| Some(format!("{} is {}", nic.name, nic.odd_kind()?));
    Some(Finding::new(Warning, Cause::VerbsFeatureMissing, survey.rdma.usable().find_map(odd)?))
}

fn roce_ports(survey: &Survey) -> impl Iterator<Item = (&Nic, &NicPort)> {
    survey
        .rdma
        .usable()
        .filter(|(nic, port)| port.link_layer == "Ethernet" && nic.odd_kind().is_none())
}

fn no_gid(survey: &Survey) -> Option<Finding> {
    let (nic, port) = roce_ports(survey).find(|(_, port)| port.best_gid().is_none())?;
    let evidence = format!("{}:{} has no RoCE v2 GID with an address", nic.name, port.number);
    Some(Finding::new(Warning, Cause::RoceGidIndex, evidence))
}

fn chosen_gid(survey: &Survey, name: &str) -> Option<Finding> {
    let setting = survey.setting(name)?;
    let index: u16 = setting.value.trim().parse().ok()?;
    roce_ports(survey).find_map(|(nic, port)| {
        let holds = match port.gids.iter().find(|gid| gid.index == index) {
            Some(gid) if gid.is_routable() => return None,
            Some(gid) => format!("{} ({})", gid.address, gid.kind),
            None => "empty".into(),
        };
        let best = port.best_gid()?;
        let evidence = format!(
            "{setting}, but that slot of {}:{} is {holds}; slot {} is {} ({})",
            nic.name, port.number, best.index, best.address, best.kind
        );
        Some(Finding::new(Warning, Cause::RoceGidIndex, evidence).about(name))
    })
}

fn gpu_direct(survey: &Survey) -> Vec<Finding> {
    let (rdma, gpus) = (&survey.rdma, &survey.cuda.gpus);
    let mut cards = rdma.usable().filter(|(nic, _)| nic.driver.is_some() && !gpus.is_empty());
    let Some((nic, _)) = cards.next() else { return Vec::new() };
    let dma_buf = rdma.open_module && survey.system.kernel_is_from([5, 12]);
    let mut found = Vec::new();
    if !rdma.peer_memory {
        let (severity, rest) = match dma_buf {
            true => (Note, "so only libraries that use dma-buf can register GPU memory"),
            false => (Warning, "and there is no open driver on Linux 5.12 or later for dma-buf"),
        };
        let evidence = format!("{} is up, but no peer-memory module is loaded, {rest}", nic.name);
        found.push(Finding::new(severity, Cause::PeermemMissing, evidence));
    }
    for (gpu, pci) in gpus.iter().map(|gpu| (gpu.address.as_ref().unwrap_or(&gpu.uuid), &gpu.pci)) {
        // TensorPipe looks only once it has found a device and the module.
        if rdma.peer_memory && !pci.as_ref().is_some_and(|pci| pci.has_resource1) {
            let evidence = format!("/sys/bus/pci/devices/{gpu}/resource1 does not exist");
            found.push(Finding::new(Warning, Cause::Bar1SysfsMissing, evidence));
        }
        let Some(pci) = pci.as_ref().filter(|_| rdma.peer_memory || dma_buf) else { continue };
        if let Some(size) = pci.aperture.filter(|&size| size <= SMALL_APERTURE) {
            let evidence =
                format!("the largest region of the GPU at {gpu} has {}", mebibytes(size));
            found.push(Finding::new(Note, Cause::Bar1TooSmall, evidence));
        }
        if pci.translated {
            let evidence = format!("an IOMMU translates the addresses of the GPU at {gpu}");
            found.push(Finding::new(Note, Cause::GdrBlockedByAcs, evidence));
        }
    }
    found
}
