//! Puts a group's calls on their streams.
//!
//! Enqueuing can wait for another rank: at a pair's set-up, or when a stream is full. That rank may be
//! one that this very thread has yet to serve, or the program may have asked never to be blocked. So the
//! calling thread serves several communicators only where each step is known to be one launch, and then
//! takes them in turn: whatever fills a stream has been enqueued for the others too. Otherwise each gets
//! a thread.

use std::collections::{BTreeSet, VecDeque};
use std::sync::{Arc, LazyLock};

use byway::front;
use byway_base::thread::Locked;
use byway_sys::nccl_conf::number;

use crate::abi::cudaStream_t;
use crate::call::{Action, Call};
use crate::comm::{Comm, Working};
use crate::failure::{Failure, Result};
use crate::threads;

const LEGACY: cudaStream_t = 1;
/// It means another stream on each thread.
const PER_THREAD: cudaStream_t = 2;

/// All the streams of a context then share a hardware queue, and so act as one.
static HAS_ONE_QUEUE: LazyLock<bool> =
    LazyLock::new(|| number("CUDA_DEVICE_MAX_CONNECTIONS") == Some(1));

/// One communicator's calls, of which there is at least one. Their streams and buffers are the program's, which has vouched for them.
pub struct Launch {
    pub comm: Arc<Comm>,
    pub calls: Vec<Call>,
}

/// Part of a [`Launch`].
#[derive(Clone, Copy)]
enum Step<'a> {
    /// Has the first call's stream wait for the others.
    Join,
    Collective(&'a Call),
    Messages,
    /// Has the others wait for it.
    Fork,
}

impl Launch {
    /// Has what is enqueued on `later` from now on wait for what `earlier` has now.
    fn order(&self, earlier: cudaStream_t, later: cudaStream_t) -> Result {
        let event = self.comm.launch_state.event.locked();
        // SAFETY: each is the program's stream for a call under way, or the communicator's own.
        let [earlier, later] =
            [earlier, later].map(|it| unsafe { self.comm.context.borrow_stream(it) });
        Ok(earlier.record(&event).and_then(|()| later.wait_for(&event))?)
    }

    /// As in NCCL, the calls follow all of their streams and hold them all up, and the collectives come
    /// first, so that ranks need not agree on where the messages stand.
    fn steps(&self) -> impl Iterator<Item = Step<'_>> {
        let collectives = self.calls.iter().filter(|call| call.peer().is_none());
        let messages = self.peers().next().map(|_| Step::Messages);
        let launches = collectives.map(Step::Collective).chain(messages);
        [Step::Join].into_iter().chain(launches).chain([Step::Fork])
    }

    fn take(&self, step: Step) -> Result {
        let first = self.calls[0].stream;
        let others = || {
            let streams = self.calls.iter().map(|call| call.stream);
            BTreeSet::from_iter(streams.filter(|&stream| stream != first)).into_iter()
        };
        let (context, order) = (self.comm.context, |a, b| self.order(a, b));
        match step {
            Step::Join => others().try_for_each(|it| context.while_current(|| order(it, first))?),
            Step::Collective(call) => {
                // SAFETY: the program's promise.
                let on = unsafe { self.comm.running()?.on_stream(first) };
                Ok(context.while_current(|| call.run(on))??)
            }
            Step::Messages => context.while_current(|| self.enqueue_messages(first))?,
            Step::Fork => others().try_for_each(|it| context.while_current(|| order(first, it))?),
        }
    }

    fn enqueue(&self) -> Result {
        self.steps().try_for_each(|step| self.take(step))
    }

    /// On this thread, even if that waits for other ranks and the communicator is not to block.
    pub fn run_here(self) -> Result {
        let _working = Working::on(&self.comm, false);
        self.enqueue()
    }

    fn enqueue_messages(&self, stream: cudaStream_t) -> Result {
        // SAFETY: the program's promise.
        let empty = unsafe { self.comm.running()?.on_stream(stream) }.batch();
        let batch = self.calls.iter().fold(empty, |batch, call| match call.action {
            Action::Message { buffer, peer, sends: true } => batch.send(buffer, peer, 0),
            Action::Message { buffer, peer, sends: false } => batch.recv(buffer, peer, 0),
            Action::Collective { .. } => batch,
        });
        Ok(batch.run()?)
    }

    /// One for each message.
    fn peers(&self) -> impl Iterator<Item = usize> {
        self.calls.iter().filter_map(Call::peer)
    }

    /// How many launches it is, if that is known and none has anything to set up.
    fn launches(&self) -> Option<usize> {
        // One that has no group fails at once.
        let Ok(group) = self.comm.group() else { return Some(0) };
        let launches = |step| match step {
            Step::Join | Step::Fork => Some(0),
            Step::Collective(_) => front::is_collective_one_launch(group).then_some(1),
            Step::Messages => {
                front::is_batch_one_launch(group, &Vec::from_iter(self.peers())).then_some(1)
            }
        };
        self.steps().map(launches).sum()
    }

    fn new_peers(&self) -> Vec<usize> {
        let is_new =
            |&peer: &usize| self.comm.group().is_ok_and(|it| !front::is_connected(it, peer));
        self.peers().filter(is_new).collect()
    }

    fn uses(&self, stream: cudaStream_t) -> bool {
        self.calls.iter().any(|call| call.stream.max(LEGACY) == stream.max(LEGACY))
    }

    fn shares_a_stream(&self, other: &Launch) -> bool {
        self.comm.context == other.comm.context
            && (*HAS_ONE_QUEUE || self.calls.iter().any(|call| other.uses(call.stream)))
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

/// Takes one step of each job, and then the next of each.
fn in_turn(jobs: &[Launch]) -> Result {
    let mut left = VecDeque::from_iter(jobs.iter().map(|job| (job, job.steps())));
    while let Some((job, mut steps)) = left.pop_front() {
        if let Some(step) = steps.next() {
            job.take(step)?;
            left.push_back((job, steps));
        }
    }
    Ok(())
}

/// Whether the calling thread can take them [in turn](in_turn). If it may not block, it makes only one
/// launch for each, which waits no more than one of the program's own would.
fn needs_no_thread(jobs: &[Launch], may_block: bool) -> bool {
    match jobs.iter().try_fold(0, |most, job| Some(job.launches()?.max(most))) {
        None => false,
        Some(..=1) => true,
        // Jobs that share a stream must not be mixed, since other ranks may take them one by one.
        Some(_) => may_block && lanes(jobs).len() == jobs.len(),
    }
}

fn in_threads(jobs: &[Launch]) -> Result {
    // Even those of one lane together, since their peers may come to them in another order.
    // But not before a collective, which may have a set-up of its own that the peer makes first.
    let only_messages = jobs.iter().filter(|job| job.peers().count() == job.calls.len());
    let new =
        only_messages.map(|job| (job, job.new_peers())).filter(|(_, peers)| !peers.is_empty());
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
    let may_block = jobs.iter().any(|job| job.comm.config().blocks() || job.uses(PER_THREAD));
    if (jobs.len() == 1 && may_block) || needs_no_thread(&jobs, may_block) {
        let _working = working(&jobs, false);
        return match &jobs[..] {
            [job] => job.enqueue(),
            _ => in_turn(&jobs),
        };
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
