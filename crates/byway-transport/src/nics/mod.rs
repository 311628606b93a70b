//! This rank's RDMA devices, and those of their ports and addresses that are worth a try.

mod events;
mod faults;
pub(crate) mod topology;

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use byway_base::thread::Locked;
use byway_causes::Cause;
use byway_proto::nic::{Endpoint, Kind};
use byway_proto::route::{Fault, Verdict};
use byway_sys::cuda::Context;
use byway_sys::verbs::{self, Device, Listed, LoadError, Marks};

pub(crate) use events::{PortEvent, PortWatcher};
pub(crate) use faults::locked_memory_limit;

use crate::config::NicChoice;
use crate::fault::os_fault;

/// The most addresses of one port, and in all, that a peer is told of.
const MAX_GIDS: usize = 4;
const MAX_ENDPOINTS: usize = 32;
/// The pairs that connect within this time share one look at the ports.
const FRESH: Duration = Duration::from_millis(250);

/// An open device.
pub(crate) struct Nic {
    pub name: String,
    pub device: Arc<Device>,
    pub marks: Marks,
    sysfs: PathBuf,
}

/// An endpoint, with its device.
#[derive(Clone)]
pub(crate) struct Port {
    pub nic: Arc<Nic>,
    pub endpoint: Endpoint,
}

impl Port {
    #[cold]
    pub(crate) fn fault_of(&self, error: byway_sys::os::Error) -> Fault {
        faults::of_call(&self.endpoint.name(), error)
    }
}

type Survey = Result<Vec<Port>, Fault>;

/// Nothing is loaded or opened before the first survey.
pub(crate) struct Nics {
    choice: NicChoice,
    known: Mutex<Known>,
}

#[derive(Default)]
struct Known {
    open: Vec<Arc<Nic>>,
    last: Option<(Instant, Survey)>,
}

/// A path's hardware is absent, unless the kernel has some that this process cannot get at.
fn none_found(evidence: String) -> Fault {
    let listed = std::fs::read_dir("/sys/class/infiniband").into_iter().flatten().flatten();
    match listed.map(|entry| entry.file_name()).min() {
        Some(name) => Fault::new(
            Verdict::Failed,
            format!("the kernel has {}, but {evidence}", name.display()),
        )
        .because(Cause::RdmaAccessDenied),
        None => Fault::new(Verdict::Absent, evidence),
    }
}

impl Nics {
    pub(crate) fn new(choice: NicChoice) -> Self {
        Self { choice, known: Mutex::default() }
    }

    /// At least one port, each with its distance from `gpu`, or why there is none.
    pub(crate) fn survey(&self, gpu: Option<&Context>) -> Survey {
        let mut known = self.known.locked();
        let mut ports = match &known.last {
            Some((when, survey)) if when.elapsed() < FRESH => survey.clone(),
            _ => {
                let survey = self.look(&mut known.open);
                known.last.insert((Instant::now(), survey)).1.clone()
            }
        }?;
        if let Some(gpu) = gpu.and_then(topology::directory) {
            for Port { nic, endpoint } in &mut ports {
                endpoint.distance = topology::distance(&gpu, &nic.sysfs.join("device"));
            }
        }
        Ok(ports)
    }

    /// The devices that have been opened.
    pub(crate) fn opened(&self) -> Vec<Arc<Nic>> {
        self.known.locked().open.clone()
    }

    fn look(&self, open: &mut Vec<Arc<Nic>>) -> Survey {
        let listed = verbs::list().map_err(|error| match error {
            LoadError::Call(error) => os_fault(error),
            missing => none_found(missing.to_string()),
        })?;
        if listed.is_empty() {
            return Err(none_found("libibverbs finds no device".into()));
        }
        let unfit = |why| Fault::new(Verdict::Failed, why).because(Cause::BadConfigOverride);
        let marks = self.choice.marks().map_err(unfit)?;
        let (mut ports, mut faults) = (Vec::new(), Vec::new());
        for device in listed.iter().filter(|device| self.choice.allows(&device.name, None)) {
            let nic = match Nic::find(open, device, marks) {
                Ok(nic) => nic,
                Err(fault) => {
                    faults.push(fault);
                    continue;
                }
            };
            for port in nic.device.ports().filter(|&port| self.choice.allows(&nic.name, Some(port)))
            {
                match nic.endpoints(port, &self.choice) {
                    Ok(found) => ports.push(
                        found
                            .into_iter()
                            .map(|endpoint| Port { nic: nic.clone(), endpoint })
                            .collect::<Vec<_>>(),
                    ),
                    Err(fault) => faults.push(fault),
                }
            }
        }
        if let Some(each) = MAX_ENDPOINTS.checked_div(ports.len()) {
            let best =
                ports.into_iter().flat_map(|port| port.into_iter().take(each.clamp(1, MAX_GIDS)));
            return Ok(best.take(MAX_ENDPOINTS).collect());
        }
        // A port without a cable says least.
        Err(faults
            .into_iter()
            .min_by_key(|fault| fault.cause == Some(Cause::RdmaPortDown))
            .unwrap_or_else(|| {
                let names: Vec<_> = listed.iter().map(|device| device.name.as_str()).collect();
                let list = self.choice.devices.as_deref().unwrap_or_default();
                Fault::new(
                    Verdict::Excluded,
                    format!("NCCL_IB_HCA={list:?} allows no port of {}", names.join(", ")),
                )
            }))
    }
}

impl Nic {
    fn find(open: &mut Vec<Arc<Self>>, listed: &Listed, marks: Marks) -> Result<Arc<Self>, Fault> {
        let name = listed.name.clone();
        // A device that was removed and added again has a new context.
        open.retain(|nic| nic.name != name || nic.device.port(1).is_ok());
        if let Some(nic) = open.iter().find(|nic| nic.name == name) {
            return Ok(nic.clone());
        } else if listed.is_iwarp {
            let evidence = format!("{name} is an iWARP device, which needs a connection manager");
            return Err(
                Fault::new(Verdict::NotTestable, evidence).because(Cause::VerbsFeatureMissing)
            );
        }
        let device = listed.open().map_err(|error| faults::of_call(&name, error))?;
        open.push(Arc::new(Self { name, device, marks, sysfs: listed.sysfs.clone() }));
        Ok(open[open.len() - 1].clone())
    }

    /// A port's addresses, best first. There is at least one.
    fn endpoints(&self, port: u8, choice: &NicChoice) -> Result<Vec<Endpoint>, Fault> {
        let name = format!("{}:{port}", self.name);
        let refuse = |cause, evidence: String| Fault::new(Verdict::Failed, evidence).because(cause);
        let state = self.device.port(port).map_err(|error| faults::of_call(&name, error))?;
        if !state.is_active {
            return Err(refuse(Cause::RdmaPortDown, format!("{name} is {}", state.state)));
        }
        let forced =
            choice.gid.clone().filter(|_| state.is_ethernet).transpose().map_err(|text| {
                refuse(
                    Cause::RoceGidIndex,
                    format!("NCCL_IB_GID_INDEX is {text:?}, not a number from 0 to 255"),
                )
            })?;
        let table = (0..=u8::MAX).take(if state.is_ethernet { state.gids } else { 1 });
        let (mut found, mut failure) = (Vec::new(), None);
        for index in table.filter(|&index| forced.is_none_or(|forced| forced == index)) {
            match self.device.gid(port, index) {
                // An empty entry may keep its prefix.
                Ok(gid) if gid[8..] == [0; 8] => {}
                Ok(gid) => found.push(Endpoint {
                    device: self.name.clone(),
                    port,
                    index,
                    is_forced: forced.is_some(),
                    gid,
                    kind: match state.is_ethernet {
                        true => Kind::of_roce(gid, is_v1(&self.sysfs, port, index)),
                        false => Kind::InfiniBand,
                    },
                    lid: state.lid,
                    needs_route: state.is_ethernet || state.needs_route,
                    mtu: state.mtu,
                    max_message: state.max_message,
                    rate: state.rate,
                    distance: 0,
                }),
                Err(error) => failure = Some(faults::of_call(&name, error)),
            }
        }
        found.sort_by_key(|endpoint| endpoint.kind);
        match (found.is_empty(), forced) {
            (false, _) => Ok(found),
            (true, Some(index)) => Err(refuse(
                Cause::RoceGidIndex,
                format!("NCCL_IB_GID_INDEX is {index}, where {name} has no address"),
            )),
            (true, None) => Err(failure
                .unwrap_or_else(|| refuse(Cause::RoceGidIndex, format!("{name} has no address")))),
        }
    }
}

/// Where sysfs does not say, the proof decides.
fn is_v1(device: &Path, port: u8, index: u8) -> bool {
    let kind =
        std::fs::read_to_string(device.join(format!("ports/{port}/gid_attrs/types/{index}")));
    kind.is_ok_and(|kind| kind.trim_end().ends_with("v1"))
}
