//! A queue of work and the thread that runs it, in order.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crate::abi::*;
use crate::context::Context;
use crate::lock;

/// A caller blocks once this many entries are unfinished.
pub const CAPACITY: u64 = 1020;

/// An error breaks the context. Work that is part of a graph runs many times.
pub type Work = Arc<dyn Fn() -> Result + Send + Sync>;

pub struct Queue {
    pub context: Arc<Context>,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    waiting: VecDeque<Work>,
    pushed: u64,
    finished: u64,
    closed: bool,
    worker: Option<JoinHandle<()>>,
}

/// Everything that was in a queue at some moment.
#[derive(Clone)]
pub struct Mark {
    queue: Arc<Queue>,
    pushed: u64,
}

impl Queue {
    pub fn new(context: Arc<Context>) -> Arc<Self> {
        Arc::new(Self { context, state: Mutex::default(), changed: Condvar::new() })
    }

    pub fn push(self: &Arc<Self>, work: Work) -> Result<Mark> {
        let mut state = lock(&self.state);
        ensure(!state.closed, INVALID_HANDLE)?;
        if state.worker.is_none() {
            let queue = self.clone();
            let worker = thread::Builder::new().name("standin-stream".into());
            state.worker = Some(worker.spawn(move || queue.run()).or(Err(OPERATING_SYSTEM))?);
        }
        state.waiting.push_back(work);
        state.pushed += 1;
        self.changed.notify_all();
        Ok(Mark { queue: self.clone(), pushed: state.pushed })
    }

    pub fn mark(self: &Arc<Self>) -> Mark {
        Mark { queue: self.clone(), pushed: lock(&self.state).pushed }
    }

    /// Takes no more work. What is queued still runs, and is not waited for.
    pub fn close(&self) {
        let mut state = lock(&self.state);
        state.closed = true;
        self.changed.notify_all();
        if state.finished == state.pushed
            && let Some(worker) = state.worker.take()
        {
            drop(state);
            worker.join().expect("a stream's thread panicked");
        }
    }

    fn run(&self) {
        loop {
            let mut state = self.wait_until(|state| state.closed || !state.waiting.is_empty());
            let Some(work) = state.waiting.pop_front() else {
                return;
            };
            drop(state);
            if let Err(code) = self.context.health().and_then(|()| work()) {
                self.context.fail(code);
            }
            drop(work);
            lock(&self.state).finished += 1;
            self.changed.notify_all();
        }
    }

    fn wait_until(&self, ready: impl Fn(&State) -> bool) -> MutexGuard<'_, State> {
        let state = self.changed.wait_while(lock(&self.state), |state| !ready(state));
        state.expect("the stand-in driver panicked")
    }
}

impl Mark {
    pub fn context(&self) -> &Context {
        &self.queue.context
    }

    pub fn is_of(&self, queue: &Arc<Queue>) -> bool {
        Arc::ptr_eq(&self.queue, queue)
    }

    pub fn unfinished(&self) -> u64 {
        self.pushed.saturating_sub(lock(&self.queue.state).finished)
    }

    pub fn is_reached(&self) -> bool {
        self.unfinished() == 0
    }

    pub fn query(&self) -> Result {
        let reached = self.is_reached();
        if !reached {
            // The "GPU" shares its cores with callers that spin on it.
            thread::yield_now();
        }
        self.context().health().and(ensure(reached, NOT_READY))
    }

    pub fn wait(&self) -> Result {
        drop(self.queue.wait_until(|state| state.finished >= self.pushed));
        self.context().health()
    }
}

/// The pauses of a wait that nothing can wake: short at first, and cheap if it goes on.
pub struct Poll(Instant);

impl Poll {
    pub fn new() -> Self {
        Self(Instant::now())
    }

    pub fn pause(&self) {
        let waited = self.0.elapsed();
        let longest = if waited < Duration::from_millis(50) { 200 } else { 4000 };
        thread::sleep(
            (waited / 8).clamp(Duration::from_micros(10), Duration::from_micros(longest)),
        );
    }
}
