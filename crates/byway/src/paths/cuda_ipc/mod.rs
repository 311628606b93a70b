//! `cuda-ipc`: one rank maps the other's GPU memory and copies it directly.
//!
//! The receiver copies, except between processes that share a GPU. There the lower rank copies in
//! both directions, because handing the GPU from one process to the other costs more than ten small
//! copies. Within one process nothing needs mapping.

mod bounce;
mod handles;
mod lanes;
mod notes;

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use byway_proto::Malformed;
use byway_proto::frame::Ticket;
use byway_proto::path::Path;
use byway_proto::route::{Fault, Verdict};
use byway_sys::cuda::Context;

use super::kit::claims::{Claims, Grant, Grants, Writing};
use super::kit::copier;
use super::{Activity, Hold, Job, Mover, Origin, Pair, Post, Scope, Side, decode};
use crate::gpu;
use crate::region::Region;
use bounce::Bounce;
use handles::{Export, Exports, Imports};
use lanes::{Copy, Lanes};
use notes::{Note, Start, forget};

/// How long a dead peer's copy may run on while the driver tears its process down.
const TEARDOWN: Duration = Duration::from_millis(250);

/// A move whose buffer the peer may be touching.
struct Loan {
    ticket: Ticket,
    side: Side,
    /// A receiver lends under a grant; a sender, until the note that the receiver has finished.
    grant: Option<Grant>,
    stopped: bool,
}

struct CudaIpc {
    leads: bool,
    same_process: bool,
    grants: Option<Grants>,
    claims: Option<Claims>,
    exports: Exports,
    imports: Imports,
    lanes: Lanes,
    bounce: Bounce,
    /// Receiving halves that wait to hear where to copy from.
    asking: VecDeque<Job>,
    loans: Vec<Loan>,
    peer_gone: Option<Instant>,
}

type Outcome = Result<(), (Scope, Fault)>;

pub(super) fn open(pair: &Pair) -> Result<Box<dyn Mover>, Fault> {
    let segments = pair.segments.as_ref();
    Ok(Box::new(CudaIpc {
        leads: pair.leads,
        same_process: pair.same_process,
        grants: segments.map(|s| Grants::new(s.inbound.table(Path::CudaIpc))),
        claims: segments.map(|s| Claims(s.outbound.table(Path::CudaIpc))),
        exports: Exports::default(),
        imports: Imports::new(pair.janitor.clone()),
        lanes: Lanes::default(),
        bounce: Bounce::new(pair.janitor.clone()),
        asking: VecDeque::new(),
        loans: Vec::new(),
        peer_gone: None,
    }))
}

fn context_of(job: &Job) -> &'static Context {
    job.region.gpu().expect("the mover takes only GPU memory")
}

impl CudaIpc {
    /// Lets the sender do the copy, if it is the one to and this buffer can be exported.
    fn invite(&mut self, job: &Job, post: &mut Post) -> Option<Start> {
        let grants =
            self.grants.as_mut().filter(|_| job.same_gpu && !self.leads && !self.same_process)?;
        let to = self.exports.export(job.region, forget(post)).ok()?;
        let grant = grants.open(1, 0)?;
        self.loans.push(Loan {
            ticket: job.ticket,
            side: Side::Receiver,
            grant: Some(grant),
            stopped: false,
        });
        Some(Start::Push { to, grant })
    }

    fn push(&mut self, job: Job, to: &Export, grant: Grant) -> Outcome {
        let mapped = self.imports.map(context_of(&job), to, job.region.len());
        let (peer, mapped) = mapped.map_err(copier::failure)?;
        let Some(claims) =
            self.claims.as_ref().filter(|claims| claims.claim(grant, |_| [0, 0]).is_some())
        else {
            return Ok(());
        };
        let copy = Copy {
            job,
            side: Side::Sender,
            mapped: Some(mapped),
            grant: Some(grant),
            stopped: false,
        };
        self.lanes.start(context_of(&job), copy, peer).inspect_err(|_| claims.settle(grant, false))
    }

    /// Copies from an export, or else from what the sender has lent in this process.
    fn pull(&mut self, job: Job, from: Option<&Export>) -> Outcome {
        let (context, len) = (context_of(&job), job.region.len());
        let (peer, mapped) = match from {
            Some(from) => self
                .imports
                .map(context, from, len)
                .map(|(peer, mapped)| (peer, Some(mapped)))
                .map_err(copier::failure)?,
            None => {
                let owner = gpu::context_for(job.peer_address, len).map_err(|error| {
                    (Scope::Buffer, Fault::new(Verdict::Failed, error.to_string()))
                })?;
                // SAFETY: the driver knows the range, and its sender keeps it until `Finished`.
                (unsafe { Region::new(job.peer_address, len, owner) }, None)
            }
        };
        self.lanes.start(
            context,
            Copy { job, side: Side::Receiver, mapped, grant: None, stopped: false },
            peer,
        )
    }

    /// Reports the copies of this rank's that have ended.
    fn collect(&mut self, post: &mut Post) -> bool {
        let mut moved = false;
        while let Some((copy, ended)) = self.lanes.finished() {
            let ticket = copy.job.ticket;
            if let Some((claims, grant)) = self.claims.as_ref().zip(copy.grant) {
                claims.settle(grant, ended.is_ok());
                post.outlet.wire.nudge();
            }
            if copy.mapped.is_none() {
                post.note(Side::Sender, ticket, &Note::Finished);
            }
            match ended {
                _ if copy.stopped => {}
                Err(error) => post.failed(copy.side, ticket, copier::failure(error)),
                Ok(()) if copy.side == Side::Sender => {}
                Ok(()) => post.landed(
                    ticket,
                    if copy.mapped.is_some() { Origin::Fetched } else { Origin::Handed },
                ),
            }
            moved = true;
        }
        moved
    }

    /// Ends the grants that the peer is done with.
    fn recall(&mut self, post: &mut Post) -> Activity {
        let Some(grants) = &mut self.grants else { return Activity::Idle };
        let mut activity = Activity::Idle;
        self.loans.retain(|loan| {
            let Some(grant) = loan.grant else { return true };
            let writing = grants.writing(grant);
            let over = writing == Writing::Finished || (loan.stopped && writing == Writing::Failed);
            if over {
                grants.close(grant);
            }
            if over && !loan.stopped {
                post.landed(loan.ticket, Origin::Handed);
            }
            activity = activity.max(if over { Activity::Moved } else { Activity::Waiting });
            !over
        });
        activity
    }
}

impl Loan {
    fn is_of(&self, side: Side, message: u64) -> bool {
        self.side == side && self.ticket.message == message
    }
}

impl Mover for CudaIpc {
    fn receive(&mut self, job: Job, post: &mut Post) {
        let start = self.invite(&job, post).unwrap_or_else(|| {
            self.asking.push_back(job);
            Start::Pull
        });
        post.start(&job, &start);
    }

    fn send(&mut self, job: Job, note: &[u8], post: &mut Post) -> Result<(), Malformed> {
        if job.region.gpu().is_none() {
            return Err(Malformed("it asked for host memory over a GPU path"));
        }
        match decode(note)? {
            Start::Push { to, grant } => {
                if let Err(failure) = self.push(job, &to, grant.check(1)?) {
                    post.failed(Side::Sender, job.ticket, failure);
                }
            }
            Start::Pull if self.same_process => {
                self.loans.push(Loan {
                    ticket: job.ticket,
                    side: Side::Sender,
                    grant: None,
                    stopped: false,
                });
                post.note(Side::Receiver, job.ticket, &Note::Lent);
            }
            Start::Pull => {
                let exported = self.exports.export(job.region, forget(post));
                match exported {
                    Ok(export) => post.note(Side::Receiver, job.ticket, &Note::Exported(export)),
                    Err(_) => self.bounce.send(job),
                }
            }
        }
        Ok(())
    }

    fn note(
        &mut self,
        side: Side,
        ticket: Ticket,
        note: &[u8],
        post: &mut Post,
    ) -> Result<(), Malformed> {
        let note = decode(note)?;
        let mut asker =
            || self.asking.remove(self.asking.iter().position(|job| job.ticket == ticket)?);
        let begun = match note {
            Note::Exported(from) => asker().map(|job| self.pull(job, Some(&from))),
            Note::Lent if !self.same_process => {
                return Err(Malformed("it lent memory of another process"));
            }
            Note::Lent => asker().map(|job| {
                self.pull(job, None)
                    .inspect_err(|_| post.note(Side::Sender, ticket, &Note::Finished))
            }),
            Note::Bounced { slots, count, chunk } => {
                Bounce::check(count, chunk)?;
                asker().map(|job| {
                    self.bounce
                        .receive(job, (slots, count, chunk), &mut self.imports)
                        .map_err(copier::failure)
                })
            }
            Note::Finished => {
                self.loans.retain(|loan| loan.side != Side::Sender || loan.ticket != ticket);
                None
            }
            Note::Chunk => {
                self.bounce.allow(side, ticket);
                None
            }
            Note::Forget(id) => {
                self.imports.forget(id);
                None
            }
        };
        if let Some(Err(failure)) = begun {
            post.failed(Side::Receiver, ticket, failure);
        }
        Ok(())
    }

    fn poll(&mut self, post: &mut Post) -> Activity {
        let own = match self.collect(post) {
            true => Activity::Moved,
            false if self.lanes.is_copying() => Activity::Waiting,
            false => Activity::Idle,
        };
        own.max(self.recall(post)).max(self.bounce.poll(&mut self.exports, post))
    }

    fn stop(&mut self, side: Side, message: u64, post: &mut Post) {
        self.asking.retain(|job| {
            let stopped = side == Side::Receiver && job.ticket.message == message;
            if stopped && self.same_process {
                post.note(Side::Sender, job.ticket, &Note::Finished);
            }
            !stopped
        });
        for loan in self.loans.iter_mut().filter(|loan| loan.is_of(side, message)) {
            loan.stopped = true;
            if let Some((grants, grant)) = self.grants.as_ref().zip(loan.grant) {
                grants.revoke(grant);
            }
        }
        self.lanes.copies(side, message).for_each(|copy| copy.stopped = true);
        self.bounce.stop(side, message);
    }

    fn holds(&mut self, side: Side, message: u64, peer_gone: bool) -> Hold {
        if peer_gone && self.peer_gone.get_or_insert_with(Instant::now).elapsed() > TEARDOWN {
            self.loans.clear();
        }
        let held = self.loans.iter().any(|loan| loan.stopped && loan.is_of(side, message))
            || self.lanes.copies(side, message).any(|copy| copy.stopped)
            || self.bounce.holds(side, message);
        if held { Hold::Gpu } else { Hold::Nothing }
    }

    fn abandon(&mut self, side: Side, message: u64) {
        for loan in self.loans.extract_if(.., |loan| loan.stopped && loan.is_of(side, message)) {
            if let Some((grants, grant)) = self.grants.as_mut().zip(loan.grant) {
                grants.close(grant);
            }
        }
        self.lanes.abandon(side, message);
        self.bounce.abandon(side, message);
    }

    fn needs_tending(&self) -> bool {
        !self.exports.is_empty()
    }

    fn tend(&mut self, post: &mut Post) {
        self.exports.sweep(forget(post));
    }
}
