//! A child that goes on without `exec`, as a data loader's workers do.

use rustix::process::{Pid, WaitOptions, waitpid};

/// A forked child. It outlives its parent, so its body must end by itself.
pub struct Forked(Pid);

/// Runs `body` in a forked child, which then calls `exit`. Call it in a rank, where a panic ends
/// the process.
pub fn fork(body: impl FnOnce()) -> Forked {
    // SAFETY: the C library keeps its allocator usable in the child, and `body` takes no lock that
    // another thread of the test holds.
    let pid = unsafe { libc::fork() };
    assert!(pid >= 0, "fork: {}", std::io::Error::last_os_error());
    let Some(pid) = Pid::from_raw(pid) else {
        body();
        std::process::exit(0)
    };
    Forked(pid)
}

impl Forked {
    /// Waits for the child. Panics unless its body returned.
    #[track_caller]
    pub fn join(self) {
        let ended = || waitpid(Some(self.0), WaitOptions::NOHANG).expect("waiting for a child");
        let (_, status) = crate::wait_for("a forked child to end", ended);
        assert_eq!(status.exit_status(), Some(0), "the forked child failed: {status:?}");
    }
}
