//! The surveys as lines for people.

use std::collections::BTreeMap;

use byway_doctor::findings::{mebibytes, some};
use byway_doctor::pair::Pair;
use byway_doctor::survey::{Gpu, Limit, Nic, NicPort, Survey, by_host};

use crate::text::ranges;

/// Further hosts get one line each.
const IN_FULL: usize = 2;

pub fn blocks(surveys: &[Survey], pairs: &[Pair]) -> Vec<Vec<String>> {
    let ends = pairs.iter().filter_map(|pair| Some((pair, pair.gpus?)));
    let gpus: BTreeMap<_, _> = ends
        .flat_map(|(pair, gpus)| {
            [0, 1].map(|end| (gpus[end], (pair.ranks[end], &pair.devices[end])))
        })
        .collect();
    let hosts = by_host(surveys);
    let (first, rest) = hosts.split_at(hosts.len().min(IN_FULL));
    let numbered = |ranks: &[&Survey]| -> Vec<_> {
        let own = gpus.iter().filter_map(|(&number, &(rank, uuid))| {
            let survey = ranks.iter().find(|survey| survey.rank == rank)?;
            let gpu = survey.cuda.gpus.iter().find(|gpu| Some(&gpu.uuid) == uuid.as_ref())?;
            Some((number, gpu_line(number, gpu, survey)))
        });
        own.collect()
    };
    let in_full = first.iter().map(|ranks| {
        let lines = details(ranks[0]).into_iter().chain(numbered(ranks).into_iter().map(|it| it.1));
        [heading(ranks)].into_iter().chain(lines.map(|line| format!("  {line}"))).collect()
    });
    let in_short = rest.iter().map(|ranks| {
        let numbers: Vec<_> = numbered(ranks).into_iter().map(|it| it.0).collect();
        let gpus =
            if numbers.is_empty() { "none".into() } else { format!("G{}", ranges(&numbers)) };
        format!("{}; GPUs: {gpus}; RDMA devices: {}", heading(ranks), ranks[0].rdma.nics.len())
    });
    in_full.chain((!rest.is_empty()).then(|| in_short.collect())).collect()
}

fn heading(ranks: &[&Survey]) -> String {
    let system = &ranks[0].system;
    let numbers: Vec<_> = ranks.iter().map(|survey| survey.rank).collect();
    let container = system.container.as_ref().map(|it| format!(", in {it}")).unwrap_or_default();
    format!("Host {}, ranks {}: Linux {}{container}", system.name, ranges(&numbers), system.kernel)
}

fn details(survey: &Survey) -> Vec<String> {
    let (system, network, cuda) = (&survey.system, &survey.network, &survey.cuda);
    let soft = |limit: Limit, show: fn(u64) -> String| limit.soft.map_or("unlimited".into(), show);
    let interfaces = network.interfaces.iter().map(|it| format!("{} {}", it.name, it.addresses[0]));
    let mut lines = vec![
        format!(
            "limits: open files {}, locked memory {}, /dev/shm {}",
            soft(system.open_files, |count| count.to_string()),
            soft(system.locked_memory, mebibytes),
            system.shm.room.map_or("unlimited".into(), |[_, free]| mebibytes(free) + " free"),
        ),
        format!("interfaces: {}", some(interfaces)),
        format!(
            "its name gives: {}",
            network.own_address.as_ref().map_or("nothing".into(), ToString::to_string)
        ),
    ];
    lines.extend(survey.overrides.iter().map(|setting| format!("setting: {setting}")));
    lines.extend(survey.rdma.ports().map(port_line));
    if let Some(version) = cuda.version {
        let yes = |is: bool| if is { "yes" } else { "no" };
        lines.push(format!(
            "GPU driver: {}, for CUDA {}.{}; open module, for dma-buf: {}; peer-memory module: {}",
            cuda.module.as_deref().unwrap_or("version unknown"),
            version / 1000,
            version % 1000 / 10,
            yes(survey.rdma.open_module),
            yes(survey.rdma.peer_memory),
        ));
    }
    lines
}

fn port_line((nic, port): (&Nic, &NicPort)) -> String {
    let gids =
        port.gids.iter().map(|gid| format!("{} is {} ({})", gid.index, gid.address, gid.kind));
    let NicPort { number, state, link_layer, rate, .. } = port;
    format!("RDMA {}:{number}: {state}, {link_layer}, {rate}; GIDs: {}", nic.name, some(gids))
}

fn gpu_line(number: usize, gpu: &Gpu, survey: &Survey) -> String {
    let mut facts = vec![gpu.name.clone(), gpu.address.clone().unwrap_or(gpu.uuid.clone())];
    if let Some(pci) = &gpu.pci {
        facts.extend(pci.numa_node.map(|node| format!("NUMA node {node}")));
        facts.extend(pci.aperture.map(|size| format!("BAR1 {}", mebibytes(size))));
        let nics = survey.rdma.nics.iter().filter_map(|nic| Some((&nic.name, nic.pci.as_ref()?)));
        let nearest =
            nics.max_by_key(|(_, nic)| (pci.common_bridges(nic), nic.numa_node == pci.numa_node));
        facts.extend(nearest.map(|(name, nic)| format!("{name} {}", pci.distance(nic))));
    }
    format!("G{number}, of rank {}: {}", survey.rank, facts.join(", "))
}
