//! The kernel, the container, the limits and /dev/shm.

use std::collections::BTreeMap;
use std::env;

use rustix::fs::{self, FallocateFlags, Mode, OFlags};
use rustix::io::Errno;
use rustix::process::{Resource, getrlimit};
use serde::{Deserialize, Serialize};

use super::files::{exists, link_name, text};

/// All ranks of a host try at once, and must not fill what they measure.
const SEGMENT: u64 = 16 << 10;

/// A machine's identity, and the bounds on a process in it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct System {
    /// The host's name.
    pub name: String,
    /// The same for all containers on one kernel.
    pub boot_id: String,
    /// The kernel's release.
    pub kernel: String,
    /// The container engine, if one shows.
    pub container: Option<String>,
    /// Whether this is WSL.
    pub wsl: bool,
    /// What processes must have in common to share memory: the user, and each namespace.
    pub identity: BTreeMap<String, String>,
    /// `kernel.yama.ptrace_scope`.
    pub ptrace_scope: Option<u8>,
    /// Whether a seccomp filter is in force.
    pub seccomp: bool,
    /// `RLIMIT_NOFILE`.
    pub open_files: Limit,
    /// `RLIMIT_MEMLOCK`, in bytes.
    pub locked_memory: Limit,
    /// Whether `CAP_IPC_LOCK` lifts that limit.
    pub may_lock_all: bool,
    /// /dev/shm.
    pub shm: Shm,
    /// The folder for temporary files.
    pub temporary: String,
}

/// A resource limit, where `None` is none.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Limit {
    /// The one in force.
    pub soft: Option<u64>,
    /// How far the user can raise it.
    pub hard: Option<u64>,
}

/// The room in /dev/shm.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Shm {
    /// The size and the free bytes, unless the mount has no limit.
    pub room: Option<[u64; 2]>,
    /// Why a few pages could not be reserved in it.
    pub trial: Option<String>,
}

impl System {
    pub(super) fn survey() -> Self {
        let uname = rustix::system::uname();
        let [name, kernel] =
            [uname.nodename(), uname.release()].map(|text| text.to_string_lossy().into_owned());
        let namespaces = ["user", "pid", "ipc", "net"]
            .map(|kind| (format!("{kind} namespace"), link_name(format!("/proc/self/ns/{kind}"))));
        let others = [
            ("user".into(), Some(rustix::process::geteuid().as_raw().to_string())),
            (
                "/dev/shm".into(),
                fs::stat("/dev/shm").ok().map(|it| format!("device {}", it.st_dev)),
            ),
        ];
        let identity = namespaces.into_iter().chain(others);
        let boot_id = text("/proc/sys/kernel/random/boot_id");
        Self {
            boot_id: if boot_id.is_empty() { name.clone() } else { boot_id },
            container: container().map(Into::into),
            wsl: exists("/dev/dxg") || kernel.to_lowercase().contains("microsoft"),
            identity: identity.filter_map(|(what, value)| Some((what, value?))).collect(),
            ptrace_scope: text("/proc/sys/kernel/yama/ptrace_scope").parse().ok(),
            seccomp: text("/proc/self/status").contains("Seccomp:\t2"),
            open_files: Limit::of(Resource::Nofile),
            locked_memory: Limit::of(Resource::Memlock),
            may_lock_all: byway_sys::os::may_lock_all(),
            shm: Shm::survey(),
            temporary: env::temp_dir().to_string_lossy().into(),
            name,
            kernel,
        }
    }

    /// Whether the kernel is at least this version.
    pub(crate) fn kernel_is_from(&self, version: [u32; 2]) -> bool {
        let numbers = self.kernel.split(['.', '-']).map(|number| number.parse().unwrap_or(0));
        numbers.take(2).ge(version)
    }
}

fn container() -> Option<&'static str> {
    let is_set = |name| env::var_os(name).is_some();
    let marks = [
        ("Kubernetes", is_set("KUBERNETES_SERVICE_HOST")),
        ("Apptainer", exists("/.singularity.d")),
        ("Enroot", is_set("ENROOT_PID")),
        ("Podman", exists("/run/.containerenv")),
        ("Docker", exists("/.dockerenv")),
    ];
    marks.into_iter().find_map(|(name, shows)| shows.then_some(name))
}

impl Limit {
    fn of(resource: Resource) -> Self {
        let limit = getrlimit(resource);
        Self { soft: limit.current, hard: limit.maximum }
    }
}

impl Shm {
    fn survey() -> Self {
        let limited = fs::statvfs("/dev/shm").ok().filter(|mount| mount.f_blocks > 0);
        let room = limited.map(|it| [it.f_blocks, it.f_bavail].map(|blocks| blocks * it.f_frsize));
        // Only reserving the pages proves anything. The file has no name, so nothing is left behind.
        let file =
            fs::open("/dev/shm", OFlags::TMPFILE | OFlags::RDWR | OFlags::CLOEXEC, Mode::RUSR);
        let trial = match file.and_then(|it| fs::fallocate(it, FallocateFlags::empty(), 0, SEGMENT))
        {
            // Sandboxes such as gVisor lack these calls, which says nothing of the room.
            Ok(()) | Err(Errno::OPNOTSUPP | Errno::ISDIR | Errno::NOSYS) => None,
            Err(error) => Some(error.to_string()),
        };
        Self { room, trial }
    }
}
