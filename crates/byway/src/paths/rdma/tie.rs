//! Two ports that are joined, and the queues between them.

use std::ops::Deref;
use std::os::fd::AsFd;
use std::sync::{Arc, OnceLock};

use byway_proto::nic::Endpoint;
use byway_proto::route::{Fault, Verdict};
use byway_sys::os;
use byway_sys::verbs::{Completion, Done, Far, Near, Queue, Role};

use super::{Nic, Port, faults};
use crate::poller::Watch;

/// Room for this many requests in a queue, and as many receives.
pub(super) const DEPTH: usize = 64;

/// A rail and its lane share one, and so fail together.
pub(crate) struct Tie {
    pub nic: Arc<Nic>,
    /// This rank's, and the peer's.
    pub ends: [Endpoint; 2],
    rank: usize,
    watch: Watch,
    fault: OnceLock<Fault>,
}

/// A queue whose completions wake the engine, while it is armed.
pub(super) struct Line {
    queue: Queue,
    pub tie: Arc<Tie>,
}

impl Tie {
    pub(crate) fn new(own: &Port, peer: &Endpoint, rank: usize, watch: Watch) -> Arc<Self> {
        let ends = [own.endpoint.clone(), peer.clone()];
        Arc::new(Self { nic: own.nic.clone(), ends, rank, watch, fault: OnceLock::new() })
    }

    /// Why it is broken, if it is.
    #[inline]
    pub(crate) fn fault(&self) -> Option<&Fault> {
        self.fault.get()
    }

    /// Returns the first fault that it was given, with the rank that saw it.
    pub(crate) fn sever(&self, fault: Fault) -> Fault {
        self.fault.get_or_init(|| fault.on_rank(self.rank)).clone()
    }

    pub(super) fn stall(&self) -> Fault {
        Fault::new(Verdict::Failed, format!("{} completed no request in 30 s", self.ends[0].name()))
    }

    #[cold]
    pub(super) fn fault_of(&self, error: os::Error) -> Fault {
        faults::of_call(&self.ends[0].name(), error)
    }
}

impl Line {
    pub(super) fn open(tie: &Arc<Tie>, role: Role) -> Result<Self, Fault> {
        let (nic, port) = (&tie.nic, tie.ends[0].port);
        let queue =
            Queue::open(&nic.device, port, nic.marks, role, DEPTH as u32, fastrand::u32(..));
        let line = Self { queue: queue.map_err(|error| tie.fault_of(error))?, tie: tie.clone() };
        line.check(tie.watch.add(line.queue.as_fd()))?;
        Ok(line)
    }

    /// Connects it to the queue of that name at one of the tie's ends.
    pub(super) fn connect(&self, end: usize, name: [u32; 2]) -> Result<(), Fault> {
        let (own, other) = (&self.tie.ends[0], &self.tie.ends[end]);
        let global = own.needs_route || other.needs_route || own.likeness(other) < 64;
        let near =
            Near { port: own.port, gid: global.then_some(own.index), mtu: own.mtu.min(other.mtu) };
        self.check(self.queue.connect(near, Far { lid: other.lid, gid: other.gid, name }))
    }

    #[inline]
    pub(super) fn check<T>(&self, result: Result<T, os::Error>) -> Result<T, Fault> {
        result.map_err(|error| self.tie.fault_of(error))
    }

    /// Hands over what has been completed, and returns whether anything had.
    #[inline]
    pub(super) fn reap(
        &self,
        mut each: impl FnMut(Done) -> Result<(), Fault>,
    ) -> Result<bool, Fault> {
        let (mut batch, mut any) = ([Completion::default(); 8], false);
        loop {
            let completions = self.check(self.queue.poll(&mut batch))?;
            for completion in completions {
                each(
                    completion
                        .done()
                        .ok_or_else(|| faults::of_completion(&self.tie, completion))?,
                )?;
            }
            any |= !completions.is_empty();
            if completions.len() < 8 {
                return Ok(any);
            }
        }
    }

    pub(super) fn arm(&mut self) -> Result<(), Fault> {
        self.queue.arm().map_err(|error| self.tie.fault_of(error))
    }

    /// A failure breaks the tie.
    pub(super) fn silence(&mut self) {
        if let Err(error) = self.queue.silence() {
            self.tie.sever(self.tie.fault_of(error));
        }
    }
}

impl Deref for Line {
    type Target = Queue;

    fn deref(&self) -> &Queue {
        &self.queue
    }
}

impl Drop for Line {
    fn drop(&mut self) {
        self.tie.watch.remove(self.queue.as_fd());
    }
}
