//! The threads behind a world, and its orderly end: when it is dropped, or the process exits.

use std::sync::{Arc, Mutex, MutexGuard, Once, Weak, mpsc};
use std::thread::JoinHandle;
use std::time::Duration;

use byway_base::error::Result;
use byway_base::{thread, wait};
use byway_engine::SharedEngine;
use byway_transport::memory::deferred;
use byway_transport::{AddressTable, Endpoint};

use crate::settings::{RankClaim, Settings};
use crate::status::{Answerer, Monitor};

/// How long an end waits for deferred frees, and for a network that makes no progress.
const BRIEF: Duration = Duration::from_secs(5);

/// Each with its timeout.
type Worlds = Vec<(Weak<SharedEngine>, Duration)>;

/// The process's open worlds. A forked child inherits the list, but none of the threads.
static OPEN: Mutex<Worlds> = Mutex::new(Vec::new());

/// `None` after a fork at a moment when another thread had the list, since that one never lets go.
fn open_worlds() -> Option<MutexGuard<'static, Worlds>> {
    wait::lock_unless_forked(&OPEN, Duration::from_secs(2))
}

pub(super) struct Threads {
    shared: Arc<SharedEngine>,
    timeout: Duration,
    _claim: Option<RankClaim>,
    monitor: Option<Arc<Monitor>>,
    /// Empty once the world is closed.
    running: Vec<JoinHandle<()>>,
}

impl Threads {
    pub(super) fn start(
        shared: &Arc<SharedEngine>,
        endpoint: Endpoint,
        table: Arc<AddressTable>,
        &Settings { timeout, ref config, .. }: &Settings,
    ) -> Result<Self> {
        let monitor = (!config.is_helper).then(|| Monitor::start(shared, &table));
        let (_claim, background) = (RankClaim::new(table.rank(), table.size()), shared.clone());
        let mut threads =
            Self { shared: shared.clone(), timeout, _claim, monitor, running: Vec::new() };
        threads.running.push(thread::spawn("byway-progress", move || background.run_background())?);
        // Without that thread, an orderly end would wait for goodbyes that nobody says.
        let connecting = endpoint
            .start(table, shared.worker().clone(), shared.clone())
            .inspect_err(|_| threads.close(true, &mut || true))?;
        threads.running.push(connecting);
        static HOOK: Once = Once::new();
        HOOK.call_once(|| byway_sys::os::at_exit(exit));
        if let Some(mut open) = open_worlds() {
            open.retain(|(world, _)| world.strong_count() > 0);
            open.push((Arc::downgrade(shared), timeout));
        }
        Ok(threads)
    }

    /// The world has a new membership.
    pub(super) fn renumber(&self) {
        self.monitor.iter().for_each(|monitor| monitor.renumber());
    }

    pub(super) fn answer_with(&self, answerer: Answerer) {
        self.monitor.as_ref().expect("it is no helper's").answer_with(answerer);
    }

    /// Closes the world. Unless this rank has `failed`, its sends go on for as long as `go_on` agrees.
    pub(super) fn close(&mut self, failed: bool, go_on: &mut dyn FnMut() -> bool) {
        let running = std::mem::take(&mut self.running);
        if !self.shared.is_own() || running.is_empty() {
            // In a forked child the threads are the parent's. Their shares of the engine keep it
            // from being dropped.
            return std::mem::forget((running, self.monitor.take()));
        }
        self.shared.close(failed, self.timeout, go_on);
        for thread in running {
            thread.thread().unpark();
            let _ = thread.join();
        }
        self.monitor.take().into_iter().for_each(|monitor| monitor.close());
        deferred::flush(BRIEF);
    }
}

impl Drop for Threads {
    fn drop(&mut self) {
        self.close(std::thread::panicking(), &mut || true);
    }
}

fn own_worlds() -> Vec<(Arc<SharedEngine>, Duration)> {
    let open = open_worlds().map(|open| open.clone()).unwrap_or_default();
    let worlds = open.into_iter().filter_map(|(world, timeout)| Some((world.upgrade()?, timeout)));
    worlds.filter(|(shared, _)| shared.is_own()).collect()
}

/// For a process that is about to end without its exit handlers. Waits until what it has sent has
/// reached the other hosts, or until that has made no progress for five seconds.
pub fn linger() {
    let (worlds, (progress, watched)) = (own_worlds(), mpsc::channel());
    if worlds.is_empty() {
        return;
    }
    // A program often ends so because it is stuck, perhaps with an engine's lock.
    let _ = thread::spawn("byway-linger", move || {
        worlds.iter().for_each(|(shared, _)| shared.linger(&mut || progress.send(()).is_ok()));
    });
    while watched.recv_timeout(BRIEF).is_ok() {}
}

fn exit(status: i32) {
    own_worlds().into_iter().for_each(|(shared, timeout)| shared.exit(status, timeout));
}
