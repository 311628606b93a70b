//! From a pair's sockets to its routes: which paths are proved, in what order, and on which thread.
//!
//! Each route gets a short-lived thread. It waits for the peer for as long as that takes, since the user's
//! operations have timeouts of their own. Only a proof's transfer has a deadline.

pub mod helper;
mod host;
mod movers;
mod socket;
mod wires;

use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use byway_base::doorbell::Doorbell;
use byway_base::error::{Error, Result};
use byway_base::{thread, wait};
use byway_proto::route::{Fault, Sites};
use byway_sys::os::Descriptor;

use crate::address::AddressTable;
use crate::config::{Config, P2pLevel};
use crate::handler::{Handler, PeerEvent};
use crate::nics::Nics;
use crate::paths::PathSet;
use crate::paths::tcp::TcpLink;
use crate::worker::Worker;

/// How long closing waits for a proof that is inside a driver call.
const LAST_WAIT: Duration = Duration::from_secs(10);

/// What a first contact has left a pair with.
pub(crate) struct Sockets {
    pub unix: Result<Descriptor, Fault>,
    pub tcp: Result<TcpLink, Fault>,
}

/// What the endpoint's thread and the provers share.
pub(crate) struct Setup {
    pub table: Arc<AddressTable>,
    pub worker: Arc<Worker>,
    pub handler: Arc<dyn Handler>,
    pub nics: Nics,
    /// How long another host may be out of reach.
    pub outage: Duration,
    p2p_level: Option<P2pLevel>,
    is_helper: bool,
    is_polled: bool,
    helpers: helper::Helpers,
    /// Rung for good when the endpoint closes.
    closing: Doorbell,
}

impl Setup {
    /// Ends a proof that could not reach a verdict, and the pair with it.
    fn abandon(&self, peer: usize, sites: Sites, error: Error) {
        // In this order, so that whoever finds the proof gone also finds why.
        self.handler.on_event(peer, PeerEvent::Failed(error));
        self.handler.with_pair(peer, |pair| pair.abandon_proof(sites));
    }
}

/// The threads that are proving routes.
pub(crate) struct Provers {
    setup: Arc<Setup>,
    threads: Vec<JoinHandle<()>>,
}

impl Provers {
    pub(crate) fn new(
        table: Arc<AddressTable>,
        worker: Arc<Worker>,
        handler: Arc<dyn Handler>,
        config: &Config,
    ) -> Result<Self> {
        let setup = Arc::new(Setup {
            table,
            worker,
            handler,
            nics: Nics::new(config.nics.clone()),
            outage: config.outage,
            p2p_level: config.p2p_level,
            is_helper: config.is_helper,
            is_polled: config.is_polled,
            helpers: helper::Helpers::default(),
            closing: Doorbell::new()?,
        });
        Ok(Self { setup, threads: Vec::new() })
    }

    pub(crate) fn setup(&self) -> &Arc<Setup> {
        &self.setup
    }

    /// Has a pair's host route proved. If it has only TCP, it has its wire before this returns, so that
    /// further links can be attached.
    pub(crate) fn prove_host(&mut self, peer: usize, Sockets { unix, tcp }: Sockets) {
        match unix {
            Ok(unix) => self
                .start(peer, Sites::HOST, move |setup| host::prove_nearby(setup, peer, unix, tcp)),
            Err(apart) => match host::connect_apart(&self.setup, peer, apart, tcp) {
                Ok(no_shm) => self
                    .start(peer, Sites::HOST, move |setup| host::prove_apart(setup, peer, no_shm)),
                Err(error) => self.setup.abandon(peer, Sites::HOST, error),
            },
        }
    }

    /// Has a GPU route proved, or after attempt 0 the dead paths of any route.
    pub(crate) fn prove(&mut self, peer: usize, sites: Sites, attempt: u32, dead: PathSet) {
        self.start(peer, sites, move |setup| {
            let route = movers::RouteProof::new(setup, peer, sites, attempt);
            if attempt == 0 { route.prove_gpus() } else { route.prove_again(dead) }
        });
    }

    fn start(
        &mut self,
        peer: usize,
        sites: Sites,
        prove: impl FnOnce(&Setup) -> Result<()> + Send + 'static,
    ) {
        self.join_finished();
        let setup = self.setup.clone();
        let body = move || prove(&setup).unwrap_or_else(|error| setup.abandon(peer, sites, error));
        match thread::spawn("byway-prove", body) {
            Ok(thread) => self.threads.push(thread),
            Err(error) => self.setup.abandon(peer, sites, error),
        }
    }

    fn join_finished(&mut self) -> bool {
        self.threads.extract_if(.., |it| it.is_finished()).for_each(|it| drop(it.join()));
        self.threads.is_empty()
    }

    pub(crate) fn close(mut self) {
        self.setup.closing.ring();
        self.setup.helpers.close();
        wait::until(LAST_WAIT, || self.join_finished());
    }
}
