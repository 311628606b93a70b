//! Starts a rank in namespaces of its own.
//!
//! `Setup::enter` and all below it run between `fork` and `exec`, so they make only system calls.

use std::ffi::CStr;
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::ptr::null;

use rustix::fs::{Mode, OFlags};
use rustix::net::{AddressFamily, SocketFlags, SocketType};
use rustix::process::{self, Signal};
use rustix::thread::CapabilitySet;

/// A way to cut a rank off, as a container would.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Isolation {
    /// A new PID namespace, in which the rank is process 1.
    Pids,
    /// A new network namespace that has only loopback. The job then meets at a `file://`.
    Network,
    /// A private mount namespace with an empty, read-only `/dev/shm`.
    ReadOnlyDevShm,
    /// Likewise, but it can be written.
    OwnDevShm,
}

/// Starts the ranks of one job.
///
/// Without privilege, namespaces need a user namespace. All ranks share one, because the kernel
/// denies `process_vm_readv` between two, which would be a fault that nobody asked for.
pub(crate) struct Isolator {
    needs_user_namespace: bool,
    as_root: bool,
    user_namespace: Option<File>,
}

impl Isolator {
    pub(crate) fn new(any_isolation: bool) -> Self {
        let own = rustix::thread::capabilities(None).expect("reading capabilities");
        Self {
            needs_user_namespace: any_isolation
                && !own.effective.contains(CapabilitySet::SYS_ADMIN),
            as_root: false,
            user_namespace: None,
        }
    }

    /// For processes that must keep their privileges across `exec`: they are root in the user
    /// namespace, if there is one.
    pub(crate) fn privileged() -> Self {
        Self { as_root: true, ..Self::new(true) }
    }

    /// The rank is killed when the calling thread ends.
    pub(crate) fn spawn(&mut self, mut command: Command, how: &[Isolation]) -> io::Result<Child> {
        let identity = |id: u32| format!("{} {id} 1", if self.as_root { 0 } else { id });
        let users = match &self.user_namespace {
            Some(namespace) => Users::Join(namespace.as_raw_fd()),
            None if self.needs_user_namespace => Users::Create {
                uid_map: identity(process::geteuid().as_raw()),
                gid_map: identity(process::getegid().as_raw()),
            },
            None => Users::Keep,
        };
        let creates = matches!(users, Users::Create { .. });
        let how = how.to_vec();
        let setup = Setup { users, how };
        // SAFETY: `enter` neither allocates nor takes a lock.
        unsafe { command.pre_exec(move || setup.enter()) };
        let child = command.spawn()?;
        if creates {
            self.user_namespace = Some(File::open(format!("/proc/{}/ns/user", child.id()))?);
        }
        Ok(child)
    }
}

enum Users {
    Keep,
    Create { uid_map: String, gid_map: String },
    Join(RawFd),
}

struct Setup {
    users: Users,
    how: Vec<Isolation>,
}

impl Setup {
    fn enter(&self) -> io::Result<()> {
        match &self.users {
            Users::Keep => {}
            Users::Create { uid_map, gid_map } => {
                unshare(libc::CLONE_NEWUSER)?;
                write(c"/proc/self/setgroups", "deny")?;
                write(c"/proc/self/uid_map", uid_map)?;
                write(c"/proc/self/gid_map", gid_map)?;
            }
            // SAFETY: the call takes only integers.
            Users::Join(fd) => check(unsafe { libc::setns(*fd, libc::CLONE_NEWUSER) })?,
        }
        // A change of credentials clears this, so it comes after the user namespace.
        process::set_parent_process_death_signal(Some(Signal::KILL))?;
        if self.how.contains(&Isolation::Network) {
            unshare(libc::CLONE_NEWNET)?;
            raise_loopback()?;
        }
        if self.how.contains(&Isolation::ReadOnlyDevShm) {
            private_mounts()?;
            mount(c"tmpfs", c"/dev/shm", libc::MS_RDONLY)?;
        }
        if self.how.contains(&Isolation::OwnDevShm) {
            private_mounts()?;
            mount(c"tmpfs", c"/dev/shm", 0)?;
        }
        if self.how.contains(&Isolation::Pids) {
            unshare(libc::CLONE_NEWPID)?;
            become_process_one()?;
            private_mounts()?;
            // Where a container masks parts of /proc the kernel refuses a fresh one. The rank then
            // sees the outer /proc, as under `unshare --pid` alone.
            let flags = libc::MS_NOSUID | libc::MS_NODEV | libc::MS_NOEXEC;
            mount(c"proc", c"/proc", flags).ok();
        }
        Ok(())
    }
}

/// Returns in a child, since only children enter a new PID namespace. The caller stays behind to
/// pass the child's exit status on.
fn become_process_one() -> io::Result<()> {
    // SAFETY: this process has one thread, and both sides go on with system calls only.
    let child = unsafe { libc::fork() };
    check(child)?;
    if child == 0 {
        return Ok(process::set_parent_process_death_signal(Some(Signal::KILL))?);
    }
    let open_limit = process::getrlimit(process::Resource::Nofile).current;
    let mut status = 0;
    // SAFETY: nothing in this process uses a descriptor again, and `status` outlives the call.
    unsafe {
        // `Command::spawn` waits until every copy of its error pipe is closed.
        for fd in 3..open_limit.unwrap_or(u64::MAX).min(1 << 16) {
            libc::close(fd as RawFd);
        }
        if libc::waitpid(child, &mut status, 0) != child || !libc::WIFEXITED(status) {
            libc::_exit(128 + libc::WTERMSIG(status));
        }
        libc::_exit(libc::WEXITSTATUS(status))
    }
}

fn raise_loopback() -> io::Result<()> {
    let (family, kind) = (AddressFamily::INET, SocketType::DGRAM);
    let socket = rustix::net::socket_with(family, kind, SocketFlags::CLOEXEC, None)?;
    // SAFETY: `ifreq` is plain data, for which zeroes are valid.
    let mut request: libc::ifreq = unsafe { std::mem::zeroed() };
    request.ifr_name[..2].copy_from_slice(&[b'l' as _, b'o' as _]);
    request.ifr_ifru.ifru_flags = libc::IFF_UP as _;
    // SAFETY: SIOCSIFFLAGS reads one `ifreq`.
    check(unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS, &request) })
}

fn private_mounts() -> io::Result<()> {
    unshare(libc::CLONE_NEWNS)?;
    mount(c"none", c"/", libc::MS_REC | libc::MS_PRIVATE)
}

fn mount(kind: &CStr, target: &CStr, flags: libc::c_ulong) -> io::Result<()> {
    // SAFETY: the strings are terminated, and the options may be null.
    check(unsafe { libc::mount(kind.as_ptr(), target.as_ptr(), kind.as_ptr(), flags, null()) })
}

fn unshare(flags: libc::c_int) -> io::Result<()> {
    // SAFETY: no caller unshares the descriptor table, the one case that can break Rust's rules.
    check(unsafe { libc::unshare(flags) })
}

fn write(path: &CStr, text: &str) -> io::Result<()> {
    let file = rustix::fs::open(path, OFlags::WRONLY | OFlags::CLOEXEC, Mode::empty())?;
    rustix::io::write(file, text.as_bytes())?;
    Ok(())
}

fn check(result: libc::c_int) -> io::Result<()> {
    if result < 0 {
        return Err(io::Error::last_os_error());
    }
    Ok(())
}
