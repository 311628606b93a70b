//! The CUDA driver and its GPUs.

use std::path::Path;

use byway_causes::Cause;
use byway_sys::cuda::{self, Driver, LoadError};
use byway_sys::nvml;
use serde::{Deserialize, Serialize};

use super::files::text;
use super::pci::Pci;

/// From this version of the driver on, NCCL takes its host memory from the virtual memory calls.
const NCCL_USES_HOST_VMM: u32 = 12060;

/// What the driver says.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Cuda {
    /// The newest CUDA that it supports, such as 12040 for 12.4.
    pub version: Option<u32>,
    /// The version of the kernel's module.
    pub module: Option<String>,
    /// The GPUs that the rank can see, by ordinal.
    pub gpus: Vec<Gpu>,
    /// Why there are none, on a machine that is not meant to have any.
    pub absent: Option<String>,
    /// Why there are none, although there is a driver.
    pub trouble: Option<Trouble>,
    /// Why NVML does not start, beside a driver.
    pub nvml_error: Option<String>,
    /// Why the virtual memory calls give no host memory, where NCCL would use them.
    pub host_memory_error: Option<String>,
}

/// A driver that does not work.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Trouble {
    /// What was observed.
    pub evidence: String,
    /// The id of what is suspected.
    pub cause: Option<String>,
}

/// One GPU.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Gpu {
    /// As `nvidia-smi` writes it.
    pub uuid: String,
    /// The product.
    pub name: String,
    /// Its PCI address.
    pub address: Option<String>,
    /// What sysfs has at that address.
    pub pci: Option<Pci>,
}

impl Cuda {
    /// Starts the driver, which on a sick machine can hang or crash. It creates no context.
    pub fn survey() -> Self {
        const STUB: i32 = 34;
        const NO_DEVICE: i32 = 100;
        let trouble = |evidence: String, cause: Option<Cause>| Self {
            trouble: Some(Trouble { evidence, cause: cause.map(|cause| cause.id().into()) }),
            ..Self::default()
        };
        let mut found = match cuda::driver() {
            Ok(driver) => Self::ask(driver).unwrap_or_else(|it| trouble(it.to_string(), None)),
            Err(error @ LoadError::MissingSymbol(_)) => {
                trouble(error.to_string(), Some(Cause::DriverTooOld))
            }
            Err(LoadError::Init(error)) if ![STUB, NO_DEVICE].contains(&error.code) => {
                let cause = match error.code {
                    35 | 804 => Some(Cause::DriverTooOld),
                    802 => Some(Cause::FabricManager),
                    803 => Some(Cause::NvmlUnavailable),
                    _ => None,
                };
                trouble(error.to_string(), cause)
            }
            Err(error) => return Self { absent: Some(error.to_string()), ..Self::default() },
        };
        let banner = text("/proc/driver/nvidia/version");
        let is_version = |word: &&str| word.starts_with(char::is_numeric) && word.contains('.');
        found.module = banner.split_whitespace().find(is_version).map(Into::into);
        found.nvml_error = nvml::start().err();
        found
    }

    fn ask(driver: &Driver) -> cuda::Result<Self> {
        let gpu = |ordinal| {
            let hex = format!("{:032x}", u128::from_be_bytes(driver.uuid(ordinal)?));
            let groups = [0..8, 8..12, 12..16, 16..20, 20..32].map(|range| &hex[range]);
            let address = driver.bus_id(ordinal).ok();
            let device = address.as_ref().map(|it| Path::new("/sys/bus/pci/devices").join(it));
            Ok(Gpu {
                uuid: format!("GPU-{}", groups.join("-")),
                name: driver.name(ordinal)?,
                pci: device.as_deref().and_then(Pci::survey),
                address,
            })
        };
        let gpus: Vec<_> = (0..driver.device_count()?).map(gpu).collect::<cuda::Result<_>>()?;
        let version = driver.version().ok();
        let tried = gpus.iter().filter(|_| version >= Some(NCCL_USES_HOST_VMM));
        let mut nodes = tried.map(|gpu| gpu.pci.as_ref().and_then(|it| it.numa_node).unwrap_or(0));
        let host_memory_error = nodes.find_map(|node| {
            let error = driver.try_host_memory(node.into()).err()?;
            Some(format!("{error} for host memory on NUMA node {node}"))
        });
        Ok(Self { version, gpus, host_memory_error, ..Self::default() })
    }
}
