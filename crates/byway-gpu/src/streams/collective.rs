//! Enqueues a collective: through shared memory where its ranks have any, and else as its schedule's messages.

use std::sync::Arc;

use byway_base::error::{Error, ErrorKind, Result};
use byway_base::thread::Locked;
use byway_engine::collective::Call;
use byway_sys::cuda::Stream;

use super::local::LocalCollectives;
use super::pair::Purpose;
use super::scheduled::Scheduled;
use super::sequence::Turn;
use super::threads::Role;
use super::traffic::Traffic;
use super::{Streams, registration_thread, timing};
use crate::device::COLLECTIVES;
use crate::page::Scratch;

impl Streams {
    /// Enqueues a collective, and returns its number unless it is captured.
    ///
    /// # Safety
    /// Its buffers are lent until the stream has run it.
    pub unsafe fn collective(&self, stream: &Stream, call: &Call) -> Result<u64> {
        let core = &**self.core;
        let mut turn = core.sequences.lock(&core.device, stream, &[COLLECTIVES])?;
        self.check()?;
        let (local, mut traffic) =
            (self.set_up_local(call).map_err(|error| core.fail(error))?, Traffic::default());
        if local.and_then(|it| it.direct()?.pending_imports()).is_some() {
            core.threads.wake(Role::Registration);
        }
        // SAFETY: the caller's promise.
        let number = unsafe {
            match local.filter(|it| it.is_whole_group() && !call.task.private_counts) {
                Some(local) => turn.enqueue(&core.threads, |out, ending| {
                    local.enqueue(&core.device, out, call, ending, &mut traffic)
                }),
                None => self.by_messages(&mut turn, call, local, &mut traffic),
            }
        }?;
        traffic.count(core.group(), Some(&call.signature));
        Ok(number)
    }

    /// Does beforehand what the group's first collective would.
    pub fn set_up(&self, call: &Call) -> Result<()> {
        let core = &**self.core;
        if core.local.get().is_none() {
            let _turn = core.sequences.lock(&core.device, self.stream(), &[COLLECTIVES])?;
            self.set_up_local(call).map_err(|error| core.fail(error))?;
        }
        Ok(())
    }

    /// The group's first call is compared on the host, before any rank waits for another's set-up.
    fn set_up_local(&self, call: &Call) -> Result<Option<&LocalCollectives>> {
        let core = &*self.core;
        if let Some(local) = core.local.get() {
            return Ok(local.as_ref());
        }
        core.group().collective(call.as_barrier())?;
        let local = LocalCollectives::open(&core.device)?;
        let Some(local) = core.local.get_or_init(|| local) else { return Ok(None) };
        if let Some(mesh) = local.mesh() {
            timing::choose_shapes(&core.device, mesh, local.peers(), self.stream(), &core.options)?;
        } else {
            let its = Arc::clone(core);
            core.threads.spawn(Role::Registration, move || {
                let direct = its.local().and_then(LocalCollectives::direct).expect("it is set");
                registration_thread::run(&its.device, &its.threads, direct)
            })?;
        }
        Ok(Some(local))
    }

    /// # Safety
    /// As for [`collective`](Self::collective).
    unsafe fn by_messages(
        &self,
        turn: &mut Turn,
        call: &Call,
        local: Option<&LocalCollectives>,
        traffic: &mut Traffic,
    ) -> Result<u64> {
        let (core, group) = (&**self.core, self.core.group());
        let scheduled = Scheduled::new(&core.device, &core.pairs, local, call);
        let peers = scheduled.peers().map_err(|error| core.fail(error))?;
        let scratch = self.scratch(scheduled.scratch_len())?;
        core.set_up_pairs(scheduled.greeted_peers(), Purpose::Collectives)?;
        // A rank that disagrees would never come to the set-up of a pair, so it is greeted first.
        let is_new = |&peer: &usize| core.pairs.get(peer, Purpose::Collectives).is_none();
        let greets_early = peers.iter().any(is_new) && !turn.is_captured();
        let mut enqueue = |greets: bool, runs: bool| {
            // SAFETY: the caller's promise.
            unsafe {
                turn.enqueue(&core.threads, |out, ending| {
                    scheduled.enqueue(out, scratch, [greets, runs], &ending, traffic)
                })
            }
        };
        if greets_early {
            self.await_end(enqueue(true, false)?, group.timeout())?;
        }
        core.set_up_pairs(peers.into_iter(), Purpose::Collectives)?;
        enqueue(!greets_early, true)
    }

    /// The address of at least `len` bytes. Smaller ones are kept, since graphs may use them.
    fn scratch(&self, len: usize) -> Result<u64> {
        let mut all = self.scratch.locked();
        if len > all.last().map_or(0, |(len, _)| *len) {
            let len = len.max(1 << 20).next_power_of_two();
            let scratch = Scratch::new(self.context(), len).map_err(|fault| {
                let text = format!("cannot get {len} bytes of scratch memory: {}", fault.evidence);
                self.fail(Error::new(ErrorKind::Gpu, text))
            })?;
            all.push((len, scratch));
        }
        Ok(all.last().map_or(0, |(_, scratch)| scratch.address()))
    }
}
