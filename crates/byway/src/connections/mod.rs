//! One-way connections between processes that know of no job, for `byway-nccl-net`. It is not a stable API.
//!
//! A receiver listens, and gives the sender a short ticket by any means. The sender has the two processes
//! introduced unless they have met. From then on they are a pair like any other, and each connection
//! is a group within it. No call waits for the other process.

mod connection;
mod introduction;
mod ticket;

use std::sync::Arc;
use std::time::Duration;

use byway_base::error::{Error, Result};
use byway_engine::SharedEngine;
use byway_transport::{AddressTable, Endpoint};

use crate::settings::Membership;
use crate::world::{Builder, World};
pub use connection::{Connection, Listener};
use introduction::Introductions;
pub use ticket::TICKET_LEN;
pub(crate) use ticket::Ticket;

/// How long a process that ends waits for its peers to have what it has sent. One that has aborted because a peer is
/// stuck must not wait for that peer.
const LAST_WAIT: Duration = Duration::from_secs(10);

/// A process's end of all its connections.
pub struct Network {
    world: World,
    table: Arc<AddressTable>,
    introductions: Arc<Introductions>,
}

impl Network {
    /// Begins to listen. Messages call each process by its launcher's rank, or else by its process id.
    pub fn open(builder: &Builder) -> Result<Self> {
        let mut settings = builder.settings()?;
        (settings.config.is_polled, settings.timeout) = (true, LAST_WAIT);
        let launched = Membership::without_place(&Default::default()).ok();
        let rank = launched.filter(|_| World::launched()).map(|it| it.rank);
        let rank = rank.unwrap_or(std::process::id() as usize);
        let endpoint = Endpoint::open(rank, settings.paths, settings.config.clone())?;
        let table = endpoint.table(0, &[endpoint.address()])?;
        table.admit_strangers()?;
        let world = World::with_table(endpoint, table.clone(), &settings)?;
        let introductions = Introductions::new(&world, table.clone(), &settings)?;
        let host = introductions.clone();
        world.answer_with(Box::new(move |question| host.answer(question)));
        Ok(Self { world, table, introductions })
    }

    /// False in a forked child, where it cannot be used.
    pub fn is_own(&self) -> bool {
        self.world.shared().is_own()
    }

    /// Whether a peer has died or has been given up.
    pub fn has_lost_a_peer(&self) -> bool {
        self.engine().is_ok_and(|it| it.peek().has_lost_a_peer())
    }

    /// What messages call this process.
    pub fn rank(&self) -> usize {
        self.table.shown(self.table.rank())
    }

    fn engine(&self) -> Result<&Arc<SharedEngine>> {
        self.is_own().then(|| self.world.engine()).ok_or_else(Error::forked)
    }

    /// For one connection, of which this process is to be the receiver.
    pub fn listen(&self) -> Result<(Listener, [u8; TICKET_LEN])> {
        let listener = Listener::new(self.engine()?)?;
        let ticket = Ticket::new(self.introductions.invitation(), listener.id()).to_bytes();
        Ok((listener, ticket))
    }

    /// `None` until the two processes have met and proved their route. It is then to be called again.
    pub fn connect(&self, ticket: &[u8; TICKET_LEN]) -> Result<Option<Connection>> {
        let (engine, ticket) = (self.engine()?, Ticket::from_bytes(ticket)?);
        match self.introductions.index_of(ticket.invitation())? {
            Some(peer) => Connection::dial(engine, peer, ticket.listener()),
            None => Ok(None),
        }
    }
}
