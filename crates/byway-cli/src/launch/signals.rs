//! The launcher's signals, taken one at a time with no handler and no polling.

use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Instant;
use std::{io, mem, ptr};

use rustix::io::Errno;
use rustix::process::{Signal, getpid, getppid, set_parent_process_death_signal};

pub enum Event {
    /// This process ended. So may others have, since their signals merge.
    ChildEnded(u32),
    /// Somebody asked the job to stop, and only the launcher was told.
    Forward(Signal),
    Deadline,
}

/// SIGCHLD, SIGINT and SIGTERM, blocked for the rest of the process's life.
pub struct Signals {
    held: libc::sigset_t,
    inherited: libc::sigset_t,
}

impl Signals {
    pub fn hold() -> io::Result<Self> {
        // SAFETY: a signal set is plain data, each pointer is to a live one, and the default action
        // runs none of our code.
        unsafe {
            let (mut held, mut inherited) = (mem::zeroed(), mem::zeroed());
            libc::sigemptyset(&mut held);
            for signal in [libc::SIGCHLD, libc::SIGINT, libc::SIGTERM] {
                libc::sigaddset(&mut held, signal);
            }
            // If our parent ignored SIGCHLD, the kernel would discard the ranks' statuses.
            libc::signal(libc::SIGCHLD, libc::SIG_DFL);
            match libc::sigprocmask(libc::SIG_BLOCK, &held, &mut inherited) {
                0 => Ok(Self { held, inherited }),
                _ => Err(io::Error::last_os_error()),
            }
        }
    }

    /// Gives the child the original signal mask, and has the kernel kill it when this thread dies.
    pub fn prepare_child(&self, command: &mut Command) {
        let (launcher, inherited) = (getpid(), self.inherited);
        let prepare = move || {
            // SAFETY: the pointer is to a live signal set.
            unsafe { libc::sigprocmask(libc::SIG_SETMASK, &inherited, ptr::null_mut()) };
            set_parent_process_death_signal(Some(Signal::KILL))?;
            // The launcher may have died before the request took effect.
            if getppid() != Some(launcher) {
                return Err(Errno::SRCH.into());
            }
            Ok(())
        };
        // SAFETY: the closure makes only async-signal-safe system calls, and allocates nothing.
        unsafe { command.pre_exec(prepare) };
    }

    pub fn next(&self, deadline: Option<Instant>) -> io::Result<Event> {
        loop {
            let left = deadline.map(|at| at.saturating_duration_since(Instant::now()));
            let timeout = left.map(|left| libc::timespec {
                tv_sec: left.as_secs() as _,
                tv_nsec: left.subsec_nanos() as _,
            });
            let timeout = timeout.as_ref().map_or(ptr::null(), ptr::from_ref);
            // SAFETY: `siginfo_t` is plain data, and each pointer is to a live value or may be null.
            let (signal, info) = unsafe {
                let mut info: libc::siginfo_t = mem::zeroed();
                (libc::sigtimedwait(&self.held, &mut info, timeout), info)
            };
            match signal {
                // SAFETY: the kernel fills in the process id for SIGCHLD.
                libc::SIGCHLD => return Ok(Event::ChildEnded(unsafe { info.si_pid() } as u32)),
                // The terminal sends Ctrl-C to the whole process group, so the ranks have it.
                libc::SIGINT if info.si_code == libc::SI_KERNEL => {}
                libc::SIGINT => return Ok(Event::Forward(Signal::INT)),
                libc::SIGTERM => return Ok(Event::Forward(Signal::TERM)),
                _ => match io::Error::last_os_error() {
                    error if error.kind() == io::ErrorKind::Interrupted => {}
                    error if error.kind() == io::ErrorKind::WouldBlock => {
                        return Ok(Event::Deadline);
                    }
                    error => return Err(error),
                },
            }
        }
    }
}
