//! A bounded queue of work and the thread that runs it, in order.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::thread::{self, JoinHandle};

use crate::abi::*;
use crate::context::Context;
use crate::lock;

/// A caller blocks once this many entries are unfinished.
const CAPACITY: u64 = 1020;

/// An error breaks the context.
pub type Work = Box<dyn FnOnce() -> Result + Send>;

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
        let mut state = self.wait_until(|state| state.pushed - state.finished < CAPACITY);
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

    pub fn is_reached(&self) -> bool {
        lock(&self.queue.state).finished >= self.pushed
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
