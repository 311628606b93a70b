//! The least drastic settings that get a stock library past the findings.

use std::net::TcpListener;

use byway_causes::{Cause, Library};
use serde::Serialize;

use crate::findings::settings::INTERFACE_SETTINGS;
use crate::findings::{
    ENOUGH_LOCKED_MEMORY, Examination, Finding, Severity, enough_open_files, joining_interface,
};
use crate::survey::{Survey, by_host};

/// One change to a job's surroundings.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "action", rename_all = "kebab-case")]
#[allow(missing_docs, reason = "the fields say it all")]
pub enum Change {
    /// Sets a variable.
    Set { name: String, value: String },
    /// Removes a variable.
    Unset { name: String },
    /// Raises the soft limit on open files to the hard one.
    RaiseOpenFiles,
    /// Likewise for locked memory.
    RaiseLockedMemory,
    /// Leaves out one of TensorPipe's transports or channels.
    LeaveOut { name: &'static str },
}

/// The changes for one host.
#[derive(Debug, Serialize)]
pub struct HostChanges {
    /// Its name.
    pub host: String,
    /// In the order of the findings.
    pub changes: Vec<Change>,
}

/// What a library needs on each host.
#[derive(Debug, Serialize)]
pub struct Remedies {
    /// By host.
    pub hosts: Vec<HostChanges>,
    /// The causes that the changes get round.
    pub cured: Vec<&'static str>,
    /// The causes that hit the library, and that no setting gets round.
    pub uncured: Vec<&'static str>,
}

impl Remedies {
    /// Every host gets the changes for every finding, since ranks must agree on their transports.
    pub fn new(library: Library, findings: &[Finding], all: &Examination) -> Self {
        let (mut cured, mut uncured) = (Vec::new(), Vec::new());
        let port = free_port();
        let hosts = by_host(&all.surveys).into_iter().map(|ranks| {
            let mut plan = Plan { library, host: ranks[0], all, port, changes: Vec::new() };
            for finding in findings.iter().filter(|finding| calls_for_action(finding)) {
                match plan.cure(finding) {
                    Cure::NotNeeded => {}
                    Cure::Impossible => uncured.push(finding.cause),
                    Cure::By(changes) => {
                        cured.push(finding.cause);
                        changes.into_iter().for_each(|change| plan.add(change));
                    }
                }
            }
            HostChanges { host: ranks[0].system.name.clone(), changes: plan.changes }
        });
        let hosts = hosts.collect();
        for causes in [&mut cured, &mut uncured] {
            causes.sort_unstable();
            causes.dedup();
        }
        Self { hosts, cured, uncured }
    }
}

/// A note is worth a setting only where that costs no speed.
fn calls_for_action(finding: &Finding) -> bool {
    use Cause::*;
    let is_free =
        [HostnameLoopback, HostnameUnresolvable, WrongInterface, PortInUse].map(Cause::id);
    finding.severity != Severity::Note || is_free.contains(&finding.cause)
}

fn free_port() -> Option<u16> {
    Some(TcpListener::bind("127.0.0.1:0").ok()?.local_addr().ok()?.port())
}

enum Cure {
    NotNeeded,
    Impossible,
    By(Vec<Change>),
}

fn set(name: &str, value: impl ToString) -> Change {
    Change::Set { name: name.into(), value: value.to_string() }
}

/// The cure for each cause that takes fixed settings. A word is `NAME=VALUE`, a transport of UCX to
/// avoid after `^`, or a part of TensorPipe to leave out after `-`. Empty where there is no cure.
#[rustfmt::skip]
fn fixed(cause: Cause, library: Library) -> Option<&'static str> {
    use {Cause::*, Library::*};
    Some(match (cause, library) {
        (ShmTooSmall, Nccl) => "NCCL_SHM_DISABLE=1",
        (ShmTooSmall, Ucx | OpenMpi) => "^posix",
        (ShmTooSmall, TensorPipe) => "-shm",
        (CumemHostBroken, Nccl) => "NCCL_CUMEM_HOST_ENABLE=0",
        (P2pRefused | P2pSilentFailure | CudaIpcUnexportable, Nccl) => "NCCL_P2P_DISABLE=1",
        (P2pRefused | P2pSilentFailure | CudaIpcUnexportable, Nvshmem) => "NVSHMEM_DISABLE_P2P=1",
        (P2pRefused | P2pSilentFailure | CudaIpcUnexportable, Ucx) => "^cuda_ipc",
        (P2pRefused | P2pSilentFailure | CudaIpcUnexportable, OpenMpi) => "OMPI_MCA_btl_smcuda_use_cuda_ipc=0 ^cuda_ipc",
        (P2pRefused | P2pSilentFailure | CudaIpcUnexportable, TensorPipe) => "-cuda_ipc -cuda_xth",
        (GdrBlockedByAcs | Bar1TooSmall, Nccl) => "NCCL_NET_GDR_LEVEL=0",
        (GdrBlockedByAcs | Bar1TooSmall | PeermemMissing, Ucx | OpenMpi) => "UCX_IB_GPU_DIRECT_RDMA=no",
        (GdrBlockedByAcs | Bar1SysfsMissing, TensorPipe) => "-cuda_gdr",
        (MemlockLimit | VerbsFeatureMissing | RoceGidIndex | RdmaPathUnreachable | RdmaAccessDenied, Nccl) => "NCCL_IB_DISABLE=1",
        (MemlockLimit | VerbsFeatureMissing | RoceGidIndex | RdmaPathUnreachable | RdmaAccessDenied, Ucx) => "^ib",
        (MemlockLimit | VerbsFeatureMissing | RoceGidIndex | RdmaPathUnreachable | RdmaAccessDenied, OpenMpi) => "OMPI_MCA_btl=^openib ^ib",
        (MemlockLimit | VerbsFeatureMissing | RoceGidIndex | RdmaPathUnreachable | RdmaAccessDenied, TensorPipe) => "-ibv -cuda_gdr",
        (PtraceDenied, Ucx) => "^cma",
        (PtraceDenied, OpenMpi) => "OMPI_MCA_btl_vader_single_copy_mechanism=none OMPI_MCA_smsc=^cma ^cma",
        (PtraceDenied, TensorPipe) => "-cma",
        (NamespaceIsolation, Nccl) => "NCCL_P2P_DISABLE=1 NCCL_SHM_DISABLE=1",
        (NamespaceIsolation, Ucx) => "^sm ^cuda_ipc",
        (NamespaceIsolation, OpenMpi) => "OMPI_MCA_btl=^vader,sm,smcuda ^sm ^cuda_ipc",
        (NamespaceIsolation, TensorPipe) => "-shm -cma -cuda_ipc",
        (PeermemMissing | GdrBlockedByAcs | MemlockLimit | VerbsFeatureMissing | RoceGidIndex | RdmaPathUnreachable | RdmaAccessDenied | RdmaPortDown | NamespaceIsolation, Nvshmem)
        | (DriverTooOld | FabricManager | GpuOutOfMemory | MigInstance | DuplicateGpu | NvmlUnavailable, Nccl | Nvshmem)
        | (Firewall, _) => "",
        _ => return None,
    })
}

struct Plan<'a> {
    library: Library,
    host: &'a Survey,
    all: &'a Examination,
    port: Option<u16>,
    changes: Vec<Change>,
}

impl Plan<'_> {
    /// Whether the library reads a variable. TensorPipe runs beside Gloo, and Open MPI over UCX.
    fn reads(&self, name: &str) -> bool {
        let prefixes: &[_] = match self.library {
            Library::Nccl => &["NCCL_"],
            Library::Nvshmem => &["NVSHMEM_"],
            Library::Ucx => &["UCX_"],
            Library::OpenMpi => &["OMPI_", "UCX_"],
            Library::TensorPipe => &["TP_", "GLOO_"],
            Library::Gloo | Library::PyTorch | Library::Byway => &["GLOO_"],
            _ => &[],
        };
        prefixes.iter().any(|prefix| name.starts_with(prefix))
    }

    fn cure(&self, finding: &Finding) -> Cure {
        use Library::*;
        let Some(cause) = Cause::from_id(finding.cause) else { return Cure::NotNeeded };
        let system = &self.host.system;
        let raisable = |enough: &dyn Fn(&Survey) -> bool| self.all.surveys.iter().all(enough);
        let changes = match (cause, self.library, finding.setting.as_deref()) {
            (_, _, Some(name)) if !self.reads(name) => return Cure::NotNeeded,
            (_, _, Some(name)) => vec![self.correct(cause, name)],
            (Cause::OpenFileLimit, ..) => {
                let wanted = enough_open_files(self.all.surveys.len());
                let can = raisable(&|it| it.system.open_files.hard.is_none_or(|it| it >= wanted));
                can.then_some(Change::RaiseOpenFiles).into_iter().collect()
            }
            (Cause::MemlockLimit, library, _)
                if library != Gloo
                    && raisable(&|it| {
                        it.system.locked_memory.hard.is_none_or(|it| it >= ENOUGH_LOCKED_MEMORY)
                    }) =>
            {
                vec![Change::RaiseLockedMemory]
            }
            // Only Open MPI tries every interface.
            (Cause::WrongInterface, library, _)
                if finding.severity == Severity::Note && library != OpenMpi =>
            {
                return Cure::NotNeeded;
            }
            (Cause::VerbsFeatureMissing | Cause::RoceGidIndex, Nccl | Ucx | OpenMpi, _)
                if finding.pairs.is_empty() =>
            {
                return self.avoid_devices(cause);
            }
            (Cause::PortInUse, Nccl | Gloo | TensorPipe, _) => {
                self.port.map(|port| set("MASTER_PORT", port)).into_iter().collect()
            }
            (Cause::HostnameLoopback | Cause::HostnameUnresolvable, Gloo | TensorPipe, _)
            | (Cause::WrongInterface, ..) => {
                let names = INTERFACE_SETTINGS.iter().map(|setting| setting.1);
                // UCX proves its own devices, and a list would take its RDMA ports away.
                let names = names.filter(|name| self.reads(name) && *name != "UCX_NET_DEVICES");
                let is_open = |name: &&str| {
                    cause == Cause::WrongInterface || self.host.setting(name).is_none()
                };
                let changes: Vec<_> =
                    names.filter(is_open).map(|name| self.name_interface(name)).collect();
                return if changes.is_empty() { Cure::NotNeeded } else { Cure::By(changes) };
            }
            (cause, library, _) => {
                let Some(words) = fixed(cause, library) else { return Cure::NotNeeded };
                let mut changes: Vec<_> = words.split_whitespace().map(parse).collect();
                if (cause, library) == (Cause::ShmTooSmall, OpenMpi) {
                    let names =
                        ["vader", "sm"].map(|btl| format!("OMPI_MCA_btl_{btl}_backing_directory"));
                    changes.extend(names.map(|name| set(&name, &system.temporary)));
                }
                changes
            }
        };
        if changes.is_empty() { Cure::Impossible } else { Cure::By(changes) }
    }

    /// Leaves out the devices that cannot work, and RDMA itself only if that is all of them.
    fn avoid_devices(&self, cause: Cause) -> Cure {
        let (unfit, fit): (Vec<_>, Vec<_>) = self.host.rdma.usable().partition(|(nic, port)| {
            let lacks_gid = port.link_layer == "Ethernet" && port.best_gid().is_none();
            lacks_gid || (nic.odd_kind().is_some() && !nic.is_omni_path())
        });
        let names: Vec<_> =
            unfit.iter().map(|(nic, port)| format!("{}:{}", nic.name, port.number)).collect();
        match (unfit.len(), fit.len(), self.library) {
            (0, ..) => Cure::NotNeeded,
            (_, 1.., Library::Nccl) if self.host.setting("NCCL_IB_HCA").is_none() => {
                Cure::By(vec![set("NCCL_IB_HCA", format!("^={}", names.join(",")))])
            }
            // The user has chosen the devices, or UCX will.
            (_, 1.., _) => Cure::NotNeeded,
            _ => Cure::By(
                fixed(cause, self.library).unwrap_or_default().split(' ').map(parse).collect(),
            ),
        }
    }

    fn name_interface(&self, variable: &str) -> Change {
        let Some(interface) = joining_interface(self.host, self.all) else {
            return Change::Unset { name: variable.into() };
        };
        let whole = if variable.starts_with('N') { "=" } else { "" };
        set(variable, format!("{whole}{}", interface.name))
    }

    /// What to do about a variable that is wrong.
    fn correct(&self, cause: Cause, name: &str) -> Change {
        let mut gids = self.host.rdma.usable().filter_map(|(_, port)| port.best_gid());
        let on_first = self.all.surveys[0].setting(name);
        match (cause, gids.next()) {
            (Cause::InterfaceNotFound, _) if name == "UCX_NET_DEVICES" => set(name, "all"),
            (Cause::InterfaceNotFound, _) => self.name_interface(name),
            (Cause::RoceGidIndex, Some(gid)) => set(name, gid.index),
            (Cause::CollectiveMismatch, _) if let Some(first) = on_first => set(name, &first.value),
            // Only a value in the environment outweighs one in a file.
            _ if self.host.setting(name).is_some_and(|it| !it.is_in_environment()) => {
                set(name, if name == "NCCL_NET" { "Socket" } else { "" })
            }
            _ => Change::Unset { name: name.into() },
        }
    }

    /// Adds a change. A list of things to avoid joins the list that is there, of either kind.
    fn add(&mut self, mut change: Change) {
        if let Change::Set { name, value } = &mut change {
            let at = self
                .changes
                .iter()
                .position(|it| matches!(it, Change::Set { name: other, .. } if other == name));
            let earlier = match at.map(|at| self.changes.remove(at)) {
                Some(Change::Set { value, .. }) => Some(value),
                _ => self.host.setting(name).map(|setting| setting.value.clone()),
            };
            // NCCL's list of devices is always given whole.
            let earlier = earlier.filter(|_| name != "NCCL_IB_HCA");
            if let (Some(avoided), Some(earlier)) = (value.strip_prefix('^'), earlier) {
                *value = avoid(&earlier, avoided);
            }
        }
        if !self.changes.contains(&change) {
            self.changes.push(change);
        }
    }
}

fn parse(word: &'static str) -> Change {
    match (word.strip_prefix('-'), word.split_once('=')) {
        (Some(name), _) => Change::LeaveOut { name },
        (None, Some((name, value))) => set(name, value),
        (None, None) => set("UCX_TLS", word),
    }
}

/// `list` without the things in `avoided`. A list of things to use may include them through an alias such
/// as `sm`. So unless it names each of them, it is replaced by `^avoided`.
fn avoid(list: &str, avoided: &str) -> String {
    let items = list.trim_start_matches('^').split(',');
    let (named, kept): (Vec<_>, Vec<_>) =
        items.partition(|item| avoided.split(',').any(|it| it == *item));
    if list.starts_with('^') {
        format!("^{}", [kept, vec![avoided]].concat().join(","))
    } else if named.len() == avoided.split(',').count() && !kept.is_empty() {
        kept.join(",")
    } else {
        format!("^{avoided}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_the_user_avoids_stays_avoided() {
        assert_eq!(avoid("^ib,cma", "cma"), "^ib,cma");
        assert_eq!(avoid("^ib", "posix"), "^ib,posix");
        assert_eq!(avoid("posix,cma,self", "cma"), "posix,self");
        assert_eq!(avoid("sm,self", "cma"), "^cma");
    }
}
