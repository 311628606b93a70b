//! The ranks' side of their helpers' proof. Both run it in step.

use std::sync::Arc;
use std::time::Duration;

use byway_base::error::Result;
use byway_base::text::printable_fault;
use byway_causes::Cause;
use byway_proto::route::{Fault, Verdict};

use super::cache::{Entry, Remembered};
use super::process::Helper;
use super::protocol::{Report, Request};
use crate::paths::Path;
use crate::proof::{Proof, ROUND, decode};
use crate::setup::Setup;
use crate::setup::socket::SetupSocket;

/// How long a helper has to open its GPU, and then to connect. One that is late has found nothing.
const START: Duration = Duration::from_secs(30);
/// How long it then has for its verdict. Its own deadlines are shorter, unless a driver call is stuck.
const VERDICT: Duration = Duration::from_secs(60);

/// Nothing speaks against a path, so the ranks may prove it themselves.
pub(crate) struct Clearance {
    entry: Option<Entry>,
    helper: Option<Arc<Helper>>,
}

impl Clearance {
    /// The ranks' own copies hung or changed bytes, so the next job needs helpers again.
    pub(crate) fn revoke(self) {
        self.entry.iter().for_each(Entry::remove);
    }

    /// Blocks for as long as the rank's other pairs may want its helper.
    pub(crate) fn keep_helper(self, setup: &Setup) {
        self.helper.into_iter().for_each(|it| setup.helpers.keep(it, &setup.table));
    }
}

/// `gpus` are this rank's and the peer's.
pub(crate) fn prove(
    setup: &Setup,
    proof: Proof,
    path: Path,
    gpus: [[u8; 16]; 2],
) -> Result<Result<Clearance, Fault>> {
    let entry = Entry::new(&setup.table.own().host, path, gpus);
    let own = entry.as_ref().and_then(Entry::read);
    match proof.swap(&own)?.max(own) {
        Some(Remembered::Safe) => return Ok(Ok(Clearance { entry, helper: None })),
        Some(Remembered::Corrupted) => {
            return Ok(Err(recalled(Verdict::Corrupted, "changed bytes")));
        }
        Some(Remembered::Hung) => return Ok(Err(recalled(Verdict::TimedOut, "did not finish"))),
        None => {}
    }
    let paths = setup.table.own().paths.iter().filter(|&it| it == path || it.carries_frames());
    let request = Request::new((!proof.leads()).into(), paths.collect(), path, gpus[0]);
    let attempt = Attempt { setup, proof, request };

    let mut helper = setup.helpers.shared();
    let (first, was_shared) = attempt.run(helper.as_deref())?;
    // That says nothing about the GPUs, and has done the helpers no harm.
    if let Some(Err(fault @ Fault { cause: Some(Cause::CudaIpcUnexportable), .. })) = first {
        return Ok(Err(fault));
    } else if verdict_of(&first) != Some(Remembered::Safe) {
        helper.take().iter().for_each(|it| setup.helpers.retire(it));
    }
    // Another pair's fault can break a helper, and a busy GPU can miss a deadline once.
    let is_doubtful = verdict_of(&first).map_or(was_shared, |it| it == Remembered::Hung);
    let last = if is_doubtful { attempt.run(Helper::start().as_deref())?.0 } else { first.clone() };
    if let Some(entry) = &entry {
        verdict_of(&last).map_or_else(|| entry.remove(), |it| entry.write(it));
    }
    // The ranks meet a plain refusal for themselves, as they will once it is remembered.
    let report = last.or(first);
    match (verdict_of(&report), report) {
        (None | Some(Remembered::Corrupted | Remembered::Hung), Some(Err(fault))) => Ok(Err(fault)),
        _ => Ok(Ok(Clearance { entry, helper })),
    }
}

/// What a report says of the GPUs, as against the helpers or their surroundings.
fn verdict_of(report: &Report) -> Option<Remembered> {
    match report.as_ref()? {
        Ok(()) | Err(Fault { cause: Some(Cause::P2pRefused), .. }) => Some(Remembered::Safe),
        Err(Fault { verdict: Verdict::Corrupted, .. }) => Some(Remembered::Corrupted),
        Err(Fault { verdict: Verdict::TimedOut, .. }) => Some(Remembered::Hung),
        Err(_) => None,
    }
}

fn recalled(verdict: Verdict, what: &str) -> Fault {
    let evidence = format!(
        "a copy between these GPUs {what} in an earlier helper process, and only `byway doctor` tries again before the next boot"
    );
    Fault::new(verdict, evidence).because(Cause::P2pSilentFailure)
}

struct Attempt<'a> {
    setup: &'a Setup,
    proof: Proof<'a>,
    request: Request,
}

impl Attempt<'_> {
    /// What the two helpers have found, and whether either has made copies for another pair too.
    fn run(&self, helper: Option<&Helper>) -> Result<(Report, bool)> {
        let socket = helper.and_then(|it| it.ask(&self.request));
        let socket = socket.as_ref().map(|it| SetupSocket::new(it, Some(&self.setup.closing)));
        let connected = self.connect(socket)?;
        let report = match helper.zip(connected) {
            Some((helper, socket)) => {
                helper.count_pair();
                self.await_report(socket)?
            }
            None => None,
        };
        let is_shared = helper.is_some_and(|it| it.pairs() > connected.is_some().into());
        Ok((report, self.proof.swap(&is_shared)? || is_shared))
    }

    /// Gives the socket back if both helpers are ready for their copies.
    fn connect<'s>(&self, socket: Option<SetupSocket<'s>>) -> Result<Option<SetupSocket<'s>>> {
        let hear = || socket.filter(|it| it.has_news_within(START))?.hear().ok();
        let address = hear();
        let (Some(theirs), Some(_), Some(socket)) = (self.proof.swap(&address)?, address, socket)
        else {
            return Ok(None);
        };
        let is_ready = socket.tell(&theirs).is_ok() && hear().is_some();
        Ok((self.proof.swap(&is_ready)? && is_ready).then_some(socket))
    }

    /// The helpers agree on their verdict, so the first to give it speaks for both.
    fn await_report(&self, socket: SetupSocket) -> Result<Report> {
        let mut own: Option<Report> = None;
        for _ in 0..VERDICT.as_secs() / ROUND.as_secs() {
            own = own.or_else(|| socket.has_news_within(ROUND).then(|| self.hear_report(socket)));
            match [self.proof.swap(&own)?, own.clone()] {
                [Some(None), Some(None)] => return Ok(None),
                [Some(Some(Ok(()))), _] | [_, Some(Some(Ok(())))] => return Ok(Some(Ok(()))),
                [None | Some(None), None | Some(None)] => {}
                both => {
                    let [theirs, own] = both.map(|it| it.flatten().unwrap_or(Ok(())));
                    return Ok(Some(self.proof.merge(own, theirs).map(drop)));
                }
            }
        }
        let evidence = format!("the proof's helper processes did not finish in {VERDICT:?}");
        Ok(Some(Err(Fault::new(Verdict::TimedOut, evidence).because(Cause::P2pSilentFailure))))
    }

    fn hear_report(&self, socket: SetupSocket) -> Report {
        let mut ranks = self.proof.ranks();
        ranks.rotate_left(usize::from(!self.proof.leads()));
        match socket.hear().ok().and_then(|it| decode::<Report>(&it).ok()) {
            Some(report) => report.map(|outcome| outcome.map_err(|it| in_a_helper(it, ranks))),
            None => {
                let fault = Fault::new(Verdict::Failed, "the proof's helper process died");
                Some(Err(self.proof.here(fault)))
            }
        }
    }
}

/// Says which of the two `ranks` had the helper that saw a fault.
fn in_a_helper(fault: Fault, ranks: [usize; 2]) -> Fault {
    let evidence = match fault.evidence.rsplit_once(" on rank ") {
        Some((what, side)) => {
            format!("{what} in rank {}'s helper process", ranks[usize::from(side != "0")])
        }
        None => fault.evidence,
    };
    printable_fault(Fault { evidence, ..fault })
}
