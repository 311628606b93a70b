//! The threads behind a world, and its orderly end: when it is dropped, or the process exits.

use std::sync::{Arc, Mutex, MutexGuard, Once, Weak};
use std::thread::JoinHandle;
use std::time::Duration;

use crate::clock::Instant;
use crate::engine::{Engine, Orders, Roll, Shared};
use crate::error::Result;
use crate::paths::Janitor;
use crate::report::Reporter;
use crate::settings::Level;
use crate::setup::{self, Doors, Roster};

/// How long finished sends have to leave, and freed GPU memory to be released.
const FLUSH: Duration = Duration::from_secs(5);

/// The process's open worlds. A forked child inherits the list, but none of the threads.
static OPEN: Mutex<Vec<Weak<Shared>>> = Mutex::new(Vec::new());

/// `None` after a fork at a moment when another thread had the list, since that one never lets go.
fn open_worlds() -> Option<MutexGuard<'static, Vec<Weak<Shared>>>> {
    (0..2000).find_map(|_| {
        OPEN.try_lock().inspect_err(|_| std::thread::sleep(Duration::from_millis(1))).ok()
    })
}

pub(super) struct Threads {
    pub shared: Arc<Shared>,
    pub janitor: Janitor,
    running: Vec<JoinHandle<()>>,
}

impl Threads {
    pub(super) fn start(
        rank: usize,
        doors: Doors,
        cards: &[Vec<u8>],
        level: Level,
    ) -> Result<(Self, Roll)> {
        let orders = Arc::new(Orders::new()?);
        let roster = Roster::new(rank, &doors, cards, orders.clone())?;
        let shared = Arc::new(Shared::new(
            rank,
            cards.len(),
            orders,
            Reporter::new(level, roster.job_name()),
        )?);
        let mut threads =
            Self { shared: shared.clone(), janitor: roster.janitor.clone(), running: Vec::new() };
        let (background, roll) = (shared.clone(), roster.roll());
        threads.running.push(setup::spawn("byway-progress", move || background.run_background())?);
        threads
            .running
            .push(setup::spawn("byway-connect", move || setup::run(doors, roster, shared))?);

        static HOOK: Once = Once::new();
        HOOK.call_once(|| byway_sys::os::at_exit(flush_all));
        if let Some(mut open) = open_worlds() {
            open.retain(|world| world.strong_count() > 0);
            open.push(Arc::downgrade(&threads.shared));
        }
        Ok((threads, roll))
    }
}

/// Drives an engine until `done`, or until the deadline. No signal comes for what is waited for here.
fn drive_until(shared: &Shared, deadline: Instant, done: fn(&Engine) -> bool) {
    let step = Duration::from_millis(2);
    while shared.wait(shared.lock(), None, step, |engine| done(engine).then_some(())).is_none()
        && Instant::now() < deadline
    {}
}

extern "C" fn flush_all() {
    let Some(open) = open_worlds().map(|open| open.clone()) else { return };
    let deadline = Instant::now() + FLUSH;
    for shared in open.iter().filter_map(Weak::upgrade).filter(|shared| shared.is_own()) {
        flush(&shared, deadline);
        shared.lock().announce_exit();
    }
}

fn flush(shared: &Shared, deadline: Instant) {
    shared.lock().hasten();
    drive_until(shared, deadline, Engine::is_flushed);
    shared.lock().report_unflushed();
}

impl Drop for Threads {
    fn drop(&mut self) {
        if !self.shared.is_own() {
            // The threads are the parent's. Their shares of the engine keep it from being dropped.
            return std::mem::forget(std::mem::take(&mut self.running));
        }
        let (shared, deadline) = (&*self.shared, Instant::now() + FLUSH);
        shared.lock().fail_all();
        drive_until(shared, deadline, |engine| engine.is_fenced() && engine.has_given_notice());
        shared.lock().say_goodbye();
        flush(shared, deadline);
        shared.lock().close();
        for thread in self.running.drain(..) {
            thread.thread().unpark();
            let _ = thread.join();
        }
        self.janitor.wait_unless_held_off(FLUSH);
    }
}
