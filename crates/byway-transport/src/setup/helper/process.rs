//! Starts and ends helper processes.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Condvar, Mutex, OnceLock, Weak};
use std::time::Duration;

use byway_base::thread::Locked;
use byway_sys::os::Descriptor;

use super::protocol::Request;
use crate::address::AddressTable;
use crate::memory::deferred;

/// How long a helper, and its context's GPU memory, are kept for a pair that may never come.
const IDLE: Duration = Duration::from_secs(5);

static PROGRAM: OnceLock<Vec<OsString>> = OnceLock::new();

/// Gives the command that runs the `byway` program, where that is no file of its own.
pub fn set_program(command: Vec<OsString>) {
    PROGRAM.get_or_init(|| command);
}

/// What [`set_program`] was first given.
pub fn program() -> Option<&'static [OsString]> {
    PROGRAM.get().map(Vec::as_slice)
}

/// A helper process, which is killed when this is dropped.
pub(super) struct Helper {
    child: Option<Child>,
    input: Descriptor,
    /// The pairs whose copies it has begun.
    pairs: AtomicUsize,
}

impl Helper {
    /// Starts the `byway` program that a front has named, or the one beside this executable, or else on `PATH`.
    pub(super) fn start() -> Option<Arc<Self>> {
        let mut command = match program().and_then(<[_]>::split_first) {
            Some((interpreter, arguments)) => {
                let mut command = Command::new(interpreter);
                command.args(arguments);
                command
            }
            None => {
                let beside = std::env::current_exe().ok().map(|own| own.with_file_name("byway"));
                Command::new(beside.filter(|it| it.is_file()).unwrap_or_else(|| "byway".into()))
            }
        };
        let (near, far) = UnixStream::pair().ok()?;
        near.set_nonblocking(true).ok()?;
        let input = OwnedFd::from(near).into();
        command.arg("prove-gpu-pair").stdin(OwnedFd::from(far));
        let child = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().ok()?;
        Some(Arc::new(Self { child: Some(child), input, pairs: AtomicUsize::new(0) }))
    }

    /// Gives the socket on which it answers.
    pub(super) fn ask(&self, request: &Request) -> Option<Descriptor> {
        request.send(&self.input)
    }

    pub(super) fn count_pair(&self) {
        self.pairs.fetch_add(1, SeqCst);
    }

    pub(super) fn pairs(&self) -> usize {
        self.pairs.load(SeqCst)
    }
}

impl Drop for Helper {
    fn drop(&mut self) {
        struct Killed(Child);
        impl Drop for Killed {
            fn drop(&mut self) {
                let _ = self.0.wait();
            }
        }
        if let Some(mut child) = self.child.take() {
            let _ = child.kill();
            // A process inside a stuck driver call can be slow to die.
            deferred::free(Killed(child));
        }
    }
}

/// The helper that a rank's pairs share. It lives for as long as one of their proofs keeps it.
#[derive(Default)]
pub(crate) struct Helpers {
    shared: Mutex<Weak<Helper>>,
    demand: Mutex<Demand>,
    demand_changed: Condvar,
}

#[derive(Default)]
struct Demand {
    /// The peers with which a route between GPUs has been proved.
    proved: BTreeSet<usize>,
    is_closed: bool,
}

impl Helpers {
    pub(super) fn shared(&self) -> Option<Arc<Helper>> {
        let mut shared = self.shared.locked();
        shared.upgrade().or_else(|| Helper::start().inspect(|it| *shared = Arc::downgrade(it)))
    }

    /// Gives it no more pairs.
    pub(super) fn retire(&self, helper: &Arc<Helper>) {
        let mut shared = self.shared.locked();
        if shared.as_ptr() == Arc::as_ptr(helper) {
            *shared = Weak::new();
        }
    }

    pub(crate) fn note_proved(&self, peer: usize) {
        self.demand.locked().proved.insert(peer);
        self.demand_changed.notify_all();
    }

    /// Keeps a helper for a while, unless no other rank of this host is left to need it.
    pub(super) fn keep(&self, _helper: Arc<Helper>, table: &AddressTable) {
        let is_neighbour = |&peer: &usize| peer != table.rank() && table.same_host(peer);
        let neighbours: BTreeSet<_> =
            table.members().iter().copied().filter(is_neighbour).collect();
        let is_needed = |it: &mut Demand| !it.is_closed && !neighbours.is_subset(&it.proved);
        drop(self.demand_changed.wait_timeout_while(self.demand.locked(), IDLE, is_needed));
    }

    pub(crate) fn close(&self) {
        self.demand.locked().is_closed = true;
        self.demand_changed.notify_all();
    }
}
