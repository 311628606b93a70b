//! Listening, dialling and accepting, none of which blocks. One thread does them for all of an endpoint's
//! peers, and dials again when a link is lost. Both ends of a pair dial every address of the other, and
//! the leader keeps the connections that are of use.

mod allowance;
mod candidate;
mod connect_error;
mod connector;
mod contact;
mod dials;
mod first_contact;
#[cfg(feature = "testing")]
pub(crate) mod fuzzing;
mod handshake;
mod keys;
mod listeners;
mod proof;
mod quarantine;
mod query;
mod reachability;
mod shared;
mod unmet;
mod wire_up;

use std::os::fd::AsFd;
use std::sync::Arc;
use std::thread::JoinHandle;

use byway_base::error::Result;
use byway_base::thread;

use crate::address::AddressTable;
use crate::config::Config;
use crate::handler::Handler;
use crate::nics::PortWatcher;
use crate::paths::PathSet;
use crate::proof::encode;
use crate::setup::Provers;
use crate::worker::{Command, Worker};
use connector::Connector;
pub use contact::Contact;
use keys::Purpose;
use listeners::Listeners;
pub use query::{Silence, ask};

/// A key, and the sockets at which its holder can be reached.
pub struct Endpoint {
    listeners: Listeners,
    config: Config,
}

impl Endpoint {
    /// Begins to listen. Of two endpoints, the one with the lower `rank` leads their pair.
    pub fn open(rank: usize, paths: PathSet, config: Config) -> Result<Self> {
        Ok(Self { listeners: Listeners::open(rank, paths, &config)?, config })
    }

    /// What a peer needs to reach it, and to know it.
    pub fn address(&self) -> Vec<u8> {
        encode(self.listeners.address())
    }

    /// The table of its first peers. Its own address is among them, at `own`.
    pub fn table(&self, own: usize, addresses: &[Vec<u8>]) -> Result<Arc<AddressTable>> {
        self.listeners.table(own, addresses).map(Arc::new)
    }

    /// Starts its thread, which ends once the worker has been [closed](Worker::close).
    pub fn start(
        self,
        table: Arc<AddressTable>,
        worker: Arc<Worker>,
        handler: Arc<dyn Handler>,
    ) -> Result<JoinHandle<()>> {
        let provers = Provers::new(table, worker, handler, &self.config)?;
        thread::spawn("byway-connect", move || run(self.listeners, provers))
    }
}

fn run(listeners: Listeners, provers: Provers) {
    let (setup, mut ports) = (provers.setup().clone(), PortWatcher::default());
    let mut connector = Connector::new(listeners, provers);
    loop {
        for command in setup.worker.take_commands() {
            match command {
                Command::Dial(peer) => connector.dial(peer),
                Command::OnLinkEvent { peer, link, event } => {
                    connector.on_link_event(peer, link, event)
                }
                Command::Watch(peer) => connector.greet(peer, Purpose::Watch),
                Command::SayGoodbye(peer, goodbye) => {
                    connector.greet(peer, Purpose::Goodbye(goodbye))
                }
                Command::Forget(peer) => connector.forget(peer),
                Command::Prove { peer, sites, attempt, dead } => {
                    connector.provers().prove(peer, sites, attempt, dead)
                }
                Command::ProbeMembers => connector.probe_members(),
                Command::WatchPorts => ports.watch(&setup.nics),
                Command::Observe => {
                    setup.worker.observer().into_iter().for_each(|observer| observer.take_turn())
                }
                Command::Close => return connector.close().close(),
            }
        }
        while let Some(event) = ports.next_event() {
            for peer in 0..setup.table.size() {
                setup.handler.with_pair(peer, |pair| pair.on_port_event(&event));
            }
        }
        let observer = setup.worker.observer();
        let wakers = ports.descriptors().chain([setup.worker.commands_descriptor()]);
        // Before the listener, or its pause could end between the two and go unnoticed.
        let due = observer.as_ref().and_then(|it| it.paused_until());
        let listener = observer.as_ref().and_then(|it| it.listener());
        connector.turn(&Vec::from_iter(wakers.chain(listener.as_ref().map(AsFd::as_fd))), due);
        observer.into_iter().for_each(|observer| observer.take_turn());
    }
}
