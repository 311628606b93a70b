//! The state of one rank: its operations, the messages that wait for them, and its peers.
//!
//! Everything here runs under one lock and never blocks. [`Shared`] decides which thread drives it.

mod any_source;
mod closing;
mod delivery;
mod departure;
mod driver;
mod express;
mod farewell;
mod fence;
mod groups;
mod inlet;
mod moving;
mod op;
mod orders;
mod pace;
mod peer;
mod pool;
mod progress;
mod rails;
mod receiving;
mod revival;
mod routes;
mod sending;
mod slices;
mod vigil;
mod waiters;

use std::sync::Arc;
use std::time::Instant;

use byway_proto::matching::Queue;
use byway_sys::cuda::Context;
use slotmap::SlotMap;

pub use any_source::OnDeath;
pub(crate) use closing::Awaited;
pub(crate) use driver::Shared;
pub(crate) use express::{Simple, Slip};
pub(crate) use groups::{GroupId, Member, Roll, Space, Verdict};
pub(crate) use op::{MessageId, OpId, Parts, Patience, Transfer};
pub(crate) use orders::{Order, Orders};
pub(crate) use peer::Joined;
pub(crate) use sending::Sent;

use crate::paths::Copiers;
use crate::paths::rdma::Nic;
use crate::poller::Poller;
use crate::report::Reporter;
use any_source::AnySource;
use closing::Closing;
use delivery::Delivery;
use express::Express;
use fence::Fence;
use groups::Groups;
use op::{Message, Op};
use peer::Peer;
use pool::Pool;
use vigil::Probes;
use waiters::{Interest, Waiters};

/// The message space of the world's own sends and receives.
pub(crate) const USER: u32 = 0;
/// The message space in which two ranks prove a route. It flows before the route is known, and its
/// few short messages take no credit.
pub(crate) const CONTROL: u32 = u32::MAX;

pub(crate) struct Engine {
    rank: usize,
    peers: Vec<Peer>,
    /// The peers that have a link.
    linked: Vec<usize>,
    /// How many of those links are read by a system call.
    sockets: usize,
    /// How many other ranks will send nothing new.
    lost: usize,
    ops: SlotMap<OpId, Op>,
    messages: SlotMap<MessageId, Message>,
    posted: Queue<OpId>,
    held: Queue<MessageId>,
    express: Express,
    groups: Groups,
    /// Counts receives and messages, to order them.
    age: u64,
    fences: Vec<Fence>,
    deliveries: Vec<Delivery>,
    pool: Pool,
    scratch: Vec<u8>,
    copiers: Copiers,
    /// The context last used on each GPU.
    contexts: Vec<&'static Context>,
    /// Counts polls, to space out the rarer work.
    turn: u32,
    /// The RDMA devices whose events signal under this rank's own number.
    nics: Vec<Arc<Nic>>,
    next_look: Instant,
    next_tick: Instant,
    next_tending: Instant,
    next_vigil: Instant,
    probes: Probes,
    any_source: AnySource,
    /// A small send to a rank that has closed succeeds, and goes nowhere.
    drops_late_sends: bool,
    closing: Option<Closing>,
    closed: bool,
    waiters: Waiters,
    poller: Arc<Poller>,
    orders: Arc<Orders>,
    reporter: Reporter,
}

impl Engine {
    fn new(
        rank: usize,
        size: usize,
        poller: Arc<Poller>,
        orders: Arc<Orders>,
        reporter: Reporter,
    ) -> Self {
        let now = Instant::now();
        Self {
            rank,
            peers: std::iter::repeat_with(Peer::default).take(size).collect(),
            linked: Vec::new(),
            sockets: 0,
            lost: 0,
            ops: SlotMap::default(),
            messages: SlotMap::default(),
            posted: Queue::default(),
            held: Queue::default(),
            express: Express::default(),
            groups: Groups::default(),
            age: 0,
            fences: Vec::new(),
            deliveries: Vec::new(),
            pool: Pool::default(),
            scratch: Vec::new(),
            copiers: Copiers::default(),
            contexts: Vec::new(),
            turn: 0,
            nics: Vec::new(),
            next_look: now,
            next_tick: now,
            next_tending: now,
            next_vigil: now,
            probes: Probes::default(),
            any_source: AnySource::default(),
            drops_late_sends: false,
            closing: None,
            closed: false,
            waiters: Waiters::default(),
            poller,
            orders,
            reporter,
        }
    }

    #[inline]
    fn next_age(&mut self) -> u64 {
        self.age += 1;
        self.age
    }
}
