//! What a rank can learn of its machine without privilege. Facts only: `findings` judges them.

mod files;
mod gpus;
mod network;
mod overrides;
mod pci;
mod rdma;
mod system;

use serde::{Deserialize, Serialize};

pub use gpus::{Cuda, Gpu, Trouble};
pub use network::{Dial, Interface, Listener, Network, Port};
pub use overrides::Override;
pub use pci::Pci;
pub use rdma::{Gid, Nic, NicPort, Rdma};
pub use system::{Limit, Shm, System};

/// The machine as one rank sees it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Survey {
    /// The rank.
    pub rank: usize,
    /// The kernel, the container and the limits.
    #[serde(flatten)]
    pub system: System,
    /// Interfaces and names.
    pub network: Network,
    /// NICs, and what lets them reach GPUs.
    pub rdma: Rdma,
    /// The driver and its GPUs.
    pub cuda: Cuda,
    /// The settings of other libraries that are in force.
    pub overrides: Vec<Override>,
}

impl Survey {
    /// Surveys everything that cannot hang or crash. [`Cuda::survey`] belongs in a child process.
    pub fn take(rank: usize, cuda: Cuda, port: Option<Port>) -> Self {
        let system = System::survey();
        let network = Network::survey(&system.name, port);
        Self { rank, system, network, rdma: Rdma::survey(), cuda, overrides: overrides::survey() }
    }

    /// The setting of this name, if one is in force.
    pub(crate) fn setting(&self, name: &str) -> Option<&Override> {
        self.overrides.iter().find(|setting| setting.name == name)
    }

    /// Whether the two ranks run on one kernel.
    pub fn shares_host(&self, other: &Self) -> bool {
        self.system.boot_id == other.system.boot_id
    }
}

/// The surveys of each host's ranks, in the order of their first ranks.
pub fn by_host(surveys: &[Survey]) -> Vec<Vec<&Survey>> {
    let mut hosts: Vec<Vec<&Survey>> = Vec::new();
    for survey in surveys {
        match hosts.iter_mut().find(|host| host[0].shares_host(survey)) {
            Some(host) => host.push(survey),
            None => hosts.push(vec![survey]),
        }
    }
    hosts
}
