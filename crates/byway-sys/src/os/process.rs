//! Another process's memory and state, and this one's scheduling and exit.

use std::fs;
use std::sync::atomic::AtomicU64;

use super::Error;

/// A process, by its id in this PID namespace.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Process(pub i32);

const _: () = assert!(size_of::<libc::iovec>() == size_of::<[AtomicU64; 2]>());

impl Process {
    /// Copies from `address` in the process. Returns how many bytes could be read.
    pub fn read(self, address: u64, into: &mut [u8]) -> Result<usize, Error> {
        let local = libc::iovec { iov_base: into.as_mut_ptr().cast(), iov_len: into.len() };
        let remote = libc::iovec { iov_base: address as *mut _, iov_len: into.len() };
        // SAFETY: only `into` is written, and the kernel checks the remote range.
        let read = unsafe { libc::process_vm_readv(self.0, &local, 1, &remote, 1, 0) };
        usize::try_from(read).map_err(|_| Error::last("process_vm_readv"))
    }

    /// Copies `bytes` into the process, and returns how many were written.
    ///
    /// `range` is the address and the length there. The kernel reads it as the call begins, so
    /// whoever shares those two words can disarm a call that has yet to begin by zeroing the length.
    ///
    /// # Safety
    /// The process, which may be this one, must have set the range aside for this write.
    pub unsafe fn write(self, range: &[AtomicU64; 2], bytes: &[u8]) -> Result<usize, Error> {
        let local =
            libc::iovec { iov_base: bytes.as_ptr().cast_mut().cast(), iov_len: bytes.len() };
        // SAFETY: two words are laid out as an `iovec`, and the caller vouches for the target.
        let written =
            unsafe { libc::process_vm_writev(self.0, &local, 1, range.as_ptr().cast(), 1, 0) };
        usize::try_from(written).map_err(|_| Error::last("process_vm_writev"))
    }

    /// Fills `into` from up to 1,024 ranges of the process, each an address and a length. Returns how
    /// many bytes could be read.
    pub fn read_ranges(self, ranges: &[[u64; 2]], into: &mut [u8]) -> Result<usize, Error> {
        let local = libc::iovec { iov_base: into.as_mut_ptr().cast(), iov_len: into.len() };
        let (remote, count) = (ranges.as_ptr().cast(), ranges.len() as _);
        // SAFETY: two words are laid out as an `iovec`. Only `into` is written, and the kernel checks the rest.
        let read = unsafe { libc::process_vm_readv(self.0, &local, 1, remote, count, 0) };
        usize::try_from(read).map_err(|_| Error::last("process_vm_readv"))
    }

    /// The reverse of [`read_ranges`](Self::read_ranges).
    ///
    /// # Safety
    /// The process, which may be this one, must have set the ranges aside for this write.
    pub unsafe fn write_ranges(self, ranges: &[[u64; 2]], bytes: &[u8]) -> Result<usize, Error> {
        let local =
            libc::iovec { iov_base: bytes.as_ptr().cast_mut().cast(), iov_len: bytes.len() };
        let (remote, count) = (ranges.as_ptr().cast(), ranges.len() as _);
        // SAFETY: two words are laid out as an `iovec`, and the caller vouches for the target.
        let written = unsafe { libc::process_vm_writev(self.0, &local, 1, remote, count, 0) };
        usize::try_from(written).map_err(|_| Error::last("process_vm_writev"))
    }

    /// Whether every thread is seen to be stopped or dead. A stop takes effect only between system
    /// calls, so none is then inside one. False where `/proc` cannot tell.
    pub fn is_halted(self) -> bool {
        let threads = proc_is_ours().then(|| fs::read_dir(format!("/proc/{}/task", self.0)));
        let Some(Ok(mut threads)) = threads else {
            return false;
        };
        threads.all(|thread| {
            let stat = thread.and_then(|thread| fs::read(thread.path().join("stat")));
            let state = stat.ok().and_then(|stat| stat_field(&stat, 0));
            matches!(state.as_deref(), Some("T" | "t" | "Z" | "X"))
        })
    }

    /// Whether its first thread sleeps. True where `/proc` cannot tell.
    pub fn is_asleep(self) -> bool {
        let stat = fs::read(format!("/proc/{}/stat", self.0)).ok().filter(|_| proc_is_ours());
        stat.and_then(|stat| stat_field(&stat, 0)).is_none_or(|state| state == "S")
    }

    /// The process's parent, if `/proc` can tell.
    pub fn parent(self) -> Option<Self> {
        let stat = fs::read(format!("/proc/{}/stat", self.0)).ok().filter(|_| proc_is_ours())?;
        stat_field(&stat, 1)?.parse().ok().filter(|&id| id > 0).map(Self)
    }
}

/// In a PID namespace that kept its parent's `/proc`, the numbers there are other processes'.
pub(super) fn proc_is_ours() -> bool {
    fs::read_link("/proc/self").is_ok_and(|id| id.as_os_str() == &*std::process::id().to_string())
}

/// A field of a `stat` file, counted from the end of the name, which may hold any bytes.
fn stat_field(stat: &[u8], index: usize) -> Option<String> {
    let fields = &stat[stat.iter().rposition(|&byte| byte == b')')? + 1..];
    Some(str::from_utf8(fields).ok()?.split_whitespace().nth(index)?.to_owned())
}

/// How often this thread has left its core. 0 where the kernel does not say.
pub fn context_switches() -> i64 {
    // SAFETY: the structure is all integers.
    let mut usage: libc::rusage = unsafe { std::mem::zeroed() };
    // SAFETY: the call writes only that structure.
    unsafe { libc::getrusage(libc::RUSAGE_THREAD, &mut usage) };
    usage.ru_nvcsw + usage.ru_nivcsw
}

/// Has `hook` run when the process exits normally. It is given the exit status.
pub fn at_exit(hook: fn(i32)) {
    type Handler = extern "C" fn(*mut libc::c_void, libc::c_int);
    unsafe extern "C" {
        /// Unlike `on_exit`, it runs a library's handlers before that library is unloaded. glibc
        /// passes them the status too, or 0 at an unloading.
        fn __cxa_atexit(
            handler: Handler,
            argument: *mut libc::c_void,
            library: *const u8,
        ) -> libc::c_int;
        static __dso_handle: u8;
    }
    extern "C" fn run(hook: *mut libc::c_void, status: libc::c_int) {
        // SAFETY: it is the function that was cast below.
        let hook = unsafe { std::mem::transmute::<*mut libc::c_void, fn(i32)>(hook) };
        hook(if cfg!(target_env = "gnu") { status } else { 0 });
    }
    // SAFETY: `run` is sound with this argument, and the handle is this library's own.
    unsafe { __cxa_atexit(run, hook as *mut _, &raw const __dso_handle) };
}

/// Ends the process without running exit handlers, which can wait for ever on a stuck GPU.
pub fn exit_now(status: i32) -> ! {
    // SAFETY: `_exit` has no preconditions.
    unsafe { libc::_exit(status) }
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, Instant};

    use rustix::process::{Pid, Signal, kill_process};

    use super::*;

    #[test]
    fn a_zeroed_length_disarms_a_write() {
        let this = Process(std::process::id() as i32);
        let mut target = [0u8; 4];
        let address = target.as_mut_ptr() as u64;
        for (len, expected) in [(0, [0; 4]), (4, *b"data")] {
            // SAFETY: the range is `target`, which nothing else is using.
            let written = unsafe { this.write(&[address, len].map(AtomicU64::new), b"data") };
            assert_eq!(written, Ok(len as usize));
            let mut got = [9; 4];
            assert_eq!((this.read(address, &mut got), got), (Ok(4), expected));
        }
    }

    #[test]
    fn a_stopped_child_is_halted_and_a_sleeping_one_is_not() {
        let mut child = std::process::Command::new("sleep").arg("60").spawn().unwrap();
        let process = Process(child.id() as i32);
        assert_eq!(process.parent(), Some(Process(std::process::id() as i32)));
        assert!(!process.is_halted());
        kill_process(Pid::from_child(&child), Signal::STOP).unwrap();
        let deadline = Instant::now() + Duration::from_secs(30);
        while !process.is_halted() && Instant::now() < deadline {
            std::thread::yield_now();
        }
        let halted = process.is_halted();
        child.kill().unwrap();
        child.wait().unwrap();
        assert!(halted);
    }

    #[test]
    fn a_name_cannot_pass_for_a_state() {
        assert_eq!(stat_field(b"7 (a) T \xff) R 1 2", 0).as_deref(), Some("R"));
    }
}
