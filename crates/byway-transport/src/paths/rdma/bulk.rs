//! Moves parts over a pair's rails, in pieces, and goes on over the others when one is lost.
//!
//! A rail's end is its fence: once its queue is gone, neither NIC can touch what it had been given.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;

use byway_proto::Malformed;
use byway_proto::frame::{MoveId, Side};
use byway_proto::route::{Fault, Sites, Verdict};
use serde::{Deserialize, Serialize};

use super::rail::{Grant, MAX_GRANTS, Rail};
use crate::memory::budget::{Budget, LEAST};
use crate::memory::verbs::RegisterError;
use crate::memory::{NicBuffer, registrations};
use crate::nics::PortEvent;
use crate::paths::{Activity, Hold, Job, Loss, Mover, MoverContext, Origin, Rails, Scope};
use crate::proof::decode;
use byway_base::clock::Instant;
use byway_base::text::printable_fault;

/// The longest piece. The next is registered while one is on its way.
const PIECE: usize = 4 << 20;
/// A part is not split among rails into pieces shorter than this.
const STRIPE: usize = 256 << 10;
/// How long a part waits for others to end their registrations, before it takes another path.
const LONGEST_BLOCK: Duration = Duration::from_secs(2);
/// How long a rail may hold the buffer of a stopped move.
const GRACE: Duration = Duration::from_secs(3);
/// How many ticks running a NIC may complete nothing: 30 s, not counting a time that the rank was stopped.
const STALL: u32 = 120;

/// What a rank says of one rail, which it names by its own view of the route, and by number.
#[derive(Serialize, Deserialize)]
struct Note(u64, u32, Content);

#[derive(Serialize, Deserialize)]
enum Content {
    Grant(Grant),
    /// It has given the rail up.
    Lost(Fault),
}

struct Incoming {
    job: Job,
    /// What has yet to be granted, and how many bytes have yet to land.
    due: VecDeque<Range<usize>>,
    missing: usize,
}

#[derive(Default)]
pub(super) struct Bulk {
    rails: Vec<Rail>,
    /// For each route, the most proved rails that it has had at once, and why it last lost one.
    routes: Vec<(Sites, usize, Option<Fault>)>,
    incoming: VecDeque<Incoming>,
    outgoing: Vec<Job>,
    /// By `Side`: since when nothing could be registered.
    blocked_since: [Option<Instant>; 2],
    /// The moves that were stopped while a rail held their buffers, and when.
    stopped: Vec<(Side, u64, Instant)>,
}

fn sites_of(job: &Job) -> Sites {
    Sites { own: job.region.site(), peer: job.peer_site }
}

impl Bulk {
    /// Takes a rail that is connected, and is to be proved.
    pub(super) fn add(&mut self, rail: Rail) {
        self.rails.push(rail);
    }

    pub(super) fn rail(&mut self, sites: Sites, id: u32) -> Option<&mut Rail> {
        self.rails.iter_mut().find(|rail| (rail.sites, rail.id) == (sites, id))
    }

    /// Puts a rail to use.
    pub(super) fn admit(&mut self, sites: Sites, id: u32) {
        let Some(rail) = self.rail(sites, id) else { return };
        rail.is_proved = true;
        let most = self.routes.extract_if(.., |route| route.0 == sites).map(|route| route.1).max();
        self.routes.push((sites, self.proved(sites).count().max(most.unwrap_or(0)), None));
    }

    /// Gives a rail no more work, so that its end is no loss.
    pub(super) fn retire(&mut self, sites: Sites, id: u32) {
        self.rail(sites, id).into_iter().for_each(|rail| rail.is_proved = false);
        let left = self.proved(sites).count();
        self.routes.iter_mut().filter(|route| route.0 == sites).for_each(|route| route.1 = left);
    }

    /// The proved rails of a route.
    pub(super) fn proved(&self, sites: Sites) -> impl Iterator<Item = &Rail> {
        self.rails.iter().filter(move |rail| {
            rail.sites == sites && rail.is_proved && rail.set().fault().is_none()
        })
    }

    /// Why a route last lost a rail, unless it has gained one since.
    pub(super) fn last_fault(&self, sites: Sites) -> Option<Fault> {
        let broken = self
            .rails
            .iter()
            .filter(|rail| rail.sites == sites)
            .find_map(|rail| rail.set().fault());
        broken.or_else(|| self.routes.iter().find(|route| route.0 == sites)?.2.as_ref()).cloned()
    }

    /// Ends a rail. What had been granted on it is due again.
    #[cold]
    fn lose(&mut self, at: usize, fault: Fault, by_peer: bool, cx: &mut MoverContext) {
        let rail = self.rails.remove(at);
        let fault = rail.set().fail(fault);
        for open in &rail.open {
            if let Some(incoming) = self.incoming.iter_mut().find(|it| it.job.id == open.id) {
                incoming.due.push_back(open.range());
            }
        }
        if !by_peer {
            cx.note(
                Side::Sender,
                MoveId::default(),
                &Note(rail.sites.pack(), rail.id, Content::Lost(fault.clone())),
            );
        }
        let (sites, was_proved) = (rail.sites, rail.is_proved);
        drop(rail);
        match self.routes.iter_mut().find(|route| route.0 == sites) {
            Some(route) => route.2 = Some(fault.clone()),
            None => self.routes.push((sites, 0, Some(fault.clone()))),
        }
        if was_proved {
            cx.lost_rail(Loss { sites, is_total: self.proved(sites).next().is_none(), fault });
        }
    }

    /// What to do about a piece that could not be registered: `None` to try again later, and
    /// otherwise why its part cannot move.
    fn on_register_error(
        &mut self,
        at: usize,
        side: Side,
        refusal: RegisterError,
    ) -> Option<Fault> {
        let is_hopeless =
            self.blocked_since[side as usize].get_or_insert_with(Instant::now).elapsed()
                > LONGEST_BLOCK;
        let fault = match refusal {
            RegisterError::Failed(fault) => fault,
            RegisterError::OverBudget if is_hopeless => Fault::new(
                Verdict::NotTestable,
                "other transfers hold all the memory that may be registered",
            ),
            RegisterError::Full(fault) if is_hopeless => {
                // Every later part would wait as long.
                self.rails[at].set().fail(fault)
            }
            RegisterError::OverBudget | RegisterError::Full(_) => return None,
        };
        self.blocked_since[side as usize] = None;
        Some(fault)
    }

    /// Writes or declines what has been granted on a rail, as far as there is room.
    fn serve(&mut self, at: usize, cx: &mut MoverContext) -> Result<Activity, Fault> {
        let Some((id, offset, len)) = self.rails[at].next_grant() else {
            return Ok(Activity::Idle);
        };
        let Some(job) = self.outgoing.iter().find(|job| job.id == id).copied() else {
            return self.rails[at].decline().map(|()| Activity::Moved);
        };
        match self.rails[at].pin(job.region.part(offset, len), Side::Sender, job.proof) {
            Ok(pinned) => {
                self.blocked_since[Side::Sender as usize] = None;
                self.rails[at].write(pinned)?;
            }
            // This rail's own completions will make room.
            Err(RegisterError::OverBudget | RegisterError::Full(_))
                if self.rails[at].is_working() =>
            {
                return Ok(Activity::Idle);
            }
            Err(refusal) => {
                let is_full = matches!(refusal, RegisterError::Full(_));
                let Some(fault) = self.on_register_error(at, Side::Sender, refusal) else {
                    // Both ranks' receivers may have taken all the room, and be waiting for the senders.
                    if is_full && Budget::of(job.region, Side::Receiver).shrink() {
                        return self.rails[at].decline().map(|()| Activity::Moved);
                    }
                    return Ok(Activity::Waiting);
                };
                self.outgoing.retain(|job| job.id != id);
                cx.failed(Side::Sender, id, (Scope::Buffer, fault));
            }
        }
        Ok(Activity::Moved)
    }

    /// The rails that a part may take. A proof is for the rail that needs one.
    fn rails_for<'a>(&'a self, job: &Job) -> impl Iterator<Item = (usize, &'a Rail)> + use<'a> {
        let sites = sites_of(job);
        let of_route = self.rails.iter().enumerate().filter(move |(_, rail)| rail.sites == sites);
        let is_proving = job.proof && of_route.clone().any(|(_, rail)| !rail.is_proved);
        of_route.filter(move |(_, rail)| rail.is_proved != is_proving)
    }

    /// Grants the next piece of the first part that has room on a rail.
    fn grant(&mut self, cx: &mut MoverContext) -> Activity {
        for index in 0..self.incoming.len() {
            let Incoming { job, ref due, .. } = self.incoming[index];
            let Some(range) = due.front().cloned() else { continue };
            let Some(stripe) = job.region.len().checked_div(self.rails_for(&job).count()) else {
                let lost = self.last_fault(sites_of(&job));
                let fault = lost.unwrap_or_else(|| Fault::new(Verdict::Failed, "no rail is left"));
                if !job.proof {
                    cx.lost_rail(Loss {
                        sites: sites_of(&job),
                        is_total: true,
                        fault: fault.clone(),
                    });
                }
                return self.fail(index, fault, cx);
            };
            let loads = self.rails_for(&job).filter_map(|(at, rail)| Some((rail.load()?, at)));
            let Some((load, at)) = loads.min() else { continue };
            let len = range.len().min((stripe + 1).next_multiple_of(LEAST).clamp(STRIPE, PIECE));
            let rail = &mut self.rails[at];
            let pinned =
                match rail.pin(job.region.part(range.start, len), Side::Receiver, job.proof) {
                    Ok(pinned) => pinned,
                    Err(RegisterError::OverBudget | RegisterError::Full(_)) if load > 0 => continue,
                    Err(refusal) => {
                        let fault = self.on_register_error(at, Side::Receiver, refusal);
                        return fault
                            .map_or(Activity::Waiting, |fault| self.fail(index, fault, cx));
                    }
                };
            self.blocked_since[Side::Receiver as usize] = None;
            let due = &mut self.incoming[index].due;
            due[0].start += pinned.region.len();
            due.pop_front_if(|range| range.start == range.end);
            match rail.grant(job.id, range.start, pinned) {
                Ok(grant) => cx.note(
                    Side::Sender,
                    job.id,
                    &Note(rail.sites.pack(), rail.id, Content::Grant(grant)),
                ),
                Err(fault) => self.lose(at, fault, false, cx),
            }
            return Activity::Moved;
        }
        Activity::Idle
    }

    fn fail(&mut self, index: usize, fault: Fault, cx: &mut MoverContext) -> Activity {
        if let Some(Incoming { job, .. }) = self.incoming.remove(index) {
            cx.failed(Side::Receiver, job.id, (Scope::Buffer, fault));
        }
        Activity::Moved
    }

    fn turn(&mut self, at: usize, cx: &mut MoverContext) -> Result<Activity, Fault> {
        let incoming = &mut self.incoming;
        let reaped = self.rails[at].reap(|open, written| {
            let Some(index) = incoming.iter().position(|it| it.job.id == open.id) else {
                return;
            };
            if !written {
                return incoming[index].due.push_front(open.range());
            }
            incoming[index].missing -= open.pinned.region.len();
            if incoming[index].missing == 0 {
                incoming.remove(index);
                cx.landed(open.id, Origin::Handed);
            }
        })?;
        let served = self.serve(at, cx)?;
        Ok(if reaped { Activity::Moved } else { served })
    }

    /// Gives up the rails that have held a stopped move's buffer for too long.
    fn enforce_stops(&mut self) {
        let rails = &self.rails;
        self.stopped.retain(|&(side, message, since)| {
            let mut holders = rails.iter().filter(|rail| rail.holds(side, message)).peekable();
            if since.elapsed() <= GRACE {
                return holders.peek().is_some();
            }
            for rail in holders {
                let evidence = format!(
                    "{} still held the buffer of a transfer {GRACE:?} after it was stopped",
                    rail.set().ends()[0].name()
                );
                rail.set().fail(Fault::new(Verdict::Failed, evidence));
            }
            false
        });
    }
}

impl Drop for Bulk {
    /// A cached registration would keep its device open, and nobody might be left to sweep it.
    fn drop(&mut self) {
        if !self.routes.is_empty() {
            registrations::clear();
        }
    }
}

impl Mover for Bulk {
    fn receive(&mut self, job: Job, cx: &mut MoverContext) {
        cx.start(&job, &job.proof);
        let missing = job.region.len();
        self.incoming.push_back(Incoming {
            job,
            due: std::iter::once(0..missing).collect(),
            missing,
        });
    }

    fn send(&mut self, job: Job, note: &[u8], _cx: &mut MoverContext) -> Result<(), Malformed> {
        self.outgoing.retain(|known| known.id != job.id);
        self.stopped
            .retain(|&(side, message, _)| (side, message) != (Side::Sender, job.id.message));
        self.outgoing.push(Job { proof: decode(note)?, ..job });
        Ok(())
    }

    fn note(
        &mut self,
        _side: Side,
        id: MoveId,
        note: &[u8],
        cx: &mut MoverContext,
    ) -> Result<(), Malformed> {
        let Note(sites, rail, content) = decode(note)?;
        let name = (Sites::unpack(sites).flipped(), rail);
        // If the rail is lost, the peer is being told so.
        let Some(at) = self.rails.iter().position(|rail| (rail.sites, rail.id) == name) else {
            return Ok(());
        };
        match content {
            Content::Lost(fault) => self.lose(at, printable_fault(fault), true, cx),
            Content::Grant(grant) => {
                let job = self.outgoing.iter().find(|job| job.id == id);
                let room = job.map_or(usize::MAX, |job| job.region.len());
                let is_inside = grant.offset.checked_add(grant.len).is_some_and(|end| end <= room);
                if grant.len == 0 || !is_inside || job.is_some_and(|job| sites_of(job) != name.0) {
                    return Err(Malformed("it asked for bytes outside a part"));
                } else if self.rails[at].peer_grants.len() >= MAX_GRANTS {
                    return Err(Malformed("it granted too many pieces"));
                }
                self.rails[at].peer_grants.push_back((id, grant));
            }
        }
        Ok(())
    }

    fn poll(&mut self, cx: &mut MoverContext) -> Activity {
        let mut activity = Activity::Idle;
        for at in (0..self.rails.len()).rev() {
            activity = activity.max(self.turn(at, cx).unwrap_or_else(|fault| {
                self.lose(at, fault, false, cx);
                Activity::Moved
            }));
        }
        self.enforce_stops();
        activity = activity.max(self.grant(cx));
        if self.incoming.is_empty() && self.outgoing.is_empty() {
            self.blocked_since = [None; 2];
        }
        if self.rails.iter().any(Rail::is_busy) {
            cx.request_tick();
            return activity.max(Activity::Expecting);
        }
        activity
    }

    fn stop(&mut self, side: Side, message: u64, _cx: &mut MoverContext) {
        match side {
            Side::Sender => self.outgoing.retain(|job| job.id.message != message),
            Side::Receiver => self.incoming.retain(|it| it.job.id.message != message),
        }
        if self.holds(side, message, false) == Hold::Host {
            self.stopped.push((side, message, Instant::now()));
        }
    }

    /// However the buffer is held, ending the rail ends that.
    fn holds(&mut self, side: Side, message: u64, _peer_gone: bool) -> Hold {
        if self.rails.iter().any(|rail| rail.holds(side, message)) {
            Hold::Host
        } else {
            Hold::Nothing
        }
    }

    fn tick(&mut self, cx: &mut MoverContext) {
        if registrations::sweep() {
            cx.request_tick();
        }
        for rail in &mut self.rails {
            let is_stalled = rail.is_working() && rail.stalled.0 == rail.progress;
            rail.stalled = (rail.progress, if is_stalled { rail.stalled.1 + 1 } else { 0 });
            if rail.stalled.1 > STALL {
                rail.set().fail(rail.set().stall());
            }
        }
    }

    fn rails(&mut self) -> Option<&mut dyn Rails> {
        Some(self)
    }
}

impl Rails for Bulk {
    fn arm(&mut self) {
        for queue in self.rails.iter_mut().filter(|rail| rail.is_busy()).flat_map(Rail::queues) {
            if let Err(fault) = queue.arm() {
                queue.set().fail(fault);
            }
        }
    }

    fn clear_signal(&mut self) {
        self.rails.iter_mut().flat_map(Rail::queues).for_each(|queue| queue.clear_signal());
    }

    fn names(&self, sites: Sites) -> Vec<[String; 2]> {
        self.proved(sites).map(|rail| rail.set().names()).collect()
    }

    fn shortfall(&self, sites: Sites) -> Option<Loss> {
        let left = self.proved(sites).count();
        self.routes.iter().find(|&&(of, most, _)| of == sites && left < most)?;
        let fault = self
            .last_fault(sites)
            .unwrap_or_else(|| Fault::new(Verdict::Failed, "a rail is missing"));
        Some(Loss { sites, is_total: left == 0, fault })
    }

    fn register(&self, sites: Sites, buffer: &NicBuffer) -> bool {
        let mut rails = self.proved(sites).peekable();
        rails.peek().is_some() && rails.all(|rail| rail.register(buffer))
    }

    fn on_port_event(&mut self, event: &PortEvent) {
        for set in self.rails.iter().map(Rail::set).filter(|set| event.takes_down(set.port())) {
            event.fault().into_iter().for_each(|(fault, _)| drop(set.fail(fault)));
        }
    }

    fn close(&mut self) {
        *self = Self::default();
    }
}
