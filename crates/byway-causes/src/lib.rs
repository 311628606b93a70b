//! The catalogue of reasons why a path fails. Routes and `byway doctor` share it.
//!
//! ```
//! use byway_causes::Cause;
//!
//! assert_eq!(Cause::from_id("p2p-refused"), Some(Cause::P2pRefused));
//! ```

#![forbid(unsafe_code)]

use serde::{Deserialize, Serialize};

/// Something a user can do about a cause.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fix {
    /// What to do.
    pub text: &'static str,
    /// It takes root, or control of the container, the firmware or the network.
    pub needs_root: bool,
}

macro_rules! catalogue {
    ($($name:ident = $id:literal, $summary:literal, [$($who:ident: $fix:literal),*];)*) => {
        /// A known reason for a path to fail.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
        pub enum Cause {
            $(#[doc = $summary] $name,)*
        }

        impl Cause {
            /// Every cause.
            pub const ALL: &[Self] = &[$(Self::$name),*];

            /// The stable name, such as `ptrace-denied`.
            pub fn id(self) -> &'static str {
                match self { $(Self::$name => $id,)* }
            }

            /// What is wrong, in a sentence.
            pub fn summary(self) -> &'static str {
                match self { $(Self::$name => $summary,)* }
            }

            /// What can be done, those that need no root first.
            pub fn fixes(self) -> &'static [Fix] {
                match self {
                    $(Self::$name => &[$(Fix { text: $fix, needs_root: $who }),*],)*
                }
            }
        }
    };
}

const USER: bool = false;
const ROOT: bool = true;

catalogue! {
    PtraceDenied = "ptrace-denied",
        "Yama, seccomp or a missing capability forbids access to another process's memory.", [
        USER: "Start the ranks from one launcher, as one user.",
        ROOT: "Give the container SYS_PTRACE, or set kernel.yama.ptrace_scope to 1 or less."];
    NamespaceIsolation = "namespace-isolation",
        "The ranks share a kernel, but not a user or a PID or network namespace.", [
        USER: "Run all ranks of a host in one container, as one user.",
        ROOT: "Let the containers share their PID and network namespaces."];
    OpenFileLimit = "open-file-limit",
        "The process has run out of file descriptors.", [
        USER: "Raise the soft limit: ulimit -n $(ulimit -Hn).",
        ROOT: "Raise the hard limit on open files."];
    Firewall = "firewall",
        "Connections to the peer's port are dropped or rejected on the way.", [
        USER: "Set BYWAY_PORTS to a range that the firewall lets through.",
        ROOT: "Allow TCP between the job's hosts."];
    PortInUse = "port-in-use",
        "Every port that byway may listen on is taken.", [
        USER: "Widen BYWAY_PORTS to at least a port for each rank of a host, or unset it."];
    P2pRefused = "p2p-refused",
        "The two GPUs cannot map each other's memory.", [
        USER: "Place the ranks that exchange the most on GPUs with peer access.",
        ROOT: "Join the cards with NVLink, or use cards that support peer access."];
    P2pSilentFailure = "p2p-silent-failure",
        "The driver grants peer access, but the copies hang or arrive corrupted.", [
        USER: "Set BYWAY_PATHS=^cuda-ipc to skip the proof that fails.",
        ROOT: "Turn off PCIe ACS, boot with iommu=pt, or update the driver."];
    CudaIpcUnexportable = "cuda-ipc-unexportable",
        "The driver will not export GPU memory to another process.", [
        USER: "Allocate the buffers that travel with cudaMalloc, not from a pool."];
    GpuOutOfMemory = "gpu-out-of-memory",
        "The GPU has no memory left for byway's own buffers.", [
        USER: "Leave 16 MiB free, or make the first transfer before the GPU fills up."];
    DriverTooOld = "driver-too-old",
        "The CUDA driver lacks a function that byway needs.", [
        USER: "Check that LD_LIBRARY_PATH does not lead to a stub or an old libcuda.so.1.",
        ROOT: "Install a driver for CUDA 12.0 or later."];
    FabricManager = "fabric-manager",
        "CUDA cannot start because the NVSwitch fabric manager is not ready.", [
        ROOT: "Start the nvidia-fabricmanager service that matches the driver."];
}

impl Cause {
    /// The cause with this stable name.
    pub fn from_id(id: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|cause| cause.id() == id)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_are_distinct_and_fixes_without_root_come_first() {
        for &cause in Cause::ALL {
            assert_eq!(Cause::from_id(cause.id()), Some(cause));
            assert!(!cause.fixes().is_empty());
            assert!(cause.fixes().is_sorted_by_key(|fix| fix.needs_root));
        }
    }
}
