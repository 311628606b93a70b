//! The proof of a mover: real messages through the engine, with the path forced.

use std::time::Duration;

use byway_proto::frame::MAX_NOTE;
use byway_proto::matching::Key;
use byway_proto::path::Path;
use byway_proto::route::{Fault, Sites, Verdict};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Roster;
use super::deadline::{ROUND, within};
use super::specimen::Specimen;
use crate::clock::Instant;
use crate::engine::{CONTROL, GroupId, OpId, Parts, Shared, Transfer};
use crate::error::{Error, ErrorKind, Result};
use crate::paths::{Hangup, decode};
use crate::region::Region;

/// A proof's small size.
pub(super) const SMALL: usize = 96;

/// How long one transfer of a proof may take.
pub(super) const HOST_DEADLINE: Duration = Duration::from_secs(30);
const GPU_DEADLINE: Duration = Duration::from_secs(5);

/// What two ranks have agreed of a path: how long its large transfer took, or why it is refused.
pub(super) type Outcome = Result<Duration, Fault>;

/// The conversation of two ranks about one route. Both make the same calls in the same order.
pub(super) struct Trial<'a> {
    pub roster: &'a Roster,
    pub shared: &'a Shared,
    pub peer: usize,
    pub sites: Sites,
    /// The tag of the conversation. Each transfer takes a later one.
    tag: u64,
    transfers: u64,
    /// 0 for a route's first proof.
    pub attempt: u32,
}

impl<'a> Trial<'a> {
    pub(super) fn new(roster: &'a Roster, shared: &'a Shared, peer: usize, sites: Sites) -> Self {
        let tag = if roster.rank < peer { sites } else { sites.flipped() }.pack() << 32;
        Self { roster, shared, peer, sites, tag, transfers: 0, attempt: 0 }
    }

    /// A later conversation about the same route.
    pub(super) fn repeated(self, attempt: u32) -> Self {
        Self { tag: self.tag | u64::from(attempt as u16) << 16, attempt, ..self }
    }

    fn transfer(&self, tag: u64, region: Region, proving: Option<Path>) -> Transfer {
        let key = Key { context: CONTROL, source: Some(self.peer as u32), tag: Some(tag) };
        Transfer { group: GroupId::WORLD, key, parts: Parts::from_buf([region]), proving }
    }

    /// A NIC's failure may have to be noticed, and its bytes sent again, within a transfer.
    fn deadline(&self, path: Path) -> Duration {
        let by_nic = path == Path::GpuDirect || self.shared.peek().has_lane(self.peer);
        if self.sites == Sites::HOST || by_nic { HOST_DEADLINE } else { GPU_DEADLINE }
    }

    /// Tells the peer a value, and waits for the peer's.
    pub(super) fn swap<T: Serialize + DeserializeOwned>(&self, value: &T) -> Result<T> {
        let mut answer = vec![0; MAX_NOTE];
        // SAFETY: `answer` is left alone until the receive has ended, below.
        let region = unsafe { Region::new(answer.as_mut_ptr() as u64, answer.len(), None) };
        let mut engine = self.shared.lock();
        engine.tell(self.peer, self.tag, value)?;
        let id = engine.post_receive(self.transfer(self.tag, region, None));
        let status = self.shared.finish(engine, id, Duration::MAX)?;
        decode(&answer[..status.len])
            .map_err(|malformed| Error::peer_gone(self.peer, Hangup::from(malformed)))
    }

    /// Swaps outcomes. Both ranks get both values, own first, or the same fault.
    pub(super) fn agree<T: Serialize + DeserializeOwned>(
        &self,
        own: Result<T, Fault>,
    ) -> Result<Result<[T; 2], Fault>> {
        let theirs = self.swap(&own)?;
        Ok(self.roster.merge(self.peer, own, theirs))
    }

    /// Like [`agree`](Self::agree), for work that has [a deadline](within).
    pub(super) fn agree_within<T: Serialize + DeserializeOwned>(
        &self,
        deadline: Duration,
        work: impl FnMut(bool) -> Option<Result<T, Fault>>,
    ) -> Result<Result<[T; 2], Fault>> {
        let [own, theirs] = within(deadline, work, |own| self.swap(own))?;
        Ok(self.roster.merge(self.peer, own, theirs))
    }

    /// Whether both ranks allow a path and have a mover for it.
    pub(super) fn admit(&self, path: Path) -> Result<Result<(), Fault>> {
        if let Some(fault) = self.roster.excluded(self.peer, path) {
            return Ok(Err(fault));
        }
        let own = self.shared.peek().check_mover(self.peer, path);
        Ok(self.agree(own)?.map(drop))
    }

    /// Says that this rank saw a fault.
    pub(super) fn here(&self, fault: Fault) -> Fault {
        fault.on_rank(self.roster.rank)
    }

    /// Proves a path with a small transfer and a `large` one, each both ways at once. `specimens`
    /// are the buffers to send from and to receive into, if this rank could get them.
    pub(super) fn prove(
        &mut self,
        path: Path,
        specimens: &mut Result<[Specimen; 2], Fault>,
        large: usize,
    ) -> Result<Outcome> {
        match self.time(path, specimens, SMALL)? {
            Ok(_) => self.time(path, specimens, large),
            Err(fault) => Ok(Err(fault)),
        }
    }

    /// One transfer each way, of fresh random bytes.
    pub(super) fn time(
        &mut self,
        path: Path,
        specimens: &mut Result<[Specimen; 2], Fault>,
        len: usize,
    ) -> Result<Outcome> {
        let seed = fastrand::u64(..);
        let ready = specimens
            .as_mut()
            .map_err(|fault| fault.clone())
            .and_then(|[from, _]| from.fill(seed, len));
        let seeds = self.agree(ready.map(|()| seed).map_err(|fault| self.here(fault)))?;
        let (Ok([_, expected]), Ok([from, into])) = (&seeds, &mut *specimens) else {
            return Ok(seeds.map(|_| Duration::ZERO));
        };
        self.transfers += 1;
        let (tag, deadline, began) =
            (self.tag + self.transfers, self.deadline(path), Instant::now());
        // SAFETY: the specimens are left alone until both operations have ended, and are leaked
        // if either ends without its buffer being safe.
        let regions = unsafe { [from.lend(len), into.lend(len)] };
        let mut engine = self.shared.lock();
        let receive = engine.post_receive(self.transfer(tag, regions[1], Some(path)));
        let send = engine.post_send(self.transfer(tag, regions[0], Some(path)), &[]);
        drop(engine);
        let (mut under_way, mut is_lost) = (Some([receive, send]), false);
        let agreed = self.agree_within(deadline, |is_last| {
            let ops = under_way.take_if(|ops| self.await_round(*ops) || is_last)?;
            let (took, errors) = (began.elapsed(), self.end(ops));
            is_lost = errors.iter().any(|error| error.kind() == ErrorKind::BufferLost);
            let faults = errors.iter().map(|error| self.fault_in(error, len, deadline));
            Some(match faults.reduce(Fault::more_telling) {
                None => into.check(*expected, len).map(|()| took).map_err(|fault| self.here(fault)),
                Some(fault) => Err(fault),
            })
        });
        let mut errors = under_way.into_iter().flat_map(|ops| self.end(ops));
        if is_lost || errors.any(|error| error.kind() == ErrorKind::BufferLost) {
            std::mem::forget(std::mem::replace(
                specimens,
                Err(Fault::new(Verdict::NotTestable, "its buffers were lost")),
            ));
        }
        Ok(agreed?.map(|[own, theirs]| own.max(theirs)))
    }

    /// Waits for up to a round. Returns whether both operations have ended.
    fn await_round(&self, ops: [OpId; 2]) -> bool {
        let end = Instant::now() + ROUND;
        ops.into_iter().all(|op| {
            self.shared.await_any([op].into_iter(), end - Instant::now(), || true, None).is_ok()
        })
    }

    /// Gives up the operations that are still under way, and returns the errors of all.
    fn end(&self, ops: [OpId; 2]) -> Vec<Error> {
        let finish = |op| self.shared.finish(self.shared.lock(), op, Duration::ZERO).err();
        ops.into_iter().filter_map(finish).collect()
    }

    fn fault_in(&self, error: &Error, len: usize, deadline: Duration) -> Fault {
        match (error.fault(), error.kind()) {
            (Some(fault), _) => fault.clone(),
            (None, ErrorKind::Timeout | ErrorKind::BufferLost) => self.here(Fault::new(
                Verdict::TimedOut,
                format!("a transfer of {len} bytes did not finish in {deadline:?}"),
            )),
            // The receiver rejected it, and has the better account.
            (None, _) => Fault::new(Verdict::TimedOut, error.to_string()),
        }
    }
}
