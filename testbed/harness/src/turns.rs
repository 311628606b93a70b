//! Decides when a job may start, so that many can sleep side by side and few compute.

use std::env;
use std::fs::{File, OpenOptions};
use std::sync::{Condvar, Mutex, RwLock};

/// Jobs on test hosts mostly wait for their links. Of the others, so many run on each core.
const JOBS_PER_CORE: usize = 2;

/// Shared by running jobs, unless one is to run alone.
static EVERY_CORE: RwLock<()> = RwLock::new(());
static BUSY: (Mutex<usize>, Condvar) = (Mutex::new(0), Condvar::new());

/// What a job needs of the machine.
#[derive(Clone, Copy, Default)]
pub(crate) struct Needs {
    pub sleeps: bool,
    pub alone: bool,
    pub large: bool,
}

impl Needs {
    /// The turn lasts until the result is dropped.
    pub(crate) fn wait_for_turn(self) -> impl Sized {
        let memory = self.large.then(wait_for_large_jobs);
        // A job that fails poisons the lock, and the result holds the guard all the same.
        let cores = match self.alone {
            true => (None, Some(EVERY_CORE.write())),
            false => (Some(EVERY_CORE.read()), None),
        };
        (memory, cores, (!self.sleeps).then(Share::wait))
    }
}

struct Share;

impl Share {
    fn wait() -> Self {
        let most = JOBS_PER_CORE * std::thread::available_parallelism().map_or(1, usize::from);
        *BUSY.1.wait_while(BUSY.0.lock().unwrap(), |busy| *busy >= most).unwrap() += 1;
        Self
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        *BUSY.0.lock().unwrap() -= 1;
        BUSY.1.notify_one();
    }
}

fn wait_for_large_jobs() -> File {
    let user = rustix::process::geteuid().as_raw();
    let path = env::temp_dir().join(format!("byway-test-large-{user}.lock"));
    let file = OpenOptions::new().create(true).append(true).open(path);
    let file = file.expect("opening the lock for large jobs");
    file.lock().expect("waiting for other large jobs");
    file
}
