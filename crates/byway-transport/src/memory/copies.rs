//! The driver calls of GPU messages, made outside the lock under which they are asked for.
//!
//! A copy, or the making of a stream, can wait for a free by the program, and that for a parked stream
//! whose peer needs this rank's engine. So those calls are queued. A thread that waits for GPU memory
//! anyway [runs](CopyQueue::run) the queue, and any other [leaves](CopyQueue::delegate) it to a thread of
//! the queue's own.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex, OnceLock};
use std::thread::JoinHandle;
use std::time::Duration;

use byway_base::clock::Instant;
use byway_base::thread::{self, Locked};
use byway_base::wait;
use byway_sys::cuda::{self, Context, Event, Stream};

use super::deferred::Deferred;
use super::region::Region;
use crate::poller::Poller;

enum Work {
    Call(Box<dyn FnOnce() + Send>),
    /// To a region, from a region.
    Copy(Arc<Channel>, Region, Region),
}

#[derive(Clone)]
pub struct CopyQueue(Arc<Inner>);

struct Inner {
    queued: Mutex<VecDeque<Work>>,
    /// The channels that have copies in flight. Whoever runs the queue has this lock.
    running: Mutex<Vec<Arc<Channel>>>,
    /// What has been queued and has not ended.
    unfinished: AtomicUsize,
    runs: AtomicU64,
    thread: Mutex<Option<JoinHandle<()>>>,
    is_closed: AtomicBool,
    poller: Arc<Poller>,
}

/// A stream, as its [`Copier`] and the queue share it.
struct Channel {
    context: &'static Context,
    /// Another GPU's, whose memory the copies reach without a mapping.
    peer: Option<&'static Context>,
    stream: OnceLock<Stream>,
    /// The event after each copy in flight, or why it was not made. Then the spare events.
    events: Mutex<(VecDeque<cuda::Result<Event>>, Vec<Event>)>,
    ended: Mutex<VecDeque<cuda::Result<()>>>,
    is_dropped: AtomicBool,
}

/// The result of a queued call.
pub struct Task<T>(Arc<Mutex<Option<T>>>);

impl<T> Task<T> {
    /// Gives it once, when the call has returned.
    pub fn take(&self) -> Option<T> {
        self.0.locked().take()
    }
}

impl CopyQueue {
    pub(crate) fn new(poller: Arc<Poller>) -> Self {
        let (queued, running, unfinished, runs, thread, is_closed) = Default::default();
        Self(Arc::new(Inner { queued, running, unfinished, runs, thread, is_closed, poller }))
    }

    fn push(&self, work: Work) {
        self.0.unfinished.fetch_add(1, SeqCst);
        self.0.queued.locked().push_back(work);
    }

    /// Queues a call, which is made before the copies that are asked for later.
    pub fn call<T: Send + 'static>(&self, call: impl FnOnce() -> T + Send + 'static) -> Task<T> {
        let task = Task(Arc::default());
        let result = task.0.clone();
        self.push(Work::Call(Box::new(move || {
            let value = call();
            *result.locked() = Some(value);
        })));
        task
    }

    #[inline(always)]
    pub fn has_work(&self) -> bool {
        self.0.unfinished.load(Relaxed) > 0
    }

    /// While it has work, this number grows unless the driver holds a call up.
    pub fn runs(&self) -> u64 {
        self.0.runs.load(Relaxed)
    }

    /// Makes the queued calls and looks for copies that have ended, unless another thread is doing so.
    /// It can wait for the driver. Returns whether any work has ended.
    pub fn run(&self) -> bool {
        let Ok(mut running) = self.0.running.try_lock() else { return false };
        let mut ended = 0;
        while let Some(work) = { self.0.queued.locked().pop_front() } {
            match work {
                Work::Call(call) => {
                    call();
                    ended += 1;
                }
                Work::Copy(channel, ..) if channel.is_dropped.load(SeqCst) => ended += 1,
                Work::Copy(channel, to, from) => {
                    if channel.begin(to, from) == 1 {
                        running.push(channel);
                    }
                }
            }
        }
        running.retain(|channel| channel.collect(&mut ended));
        self.0.unfinished.fetch_sub(ended, SeqCst);
        self.0.runs.fetch_add(1, Relaxed);
        ended > 0
    }

    /// Has the queue's thread run it until it is empty. That rings the poller's doorbell as work ends.
    pub fn delegate(&self) {
        let mut thread = self.0.thread.locked();
        match &*thread {
            Some(thread) if !thread.is_finished() => thread.thread().unpark(),
            _ => {
                let queue = self.clone();
                // With no thread to be had, the work waits for the next attempt.
                *thread = thread::spawn("byway-copy", move || queue.serve()).ok();
            }
        }
    }

    /// It stays awake for a moment after its last work, since waking takes longer than a short copy.
    fn serve(&self) {
        let mut since = Instant::now();
        loop {
            if self.has_work() {
                if self.run() {
                    self.0.poller.doorbell().ring();
                    since = Instant::now();
                } else {
                    wait::pause(since.elapsed(), wait::NAP);
                }
            } else if self.0.is_closed.load(SeqCst) {
                return;
            } else if since.elapsed() < wait::NAP {
                std::thread::yield_now();
            } else {
                std::thread::park();
                since = Instant::now();
            }
        }
    }

    /// From now on the thread ends when it has no work. It waits at most `timeout` for that.
    pub fn close(&self, timeout: Duration) {
        self.0.is_closed.store(true, SeqCst);
        let thread = self.0.thread.locked().take().inspect(|it| it.thread().unpark());
        if let Some(thread) = thread.filter(|it| wait::until(timeout, || it.is_finished())) {
            let _ = thread.join();
        }
    }
}

impl Channel {
    /// Returns how many copies are in flight.
    fn begin(&self, to: Region, from: Region) -> usize {
        let (in_flight, spare) = &mut *self.events.locked();
        let mut copy = || {
            if self.stream.get().is_none() {
                self.peer.map_or(Ok(()), |peer| self.context.enable_peer(peer))?;
                let stream = self.context.stream()?;
                self.stream.get_or_init(|| stream);
            }
            let stream = self.stream.get().expect("it has been made");
            let event = spare.pop().map_or_else(|| self.context.event(), Ok)?;
            // SAFETY: both regions are valid until fenced, and a fence waits for this copy.
            unsafe { stream.copy(to.address(), from.address(), to.len()) }?;
            stream.record(&event).inspect_err(|_| _ = stream.synchronize()).map(|()| event)
        };
        in_flight.push_back(copy());
        in_flight.len()
    }

    /// Counts the copies that have `ended`, and returns whether any is left.
    fn collect(&self, ended: &mut usize) -> bool {
        let (in_flight, spare) = &mut *self.events.locked();
        if self.is_dropped.load(SeqCst) {
            *ended += in_flight.drain(..).count();
        }
        while let Some(first) = in_flight.front() {
            let result = match first.as_ref().map(Event::is_done) {
                Ok(Ok(false)) => return true,
                Ok(Ok(true)) => Ok(()),
                // Most likely the context is dead, and this returns at once.
                Ok(Err(error)) => {
                    self.stream.get().map_or(Ok(()), Stream::synchronize).and(Err(error))
                }
                Err(&error) => Err(error),
            };
            spare.extend(in_flight.pop_front().and_then(Result::ok));
            self.ended.locked().push_back(result);
            *ended += 1;
        }
        false
    }
}

/// Copies that run in order on a stream of byway's own, and are polled for. No call of it blocks.
pub struct Copier {
    queue: CopyQueue,
    /// Destroying a stream can wait for the program too.
    channel: Deferred<Arc<Channel>>,
    in_flight: usize,
}

impl Copier {
    /// `peer` is the context of the other end, if that is in this process.
    pub fn new(
        queue: &CopyQueue,
        context: &'static Context,
        peer: Option<&'static Context>,
    ) -> Self {
        let (stream, events, ended, is_dropped) = Default::default();
        let channel = Channel { context, peer, stream, events, ended, is_dropped };
        Self { queue: queue.clone(), channel: Deferred::new(Arc::new(channel)), in_flight: 0 }
    }

    /// Begins a copy between regions of one length.
    pub fn copy(&mut self, to: Region, from: Region) {
        assert_eq!(to.len(), from.len());
        self.queue.push(Work::Copy(Arc::clone(&self.channel), to, from));
        self.in_flight += 1;
    }

    /// How the oldest copy ended, if it has.
    pub fn finished(&mut self) -> Option<cuda::Result<()>> {
        let ended = self.channel.ended.locked().pop_front()?;
        self.in_flight -= 1;
        Some(ended)
    }

    pub fn is_in(&self, context: &Context) -> bool {
        std::ptr::eq(self.channel.context, context)
    }

    pub fn in_flight(&self) -> usize {
        self.in_flight
    }

    /// Gives up on copies that never end. From here on the process leaks GPU memory rather than
    /// free it, since a free would wait for them.
    pub fn abandon(self) {
        self.channel.context.wedge();
    }
}

impl Drop for Copier {
    fn drop(&mut self) {
        self.channel.is_dropped.store(true, SeqCst);
    }
}

/// Idle copiers, by context.
pub struct Copiers {
    queue: CopyQueue,
    idle: Vec<Copier>,
}

impl Copiers {
    pub fn new(queue: &CopyQueue) -> Self {
        Self { queue: queue.clone(), idle: Vec::new() }
    }

    pub fn take(&mut self, context: &'static Context) -> Copier {
        match self.idle.iter().position(|copier| copier.is_in(context)) {
            Some(at) => self.idle.swap_remove(at),
            None => Copier::new(&self.queue, context, None),
        }
    }

    pub fn clear(&mut self) {
        self.idle.clear();
    }

    pub fn give_back(&mut self, copier: Copier) {
        debug_assert_eq!(copier.in_flight(), 0);
        self.idle.push(copier);
    }
}
