//! RDMA devices, their ports and GIDs, and what lets them reach GPU memory. All from sysfs.

use std::fs::OpenOptions;
use std::net::Ipv6Addr;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::files::{exists, link_name, names, text};
use super::pci::Pci;

const DEVICES: &str = "/sys/class/infiniband";
const VERBS: &str = "/sys/class/infiniband_verbs";

/// A machine's means of RDMA.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Rdma {
    /// The devices.
    pub nics: Vec<Nic>,
    /// Whether a peer-memory module is loaded.
    pub peer_memory: bool,
    /// Whether NVIDIA's kernel module is the open one, which dma-buf needs.
    pub open_module: bool,
}

/// An RDMA device.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Nic {
    /// Such as `mlx5_0`.
    pub name: String,
    /// Its kernel driver. A software device has none.
    pub driver: Option<String>,
    /// `CA`, or `RNIC` for iWARP.
    pub node_type: String,
    /// Why its file in /dev/infiniband does not open.
    pub closed: Option<String>,
    /// Where it sits.
    pub pci: Option<Pci>,
    /// Its ports.
    pub ports: Vec<NicPort>,
}

/// A port of an RDMA device.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NicPort {
    /// From 1.
    pub number: String,
    /// Such as `ACTIVE`.
    pub state: String,
    /// Such as `LinkUp`.
    pub physical_state: String,
    /// `InfiniBand` or `Ethernet`.
    pub link_layer: String,
    /// As sysfs words it.
    pub rate: String,
    /// The slots that are filled, and belong to this network namespace.
    pub gids: Vec<Gid>,
}

/// An address of a port.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Gid {
    /// Its slot.
    pub index: u16,
    /// Its value.
    pub address: Ipv6Addr,
    /// Such as `RoCE v2`.
    pub kind: String,
    /// The interface that it comes from.
    pub interface: String,
}

impl Rdma {
    pub(super) fn survey() -> Self {
        let modules = [
            "/sys/module/nvidia_peermem",
            "/sys/kernel/mm/memory_peers/nv_mem",
            "/sys/kernel/mm/memory_peers/nv_mem_nc",
            "/sys/kernel/mm/memory_peers/nvidia-peermem",
        ];
        Self {
            nics: names(DEVICES).into_iter().map(Nic::survey).collect(),
            peer_memory: modules.into_iter().any(exists),
            open_module: text("/proc/driver/nvidia/version").contains("Open Kernel Module"),
        }
    }

    /// Every port, with its device.
    pub fn ports(&self) -> impl Iterator<Item = (&Nic, &NicPort)> {
        self.nics.iter().flat_map(|nic| nic.ports.iter().map(move |port| (nic, port)))
    }

    /// The ports that a library would use: those that are active, of devices that open.
    pub(crate) fn usable(&self) -> impl Iterator<Item = (&Nic, &NicPort)> {
        self.ports().filter(|(nic, port)| nic.closed.is_none() && port.is_active())
    }
}

/// The `ACTIVE` of `4: ACTIVE`.
fn word(file: impl AsRef<Path>) -> String {
    text(file).rsplit(": ").next().unwrap_or_default().into()
}

impl Nic {
    fn survey(name: String) -> Self {
        let folder = Path::new(DEVICES).join(&name);
        let is_own = |file: &String| text(format!("{VERBS}/{file}/ibdev")) == name;
        let closed = match names(VERBS).into_iter().find(is_own) {
            None => Some(format!("{VERBS} has no entry for it")),
            Some(file) => {
                let file = format!("/dev/infiniband/{file}");
                let opened = OpenOptions::new().read(true).write(true).open(&file);
                opened.err().map(|error| format!("{file}: {error}"))
            }
        };
        let ports = folder.join("ports");
        Self {
            driver: link_name(folder.join("device/driver")),
            node_type: word(folder.join("node_type")),
            pci: Pci::survey(&folder.join("device")),
            ports: names(&ports).into_iter().map(|it| NicPort::survey(&ports, it)).collect(),
            closed,
            name,
        }
    }

    pub(crate) fn is_omni_path(&self) -> bool {
        self.driver.as_deref() == Some("hfi1")
    }

    /// What it is, if it is not the InfiniBand or RoCE device that libraries assume.
    pub(crate) fn odd_kind(&self) -> Option<&'static str> {
        match (self.driver.as_deref(), self.node_type.as_str()) {
            (Some("efa"), _) => Some("EFA, which has neither shared receive queues nor RC"),
            _ if self.is_omni_path() => {
                Some("Omni-Path, which refuses TensorPipe's shared receive queue")
            }
            (_, "RNIC") => Some("iWARP, which needs the RDMA connection manager"),
            _ => None,
        }
    }
}

impl NicPort {
    fn survey(ports: &Path, number: String) -> Self {
        let folder = ports.join(&number);
        let link_layer = text(folder.join("link_layer"));
        let gid = |slot: String| {
            let address: Ipv6Addr = text(folder.join("gids").join(&slot)).parse().ok()?;
            let is_empty = address.is_unspecified() || address.to_bits() == 0xfe80 << 112;
            let index = slot.parse().ok().filter(|_| !is_empty)?;
            let [kind, interface] =
                ["types", "ndevs"].map(|it| text(folder.join("gid_attrs").join(it).join(&slot)));
            // The attributes of another namespace's slot cannot be read.
            let is_own = link_layer != "Ethernet" || !kind.is_empty();
            is_own.then_some(Gid { index, address, kind, interface })
        };
        Self {
            state: word(folder.join("state")),
            physical_state: word(folder.join("phys_state")),
            rate: text(folder.join("rate")),
            gids: names(folder.join("gids")).into_iter().filter_map(gid).collect(),
            link_layer,
            number,
        }
    }

    pub(crate) fn is_active(&self) -> bool {
        self.state == "ACTIVE"
    }

    /// The RoCE v2 GID that is most likely to be routed.
    pub(crate) fn best_gid(&self) -> Option<&Gid> {
        let routable = self.gids.iter().filter(|gid| gid.is_routable());
        routable.min_by_key(|gid| gid.address.to_ipv4_mapped().is_none())
    }
}

impl Gid {
    pub(crate) fn is_routable(&self) -> bool {
        self.kind.ends_with("v2") && !self.address.is_unicast_link_local()
    }
}
