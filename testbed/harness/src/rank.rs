//! A rank's view of its job, with a side channel made of files.

use std::fmt::{Debug, Display};
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;
use std::{fs, panic, process};

use rustix::process::{Pid, Signal};

pub(crate) const PID: &str = "job.pid";
pub(crate) const BEGAN: &str = "job.began";
pub(crate) const RETURNED: &str = "job.returned";

/// One rank of a running [`Job`](crate::Job). Nothing here goes through byway.
pub struct Rank {
    index: usize,
    size: usize,
    dir: PathBuf,
    barriers: AtomicUsize,
}

impl Rank {
    pub(crate) fn new(index: usize, size: usize, dir: PathBuf) -> Self {
        Self { index, size, dir, barriers: AtomicUsize::new(0) }
    }

    /// Runs `body` as the rest of this process's life.
    pub(crate) fn live(self, body: impl FnOnce(&Self)) -> ! {
        let print = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            print(info);
            // Unwinding could wait for ever on a thread or a peer that the panic left blocked.
            // SAFETY: `_exit` has no preconditions.
            unsafe { libc::_exit(101) }
        }));
        self.publish(BEGAN, "");
        body(&self);
        self.publish(RETURNED, "");
        process::exit(0)
    }

    /// This rank's number.
    pub fn index(&self) -> usize {
        self.index
    }

    /// The number of ranks.
    pub fn size(&self) -> usize {
        self.size
    }

    /// A folder that the ranks share, removed after the job.
    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// Ranks for `size` threads of this process, with a side channel of their own.
    pub fn threads(&self, size: usize) -> Vec<Self> {
        let dir = tempfile::tempdir_in(&self.dir).expect("making a folder");
        let dir = dir.keep();
        (0..size).map(|i| Self::new(i, size, dir.clone())).collect()
    }

    /// Leaves `value` under `key` for the other ranks.
    pub fn publish(&self, key: &str, value: impl Display) {
        write_note(&self.dir, self.index, key, &value.to_string());
    }

    /// Whether `rank` has published `key` yet.
    pub fn has_published(&self, rank: usize, key: &str) -> bool {
        read_note(&self.dir, rank, key).is_some()
    }

    /// Waits for what `rank` publishes under `key`. Only the job's deadline limits the wait.
    #[track_caller]
    pub fn fetch<T: FromStr<Err: Debug>>(&self, rank: usize, key: &str) -> T {
        let text = crate::poll(Duration::MAX, || read_note(&self.dir, rank, key));
        text.expect(key).parse().expect(key)
    }

    /// Waits until every rank has called this as often as the caller.
    pub fn barrier(&self) {
        let key = format!("barrier.{}", self.barriers.fetch_add(1, Ordering::Relaxed));
        self.publish(&key, "");
        for rank in 0..self.size {
            self.fetch::<String>(rank, &key);
        }
    }

    /// What this rank has written to stderr so far.
    pub fn stderr(&self) -> String {
        let bytes = fs::read(crate::Outcome::file(&self.dir, self.index));
        String::from_utf8_lossy(&bytes.expect("reading a rank's log")).into_owned()
    }

    /// The process id of `rank`, for ranks that have no PID namespace of their own.
    pub fn pid(&self, rank: usize) -> i32 {
        self.fetch(rank, PID)
    }

    /// Stops `rank` with SIGSTOP, and waits until all its threads stand still.
    pub fn stop(&self, rank: usize) {
        self.signal(rank, Signal::STOP);
        crate::wait_until("a rank to stop", || self.is_stopped(rank));
    }

    /// Stops this rank with SIGSTOP, until another resumes it.
    pub fn stop_self(&self) {
        // A signal to the whole process could go to another thread, and let this one run on a while.
        // SAFETY: `raise` has no preconditions.
        assert_eq!(unsafe { libc::raise(libc::SIGSTOP) }, 0);
    }

    /// Whether every thread of `rank` is stopped.
    pub fn is_stopped(&self, rank: usize) -> bool {
        let states = self.thread_states(rank);
        !states.is_empty() && states.iter().all(|&state| state == 'T')
    }

    /// Lets a stopped rank go on.
    pub fn resume(&self, rank: usize) {
        self.signal(rank, Signal::CONT);
    }

    /// Kills `rank`, which may be the caller, and waits until it is gone.
    pub fn kill(&self, rank: usize) {
        self.signal(rank, Signal::KILL);
        self.wait_for_end(rank);
    }

    /// Waits until the process of `rank` has ended.
    pub fn wait_for_end(&self, rank: usize) {
        let ended = || self.thread_states(rank).iter().all(|&state| state == 'Z');
        crate::wait_until("a rank to end", ended);
    }

    fn signal(&self, rank: usize, signal: Signal) {
        let pid = Pid::from_raw(self.pid(rank)).expect("a positive pid");
        rustix::process::kill_process(pid, signal).expect("signalling a rank");
    }

    fn thread_states(&self, rank: usize) -> Vec<char> {
        let tasks = fs::read_dir(format!("/proc/{}/task", self.pid(rank)));
        let state = |task: fs::DirEntry| {
            let stat = fs::read_to_string(task.path().join("stat")).ok()?;
            stat.rsplit_once(") ")?.1.chars().next()
        };
        let tasks = tasks.into_iter().flatten().flatten();
        tasks.filter_map(state).collect()
    }
}

pub(crate) fn write_note(dir: &Path, rank: usize, key: &str, value: &str) {
    let draft = dir.join(format!("draft-{rank}-{key}"));
    fs::write(&draft, value).expect("writing a note");
    fs::rename(draft, dir.join(format!("note-{rank}-{key}"))).expect("publishing a note");
}

pub(crate) fn read_note(dir: &Path, rank: usize, key: &str) -> Option<String> {
    fs::read_to_string(dir.join(format!("note-{rank}-{key}"))).ok()
}
