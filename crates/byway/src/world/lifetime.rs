//! The threads behind a world, and its orderly end: when it is dropped, or the process exits.

use std::sync::{Arc, Mutex, MutexGuard, Once, Weak, mpsc};
use std::thread::JoinHandle;
use std::time::Duration;

use byway_proto::frame::Farewell;

use crate::clock::Instant;
use crate::engine::{Awaited, Engine, Orders, Roll, Shared};
use crate::error::Result;
use crate::paths::Janitor;
use crate::report::Reporter;
use crate::settings::{RankClaim, Settings};
use crate::setup::{self, Doors, Roster};

/// After this long an orderly end says whom it waits for, and any other waits no more.
const BRIEF: Duration = Duration::from_secs(5);
/// How often an end asks whether to go on waiting.
const SLICE: Duration = Duration::from_millis(100);

/// Each with its timeout.
type Worlds = Vec<(Weak<Shared>, Duration)>;

/// The process's open worlds. A forked child inherits the list, but none of the threads.
static OPEN: Mutex<Worlds> = Mutex::new(Vec::new());

/// `None` after a fork at a moment when another thread had the list, since that one never lets go.
fn open_worlds() -> Option<MutexGuard<'static, Worlds>> {
    (0..2000).find_map(|_| {
        OPEN.try_lock().inspect_err(|_| std::thread::sleep(Duration::from_millis(1))).ok()
    })
}

pub(super) struct Threads {
    pub shared: Arc<Shared>,
    pub janitor: Janitor,
    timeout: Duration,
    _claim: Option<RankClaim>,
    /// Empty once the world is closed.
    running: Vec<JoinHandle<()>>,
}

impl Threads {
    pub(super) fn start(
        rank: usize,
        doors: Doors,
        cards: &[Vec<u8>],
        &Settings { log, timeout, .. }: &Settings,
    ) -> Result<(Self, Roll)> {
        let orders = Arc::new(Orders::new()?);
        let roster = Roster::new(rank, &doors, cards, orders.clone())?;
        let shared = Arc::new(Shared::new(
            rank,
            cards.len(),
            orders,
            Reporter::new(log, roster.job_name()),
        )?);
        let mut threads = Self {
            shared: shared.clone(),
            janitor: roster.janitor.clone(),
            timeout,
            _claim: RankClaim::new(rank, cards.len()),
            running: Vec::new(),
        };
        let (background, roll) = (shared.clone(), roster.roll());
        threads.running.push(setup::spawn("byway-progress", move || background.run_background())?);
        threads
            .running
            .push(setup::spawn("byway-connect", move || setup::run(doors, roster, shared))?);

        static HOOK: Once = Once::new();
        HOOK.call_once(|| byway_sys::os::at_exit(exit));
        if let Some(mut open) = open_worlds() {
            open.retain(|(world, _)| world.strong_count() > 0);
            open.push((Arc::downgrade(&threads.shared), timeout));
        }
        Ok((threads, roll))
    }
}

/// Says whether to go on waiting.
type GoOn<'a> = &'a mut dyn FnMut() -> bool;

/// Drives an engine until `done`, which it returns, or for `time`. No signal comes for what is waited
/// for here.
fn drive_until(shared: &Shared, time: Duration, mut done: impl FnMut(&mut Engine) -> bool) -> bool {
    let began = Instant::now();
    while !done(&mut shared.lock()) {
        let waited = began.elapsed();
        if waited >= time {
            return false;
        }
        let step = (waited / 4).clamp(Duration::from_micros(50), Duration::from_millis(10));
        shared.wait(shared.lock(), None, step, |_| None::<()>);
    }
    true
}

/// Says goodbye to every peer, and waits until they have all that was sent to them.
fn flush(shared: &Shared, farewell: Farewell, timeout: Duration, go_on: GoOn) {
    let timeout = if farewell == Farewell::Failed { timeout.min(BRIEF) } else { timeout };
    shared.lock().begin_closing(farewell);
    outwait(shared, timeout, go_on, Engine::step_closing);
    shared.peek().report_unreceived();
}

/// Waits until no peer is `awaited`, and says which are if that takes long.
pub(crate) fn outwait(
    shared: &Shared,
    timeout: Duration,
    go_on: GoOn,
    awaited: impl Fn(&mut Engine) -> Awaited,
) {
    let (began, mut has_warned) = (Instant::now(), false);
    while !drive_until(shared, SLICE, |engine| awaited(engine).is_empty()) {
        let is_over = began.elapsed() >= timeout || !go_on();
        let mut engine = shared.lock();
        let awaited = awaited(&mut engine);
        if is_over {
            return engine.report_early_end(&awaited);
        } else if began.elapsed() >= BRIEF
            && !awaited.is_empty()
            && !std::mem::replace(&mut has_warned, true)
        {
            engine.report_slow_end(&awaited);
        }
    }
}

fn own_worlds() -> Vec<(Arc<Shared>, Duration)> {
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
    let _ = setup::spawn("byway-linger", move || {
        for (shared, _) in worlds {
            let mut last = None;
            drive_until(&shared, Duration::MAX, |engine| {
                let before = std::mem::replace(&mut last, engine.unacknowledged());
                last.is_none() || (last != before && progress.send(()).is_err())
            });
        }
    });
    while watched.recv_timeout(BRIEF).is_ok() {}
}

/// Other threads, and later exit handlers, may still be using the worlds. So these stay open, unless
/// a send waits for its receive: two ranks that exit might then wait for each other.
fn exit(status: i32) {
    for (shared, timeout) in own_worlds().into_iter().filter(|(it, _)| !it.peek().is_closed()) {
        let farewell = match shared.peek().has_unfinished_sends() {
            _ if status != 0 => Farewell::Failed,
            true => Farewell::Closed,
            false => Farewell::Exiting,
        };
        flush(&shared, farewell, timeout, &mut || true);
    }
}

impl Threads {
    /// Closes the world. Unless this rank has `failed`, its sends go on for as long as `go_on` agrees.
    pub(super) fn close(&mut self, failed: bool, go_on: GoOn) {
        let (shared, running) = (&*self.shared, std::mem::take(&mut self.running));
        if !shared.is_own() || running.is_empty() {
            // In a forked child the threads are the parent's. Their shares of the engine keep it
            // from being dropped.
            return std::mem::forget(running);
        }
        let give_up = |keeps_sends| {
            shared.lock().fail_all(keeps_sends);
            drive_until(shared, BRIEF, |engine| engine.is_fenced());
        };
        give_up(!failed);
        let farewell = if failed { Farewell::Failed } else { Farewell::Closed };
        flush(shared, farewell, self.timeout, go_on);
        give_up(false);
        shared.lock().close();
        for thread in running {
            thread.thread().unpark();
            let _ = thread.join();
        }
        self.janitor.wait_unless_held_off(BRIEF);
    }
}

/// Begins an orderly end. Returns false if a send is unfinished after five seconds.
pub(super) fn begin_end(shared: &Shared, go_on: GoOn) -> bool {
    shared.lock().fail_all(true);
    drive_until(shared, BRIEF, |engine| engine.is_fenced());
    shared.lock().begin_closing(Farewell::Closed);
    let (began, mut awaited) = (Instant::now(), None);
    let mut has_sent = |engine: &mut Engine| {
        awaited = Some(engine.step_closing());
        !engine.has_unfinished_sends()
    };
    while !drive_until(shared, SLICE, &mut has_sent) {
        if !go_on() {
            return true;
        } else if began.elapsed() >= BRIEF {
            awaited.inspect(|awaited| shared.peek().report_slow_end(awaited));
            return false;
        }
    }
    true
}

impl Drop for Threads {
    fn drop(&mut self) {
        self.close(std::thread::panicking(), &mut || true);
    }
}
