//! This process's threads, as `/proc` shows them.

use std::fs;

use rustix::thread::{name, set_name};

use super::process::proc_is_ours;

/// One of this process's threads, by its id.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Thread(pub i32);

impl Thread {
    /// `None` where `/proc` cannot tell.
    pub fn all() -> Option<Vec<Self>> {
        let tasks = proc_is_ours().then(|| fs::read_dir("/proc/self/task"))?.ok()?;
        tasks.map(|task| task.ok()?.file_name().to_str()?.parse().ok().map(Self)).collect()
    }

    fn read(self, file: &str) -> Option<String> {
        let bytes = fs::read(format!("/proc/self/task/{}/{file}", self.0)).ok()?;
        Some(String::from_utf8_lossy(&bytes).into_owned())
    }

    /// False also where `/proc` cannot tell.
    pub fn has_ended(self) -> bool {
        fs::exists(format!("/proc/self/task/{}", self.0)).is_ok_and(|exists| !exists)
    }

    /// A thread that was given none has that of the thread which started it.
    pub fn name(self) -> Option<String> {
        self.read("comm").map(|name| name.trim_end().into())
    }

    /// How often it has fallen asleep, if it is parked: if only a signal or another thread of this process
    /// can wake it. `None` also where `/proc` cannot tell.
    pub fn parked_after(self) -> Option<u64> {
        self.read("syscall").filter(|call| parks(call) == Some(true))?;
        let status = self.read("status")?;
        let count = status.lines().find_map(|it| it.strip_prefix("voluntary_ctxt_switches:"));
        count?.trim().parse().ok()
    }
}

/// Whether a system call's number and arguments are those of a wait on a private futex with no timeout.
fn parks(call: &str) -> Option<bool> {
    let mut words = call.split_whitespace();
    let number: libc::c_long = words.next()?.parse().ok()?;
    let mut argument = |skipped| u64::from_str_radix(words.nth(skipped)?.get(2..)?, 16).ok();
    let (operation, timeout) = (argument(1)? as i32 & !libc::FUTEX_CLOCK_REALTIME, argument(1)?);
    let waits = [libc::FUTEX_WAIT, libc::FUTEX_WAIT_BITSET].map(|it| it | libc::FUTEX_PRIVATE_FLAG);
    Some(number == libc::SYS_futex && waits.contains(&operation) && timeout == 0)
}

/// The threads that `work` starts get this name, unless they take another.
pub(crate) fn naming_threads<T>(theirs: &std::ffi::CStr, work: impl FnOnce() -> T) -> T {
    let own = name().and_then(|own| set_name(theirs).map(|()| own));
    let result = work();
    // It has just worked with another name.
    let _ = own.and_then(|own| set_name(&own));
    result
}

#[cfg(test)]
mod tests {
    use std::io::{Read, pipe};
    use std::sync::mpsc::{self, Receiver};
    use std::time::Duration;

    use byway_harness::wait_until;

    use super::*;

    /// Whether a thread that sleeps in `wait` is parked. `end` ends the wait.
    fn is_parked(wait: impl FnOnce() + Send, end: impl FnOnce()) -> bool {
        let (tell, told) = mpsc::channel();
        let run = move || tell.send(Thread(rustix::thread::gettid().as_raw_pid())).map(|()| wait());
        std::thread::scope(|scope| {
            naming_threads(c"sleeper", || scope.spawn(run));
            let (thread, mut seen) = (told.recv().unwrap(), None);
            // Twice the same, since it may sleep on a lock on its way.
            wait_until("it to sleep", || {
                std::thread::sleep(Duration::from_millis(20));
                let now = thread.read("syscall").filter(|it| !it.starts_with("running"));
                std::mem::replace(&mut seen, now.clone()) == now && now.is_some()
            });
            let seen = (Thread::all().unwrap(), thread.name(), thread.parked_after());
            assert!(!thread.has_ended());
            end();
            wait_until("it to end", || thread.has_ended());
            assert!(seen.0.contains(&thread) && seen.1.unwrap() == "sleeper");
            assert_ne!(&*name().unwrap(), c"sleeper");
            seen.2.is_some()
        })
    }

    #[test]
    fn a_thread_is_parked_unless_time_or_another_process_can_wake_it() {
        let in_channel = |wait: fn(Receiver<()>)| {
            let (sender, receiver) = mpsc::channel();
            is_parked(move || wait(receiver), || drop(sender))
        };
        assert!(in_channel(|it| _ = it.recv()));
        assert!(!in_channel(|it| _ = it.recv_timeout(Duration::from_secs(600))));
        let (mut reader, writer) = pipe().unwrap();
        assert!(!is_parked(move || _ = reader.read(&mut [0]), || drop(writer)));
        // As a semaphore between processes does.
        assert_eq!(parks(&format!("{} 0x10 0x109 0x0 0x0 0x0", libc::SYS_futex)), Some(false));
    }
}
