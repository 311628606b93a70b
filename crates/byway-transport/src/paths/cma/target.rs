//! The peer's process, checked to be still the peer before it is trusted or written to.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use byway_causes::Cause;
use byway_proto::route::{Fault, Verdict};
use byway_sys::os::{self, Process};
use rustix::io::Errno;
use rustix::process::{PTracer, Pid, set_ptracer, test_kill_process};

use super::aliasing;
use crate::paths::{Nonce, Scope};

/// How long a check vouches for a pid. The kernel hands out every other pid before it reuses one.
const FRESH: Duration = Duration::from_millis(10);

pub(super) struct Target {
    process: Process,
    nonce: Nonce,
    checked: Instant,
}

type Outcome = Result<(), (Scope, Fault)>;

impl Target {
    pub(super) fn new(process: Process, nonce: Nonce) -> Result<Self, Fault> {
        let mut target = Self { process, nonce, checked: Instant::now() };
        target.recognise().map_err(|(_, fault)| fault)?;
        Ok(target)
    }

    fn recognise(&mut self) -> Outcome {
        let (mut seen, now) = ([0; 16], Instant::now());
        whole(self.process.read(self.nonce.address, &mut seen), 16)?;
        if seen != self.nonce.value {
            let evidence = format!("process {} is not the peer", self.process.0);
            return Err((Scope::Buffer, Fault::new(Verdict::Failed, evidence)));
        }
        self.checked = now;
        Ok(())
    }

    /// Call it before claiming a chunk to write.
    pub(super) fn check(&mut self) -> Outcome {
        if self.checked.elapsed() < FRESH { Ok(()) } else { self.recognise() }
    }

    pub(super) fn read(&mut self, address: u64, into: &mut [u8]) -> Outcome {
        let read = |into: &mut [u8]| whole(self.process.read(address, into), into.len());
        match aliasing::is_slow(into.as_ptr() as u64, address, into.len()) {
            false => read(into),
            true => aliasing::with_staging(address, into.len(), |staged| {
                read(staged).map(|()| into.copy_from_slice(staged))
            }),
        }?;
        self.check()
    }

    /// Writes a chunk claimed under the peer's grant, whose range is in `range`.
    pub(super) fn write(&self, range: &[AtomicU64; 2], bytes: &[u8]) -> Outcome {
        // SAFETY: the peer keeps a claimed chunk aside until it is settled or disarmed.
        let write = |bytes: &[u8]| whole(unsafe { self.process.write(range, bytes) }, bytes.len());
        let address = range[0].load(Relaxed);
        match aliasing::is_slow(address, bytes.as_ptr() as u64, bytes.len()) {
            false => write(bytes),
            true => aliasing::with_staging(address, bytes.len(), |staged| {
                staged.copy_from_slice(bytes);
                write(staged)
            }),
        }
    }

    /// Whether the peer is certainly not in the middle of a write: it is stopped, or dead. A
    /// process closes its sockets only when its last thread has left the kernel.
    pub(super) fn is_out_of_action(&self, hung_up: bool) -> bool {
        let vanished =
            || Pid::from_raw(self.process.0).map(test_kill_process) == Some(Err(Errno::SRCH));
        hung_up || vanished() || self.process.is_halted()
    }
}

fn whole(copied: Result<usize, os::Error>, len: usize) -> Outcome {
    let failed = |evidence: String| Fault::new(Verdict::Failed, evidence);
    match copied {
        Ok(copied) if copied == len => Ok(()),
        Ok(copied) => {
            Err((Scope::Buffer, failed(format!("the kernel copied {copied} of {len} bytes"))))
        }
        Err(error) => Err(match error.errno {
            // A buffer whose pages cannot be pinned, or a peer that is on its way out.
            Errno::FAULT | Errno::SRCH => (Scope::Buffer, failed(error.to_string())),
            Errno::PERM | Errno::ACCESS | Errno::NOSYS => {
                (Scope::Path, failed(error.to_string()).because(Cause::PtraceDenied))
            }
            _ => (Scope::Path, failed(error.to_string())),
        }),
    }
}

/// Under Yama's restricted mode only ancestors may reach a process's memory. This names as ptracer
/// the nearest common ancestor of this process and `peers`, which admits its descendants too.
pub(crate) fn allow_ptrace_by_launcher(peers: &[Process]) {
    let scope = std::fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope");
    if !scope.is_ok_and(|scope| scope.trim() == "1") {
        return;
    }
    let own = Process(std::process::id() as i32);
    if let Some(launcher) = launcher(own, peers, Process::parent).and_then(|p| Pid::from_raw(p.0)) {
        // If this fails, so does the proof, and the route says so.
        let _ = set_ptracer(PTracer::ProcessID(launcher));
    }
}

/// The nearest common ancestor of `own` and of those `peers` that share one with it. Never init,
/// which would admit every process, and never `own`, whose peers in this process need no permission.
fn launcher(
    own: Process,
    peers: &[Process],
    parent: impl Fn(Process) -> Option<Process>,
) -> Option<Process> {
    let line =
        |from| std::iter::successors(Some(from), |&p| parent(p)).take_while(|p| p.0 > 1).take(64);
    let ancestors: Vec<_> = line(own).collect();
    let meet = |&peer| line(peer).find_map(|p| ancestors.iter().position(|&a| a == p));
    peers.iter().filter(|&&peer| peer != own).filter_map(meet).max().map(|at| ancestors[at])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_launcher_is_the_nearest_common_ancestor_but_never_init() {
        // A process's parent is its id without the last digit.
        let parent = |p: Process| Some(Process((p.0 / 10).max(1)));
        let of = |peers: &[i32]| {
            let peers: Vec<_> = peers.iter().copied().map(Process).collect();
            launcher(Process(5111), &peers, parent).map(|p| p.0)
        };
        assert_eq!(of(&[5112]), Some(511));
        assert_eq!(of(&[5112, 5121, 777]), Some(51));
        assert_eq!(of(&[777]), None);
        assert_eq!(of(&[5111]), None);
    }

    #[test]
    fn a_process_without_the_nonce_is_refused() {
        let (this, value) = (Process(std::process::id() as i32), Box::new([7; 16]));
        let address = value.as_ptr() as u64;
        assert!(Target::new(this, Nonce { address, value: *value }).is_ok());
        assert!(Target::new(this, Nonce { address, value: [8; 16] }).is_err());
    }
}
