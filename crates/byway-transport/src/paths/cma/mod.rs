//! `cma`: the kernel copies straight from the sender's buffer to the receiver's.
//!
//! The receiver reads chunks from the front while the sender writes chunks from the back, so two
//! cores share one copy. Without shared memory for the grant, the receiver reads them all.

mod aliasing;
mod target;

use std::collections::VecDeque;

use byway_proto::Malformed;
use byway_proto::frame::Side;
use byway_proto::route::{Fault, Memory};
use serde::{Deserialize, Serialize};

pub(crate) use target::allow_ptrace_by_launcher;

use super::kit::claims::{Claims, Grant, Grants, MAX_CHUNKS, Writing};
use super::{Activity, Hold, Job, Mover, MoverContext, Origin, PairConfig, Path, Provider};
use crate::proof::decode;
use target::Target;

pub(super) const CMA: Provider = Provider::mover("cma", Memory::Host, open);

/// Long enough to hide the cost of a call, short enough to share out and to stop promptly.
const CHUNK: usize = 1 << 20;

/// The receiver's invitation to help.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Invitation {
    grant: Grant,
    address: u64,
    chunk: usize,
}

struct Incoming {
    job: Job,
    chunk: usize,
    grant: Option<Grant>,
    /// How many chunks this rank has read.
    read: usize,
}

struct Cma {
    target: Target,
    grants: Option<Grants>,
    claims: Option<Claims>,
    /// These may have chunks left to read.
    reading: VecDeque<Incoming>,
    /// These wait for the sender's last chunks.
    awaiting: VecDeque<Incoming>,
    /// Revoked grants with a chunk still claimed, by message.
    revoked: Vec<(u64, Grant)>,
    writing: VecDeque<(Job, Invitation)>,
}

fn open(pair: &PairConfig) -> Result<Box<dyn Mover>, Fault> {
    let segments = pair.segments.as_ref();
    Ok(Box::new(Cma {
        target: Target::new(pair.process.clone()?, pair.nonce)?,
        grants: segments.map(|s| Grants::new(s.inbound.table(Path::Cma))),
        claims: segments.map(|s| Claims(s.outbound.table(Path::Cma))),
        reading: VecDeque::new(),
        awaiting: VecDeque::new(),
        revoked: Vec::new(),
        writing: VecDeque::new(),
    }))
}

impl Cma {
    /// Reads one chunk of the oldest part that has any left.
    fn read(&mut self, cx: &mut MoverContext) -> bool {
        while let Some(incoming) = self.reading.front_mut() {
            let (job, chunk) = (incoming.job, incoming.chunk);
            let next = match self.grants.as_ref().zip(incoming.grant) {
                // A proof leaves the second half to the sender, so that writing is proved too.
                Some(_) if job.proof && incoming.read > 0 => None,
                Some((grants, grant)) => grants.take(grant),
                None => Some(incoming.read).filter(|index| index * chunk < job.region.len()),
            };
            let Some(index) = next else {
                self.awaiting.extend(self.reading.pop_front());
                continue;
            };
            incoming.read += 1;
            let from = job.peer_address.wrapping_add((index * chunk) as u64);
            if let Err(failure) =
                self.target.read(from, job.region.part(index * chunk, chunk).bytes_mut())
            {
                self.stop(Side::Receiver, job.id.message, cx);
                cx.failed(Side::Receiver, job.id, failure);
            }
            return true;
        }
        false
    }

    /// Writes one chunk of the oldest part that has any left.
    fn write(&mut self, cx: &mut MoverContext) -> bool {
        let Some(claims) = &self.claims else { return false };
        while let Some(&(job, Invitation { grant, address, chunk })) = self.writing.front() {
            let bytes = |index: usize| job.region.part(index * chunk, chunk);
            let range =
                |index| [address.wrapping_add((index * chunk) as u64), bytes(index).len() as u64];
            let written = self.target.check().and_then(|()| {
                let Some((index, range)) = claims.claim(grant, range) else { return Ok(false) };
                let written = self.target.write(range, bytes(index).bytes());
                claims.settle(grant, written.is_ok());
                cx.wake_peer();
                written.map(|()| true)
            });
            match written {
                Ok(true) => return true,
                Ok(false) => {}
                Err(failure) => cx.failed(Side::Sender, job.id, failure),
            }
            self.writing.pop_front();
        }
        false
    }

    /// Reports the parts that have no chunk outstanding.
    fn land(&mut self, cx: &mut MoverContext) -> bool {
        let before = self.awaiting.len();
        self.awaiting.retain(|incoming| {
            if let Some((grants, grant)) = self.grants.as_mut().zip(incoming.grant) {
                // After a failed write the sender's report is on its way, and stops the move.
                if grants.writing(grant) != Writing::Finished {
                    return true;
                }
                grants.close(grant);
            }
            let origin = if incoming.read > 0 { Origin::Fetched } else { Origin::Handed };
            cx.landed(incoming.job.id, origin);
            false
        });
        self.awaiting.len() < before
    }
}

impl Mover for Cma {
    fn receive(&mut self, job: Job, cx: &mut MoverContext) {
        let len = job.region.len();
        // With a queue, the two ranks keep busy on whole parts, in half as many calls.
        // Otherwise the receiver takes a little over half, since it starts first and reads are quicker.
        let share =
            if self.reading.len() > 1 { len } else { (len.div_ceil(32) * 17).next_multiple_of(64) };
        let chunk = share.min(CHUNK).max(len.div_ceil(MAX_CHUNKS));
        let grant = self.grants.as_mut().and_then(|grants| grants.open(len.div_ceil(chunk), 0));
        if let Some(grant) = grant {
            cx.start(&job, &Invitation { grant, address: job.region.address(), chunk });
        }
        self.reading.push_back(Incoming { job, chunk, grant, read: 0 });
    }

    fn send(&mut self, job: Job, note: &[u8], _cx: &mut MoverContext) -> Result<(), Malformed> {
        let invitation: Invitation = decode(note)?;
        if invitation.chunk == 0 || job.region.gpu().is_some() || self.claims.is_none() {
            return Err(Malformed("it asked for a write that cannot be made"));
        }
        invitation.grant.check(job.region.len().div_ceil(invitation.chunk))?;
        self.writing.push_back((job, invitation));
        Ok(())
    }

    fn poll(&mut self, cx: &mut MoverContext) -> Activity {
        if self.read(cx) | self.land(cx) || self.write(cx) {
            Activity::Moved
        } else if self.awaiting.is_empty() {
            Activity::Idle
        } else {
            Activity::Waiting
        }
    }

    fn stop(&mut self, side: Side, message: u64, _cx: &mut MoverContext) {
        if side == Side::Sender {
            return self.writing.retain(|(job, _)| job.id.message != message);
        }
        for queue in [&mut self.reading, &mut self.awaiting] {
            queue.retain(|incoming| {
                let stopped = incoming.job.id.message == message;
                if let (true, Some(grants), Some(grant)) = (stopped, &self.grants, incoming.grant) {
                    grants.revoke(grant);
                    self.revoked.push((message, grant));
                }
                !stopped
            });
        }
    }

    fn holds(&mut self, side: Side, message: u64, peer_gone: bool) -> Hold {
        let (Side::Receiver, Some(grants)) = (side, &mut self.grants) else {
            return Hold::Nothing;
        };
        // A revoked write that has not begun writes nothing. One that has begun runs to its end
        // before its process can be seen stopped or dead.
        self.revoked.retain(|&(of, grant)| {
            let over = of == message
                && (grants.writing(grant) != Writing::Unfinished
                    || self.target.is_out_of_action(peer_gone));
            if over {
                grants.close(grant);
            }
            !over
        });
        if self.revoked.iter().any(|&(of, _)| of == message) { Hold::Host } else { Hold::Nothing }
    }
}
