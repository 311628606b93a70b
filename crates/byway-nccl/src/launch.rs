//! Puts a group's calls on their streams.
//!
//! Enqueuing can wait for another rank: at a pair's set-up, or when a stream is full. That rank may be
//! one that this very thread has yet to serve, or the program may have asked never to be blocked. Then
//! other threads do the enqueuing.

use std::sync::Arc;

use byway::{Collective, Group, front};

use crate::abi::cudaStream_t;
use crate::call::{Action, Call};
use crate::comm::{Comm, Working};
use crate::failure::{Failure, Result};
use crate::threads::{self, lock};

const LEGACY: cudaStream_t = 1;
/// It means another stream on each thread.
const PER_THREAD: cudaStream_t = 2;

/// Half of the entries that a stream holds.
const ROOM: usize = 512;
/// More entries than a small call takes.
const PER_CALL: usize = 8;
/// Fewer bytes than an entry moves: in a direct collective, and between pairs.
const PER_ENTRY: [usize; 2] = [4 << 20, 256 << 10];
/// How many kinds of collective between pairs are remembered.
const REMEMBERED: usize = 64;

/// One communicator's calls. Their streams and buffers are the program's, which has vouched for them.
pub struct Launch {
    pub comm: Arc<Comm>,
    pub calls: Vec<Call>,
}

fn shape(call: &Call) -> Option<(Collective<'static>, usize)> {
    match call.action {
        Action::Collective { collective, .. } => Some((collective, call.len)),
        Action::Message { .. } => None,
    }
}

impl Launch {
    /// Has what is enqueued on `later` from now on wait for what `earlier` has now.
    fn order(&self, earlier: cudaStream_t, later: cudaStream_t) -> Result {
        let event = lock(&self.comm.launch_state.event);
        // SAFETY: each is the program's stream for a call under way, or the communicator's own.
        let [earlier, later] =
            [earlier, later].map(|it| unsafe { self.comm.context.borrow_stream(it) });
        Ok(earlier.record(&event).and_then(|()| later.wait_for(&event))?)
    }

    /// As in NCCL, the calls follow all of their streams and hold them all up, and the collectives come
    /// first, so that ranks need not agree on where the messages stand.
    fn enqueue(&self) -> Result {
        let group = self.comm.running()?;
        let mut streams = self.calls.iter().map(|call| call.stream);
        let Some(first) = streams.next() else { return Ok(()) };
        let mut others: Vec<_> = streams.filter(|&stream| stream != first).collect();
        others.sort_unstable();
        others.dedup();
        self.comm.context.while_current(|| {
            others.iter().try_for_each(|&other| self.order(other, first))?;
            self.enqueue_collectives(group, first)?;
            self.enqueue_messages(group, first)?;
            others.iter().try_for_each(|&other| self.order(first, other))
        })?
    }

    fn enqueue_collectives(&self, group: &Group, stream: cudaStream_t) -> Result {
        for (call, shape) in self.calls.iter().filter_map(|call| Some((call, shape(call)?))) {
            // SAFETY: the program's promise.
            call.run(unsafe { group.on_stream(stream) })?;
            if !front::is_set_up(group, None) {
                let mut known = lock(&self.comm.launch_state.known);
                if !known.contains(&shape) {
                    known.truncate(REMEMBERED - 1);
                    known.push_front(shape);
                }
            }
        }
        Ok(())
    }

    fn enqueue_messages(&self, group: &Group, stream: cudaStream_t) -> Result {
        if self.calls.iter().all(|call| call.peer().is_none()) {
            return Ok(());
        }
        // SAFETY: the program's promise.
        let empty = unsafe { group.on_stream(stream) }.batch();
        let batch = self.calls.iter().fold(empty, |batch, call| match call.action {
            Action::Message { buffer, peer, sends: true } => batch.send(buffer, peer, 0),
            Action::Message { buffer, peer, sends: false } => batch.recv(buffer, peer, 0),
            Action::Collective { .. } => batch,
        });
        Ok(batch.run()?)
    }

    /// Whether it is sure to be enqueued without the help of another rank.
    fn is_light(&self) -> bool {
        let Ok(group) = self.comm.group() else { return true };
        let is_direct = front::is_set_up(group, None);
        let is_set_up = |call: &Call| match shape(call) {
            Some(shape) => is_direct || lock(&self.comm.launch_state.known).contains(&shape),
            None => front::is_set_up(group, call.peer()),
        };
        let entries = |call: &Call| {
            PER_CALL + call.len / PER_ENTRY[usize::from(!is_direct || call.peer().is_some())]
        };
        self.calls.iter().all(is_set_up) && self.calls.iter().map(entries).sum::<usize>() <= ROOM
    }

    fn new_peers(&self) -> Vec<usize> {
        let is_new =
            |&peer: &usize| self.comm.group().is_ok_and(|it| !front::is_set_up(it, Some(peer)));
        self.calls.iter().filter_map(Call::peer).filter(is_new).collect()
    }

    fn uses(&self, stream: cudaStream_t) -> bool {
        self.calls.iter().any(|call| call.stream.max(LEGACY) == stream.max(LEGACY))
    }

    fn shares_a_stream(&self, other: &Launch) -> bool {
        self.comm.context == other.comm.context
            && self.calls.iter().any(|call| other.uses(call.stream))
    }

    /// Moves the calls from this thread's default stream to one that any thread can name, and returns that.
    fn divert(&mut self) -> Result<Option<cudaStream_t>> {
        if !self.uses(PER_THREAD) {
            return Ok(None);
        }
        let Comm { launch_state, context, .. } = &*self.comm;
        if launch_state.detour.get().is_none() {
            drop(launch_state.detour.set(context.stream()?));
        }
        let detour = launch_state.detour.get().expect("it has been set").raw();
        self.order(PER_THREAD, detour)?;
        self.calls
            .iter_mut()
            .filter(|call| call.stream == PER_THREAD)
            .for_each(|call| call.stream = detour);
        Ok(Some(detour))
    }
}

/// Sorts the jobs into lanes that have no stream in common. Within one they keep the program's order.
fn lanes(jobs: &[Launch]) -> Vec<Vec<usize>> {
    let mut lanes: Vec<Vec<usize>> = Vec::new();
    for (at, job) in jobs.iter().enumerate() {
        let met = lanes
            .extract_if(.., |lane| lane.iter().any(|&other| job.shares_a_stream(&jobs[other])));
        let mut lane: Vec<_> = met.flatten().chain([at]).collect();
        lane.sort_unstable();
        lanes.push(lane);
    }
    lanes
}

fn in_threads(jobs: &[Launch]) -> Result {
    // Even those of one lane together, since their peers may come to them in another order.
    let new = jobs.iter().map(|job| (job, job.new_peers())).filter(|(_, peers)| !peers.is_empty());
    threads::each(&Vec::from_iter(new), |(job, peers)| {
        Ok(front::connect(job.comm.running()?, peers)?)
    })?;
    threads::each(&lanes(jobs), |lane| lane.iter().try_for_each(|&at| jobs[at].enqueue()))
}

pub fn run(mut jobs: Vec<Launch>) -> Result {
    let working = |jobs: &[Launch], in_background| {
        Vec::from_iter(jobs.iter().map(|job| Working::on(&job.comm, in_background)))
    };
    // Only the caller could have its own default stream wait for the work.
    let may_block = jobs.iter().any(|job| job.comm.blocks || job.uses(PER_THREAD));
    if (jobs.len() == 1 && may_block) || jobs.iter().all(Launch::is_light) {
        let _working = working(&jobs, false);
        return jobs.iter().try_for_each(Launch::enqueue);
    }
    let working = working(&jobs, !may_block);
    if !may_block {
        threads::detach(move || {
            let _working = working;
            if let Err(failure) = crate::failure::shielded(|| in_threads(&jobs)) {
                jobs.iter().for_each(|job| job.comm.fail(&failure));
            }
        })?;
        return Err(Failure::in_progress());
    }
    let detours = jobs.iter_mut().map(Launch::divert).collect::<Result<Vec<_>>>()?;
    let enqueued = in_threads(&jobs);
    let rejoin =
        |(job, detour): (&Launch, Option<_>)| detour.map_or(Ok(()), |it| job.order(it, PER_THREAD));
    jobs.iter().zip(detours).map(rejoin).fold(enqueued, Result::and)
}
