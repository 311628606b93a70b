//! Two ports that are joined, and the queues between them.

use std::ops::Deref;
use std::os::fd::AsFd;
use std::sync::{Arc, OnceLock};

use byway_causes::Cause;
use byway_proto::nic::Endpoint;
use byway_proto::route::{Fault, Verdict};
use byway_sys::os;
use byway_sys::verbs::{Completion, Done, Far, Near, Queue, Role};

use crate::nics::Port;
use crate::poller::Watch;

/// Room for this many requests in a queue, and as many receives.
pub(super) const DEPTH: usize = 64;

/// The queue pairs of a rail and of its eager channel, which fail together.
pub(super) struct QueuePairSet {
    own: Port,
    peer: Endpoint,
    rank: usize,
    watch: Watch,
    fault: OnceLock<Fault>,
}

/// A queue whose completions wake the engine, while it is armed.
pub(super) struct QueuePair {
    queue: Queue,
    set: Arc<QueuePairSet>,
}

impl QueuePairSet {
    pub(super) fn new(own: &Port, peer: &Endpoint, rank: usize, watch: Watch) -> Arc<Self> {
        Arc::new(Self { own: own.clone(), peer: peer.clone(), rank, watch, fault: OnceLock::new() })
    }

    pub(super) fn port(&self) -> &Port {
        &self.own
    }

    /// This rank's, and the peer's.
    pub(super) fn ends(&self) -> [&Endpoint; 2] {
        [&self.own.endpoint, &self.peer]
    }

    pub(super) fn names(&self) -> [String; 2] {
        self.ends().map(Endpoint::name)
    }

    /// Why it is broken, if it is.
    #[inline]
    pub(super) fn fault(&self) -> Option<&Fault> {
        self.fault.get()
    }

    /// Returns the first fault that it was given, with the rank that saw it.
    pub(super) fn fail(&self, fault: Fault) -> Fault {
        self.fault.get_or_init(|| fault.on_rank(self.rank)).clone()
    }

    pub(super) fn stall(&self) -> Fault {
        Fault::new(
            Verdict::Failed,
            format!("{} completed no request in 30 s", self.ends()[0].name()),
        )
    }

    #[cold]
    pub(super) fn fault_of(&self, error: os::Error) -> Fault {
        self.own.fault_of(error)
    }

    #[cold]
    fn fault_in(&self, completion: &Completion) -> Fault {
        // The completion may come before the port's event.
        let is_down =
            self.own.nic.device.port(self.own.endpoint.port).is_ok_and(|port| !port.is_active);
        let cause = completion.is_unanswered().then_some(Cause::RdmaPathUnreachable);
        let [own, peer] = self.names();
        Fault::new(Verdict::Failed, format!("from {own} to {peer}, {completion}"))
            .because(is_down.then_some(Cause::RdmaPortDown).or(cause))
    }

    /// Two ports that have never reached each other may have been given the wrong addresses.
    pub(super) fn unreachable(&self, fault: Fault) -> Fault {
        match self.ends().into_iter().find(|end| end.is_forced) {
            Some(Endpoint { index, .. }) if fault.cause == Some(Cause::RdmaPathUnreachable) => {
                Fault::new(
                    fault.verdict,
                    format!("with NCCL_IB_GID_INDEX={index}, {}", fault.evidence),
                )
                .because(Cause::RoceGidIndex)
            }
            _ => fault,
        }
    }
}

impl QueuePair {
    #[inline]
    pub(super) fn set(&self) -> &Arc<QueuePairSet> {
        &self.set
    }

    pub(super) fn open(set: &Arc<QueuePairSet>, role: Role) -> Result<Self, Fault> {
        let (nic, port) = (&set.own.nic, set.own.endpoint.port);
        let queue =
            Queue::open(&nic.device, port, nic.marks, role, DEPTH as u32, fastrand::u32(..));
        let queue = Self { queue: queue.map_err(|error| set.fault_of(error))?, set: set.clone() };
        queue.check(set.watch.add(queue.queue.as_fd()))?;
        Ok(queue)
    }

    /// Connects it to the queue of that name, on this rank's port if `end` is 0 and on the peer's if it is 1.
    pub(super) fn connect(&self, end: usize, name: [u32; 2]) -> Result<(), Fault> {
        let (own, other) = (self.set.ends()[0], self.set.ends()[end]);
        let global = own.needs_route || other.needs_route || own.likeness(other) < 64;
        let near =
            Near { port: own.port, gid: global.then_some(own.index), mtu: own.mtu.min(other.mtu) };
        self.check(self.queue.connect(near, Far { lid: other.lid, gid: other.gid, name }))
    }

    #[inline]
    pub(super) fn check<T>(&self, result: Result<T, os::Error>) -> Result<T, Fault> {
        result.map_err(|error| self.set.fault_of(error))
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
                each(completion.done().ok_or_else(|| self.set.fault_in(completion))?)?;
            }
            any |= !completions.is_empty();
            if completions.len() < 8 {
                return Ok(any);
            }
        }
    }

    pub(super) fn arm(&mut self) -> Result<(), Fault> {
        self.queue.arm().map_err(|error| self.set.fault_of(error))
    }

    /// A failure breaks the set.
    pub(super) fn clear_signal(&mut self) {
        if let Err(error) = self.queue.silence() {
            self.set.fail(self.set.fault_of(error));
        }
    }
}

impl Deref for QueuePair {
    type Target = Queue;

    fn deref(&self) -> &Queue {
        &self.queue
    }
}

impl Drop for QueuePair {
    fn drop(&mut self) {
        self.set.watch.remove(self.queue.as_fd());
    }
}
