//! Everything about a pair that may block: connecting, proving its paths, agreeing on its routes.
//!
//! One thread makes the connections, and makes them anew when they break. Each pair then gets a short-lived thread for its host route,
//! and another for each GPU route. These wait for the peer as long as it takes, since the user's
//! operations have timeouts of their own; only a proof itself has a deadline.

mod card;
mod channel;
mod connect;
mod deadline;
mod doors;
mod gpu_route;
mod helper;
mod host_route;
mod lane;
mod rails;
mod revival;
mod slowness;
pub(crate) mod specimen;
mod talks;
mod trial;

use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use byway_proto::route::Sites;

pub(crate) use card::Roster;
pub(crate) use doors::Doors;
pub use helper::serve_gpu_proof;

use crate::clock::Instant;
use crate::engine::{Order, Shared};
use crate::error::{Error, ErrorKind, Result};
use connect::{Connector, Purpose};
use trial::Trial;

/// How long closing waits for a proof that is inside a driver call.
const LAST_WAIT: Duration = Duration::from_secs(10);

pub(crate) fn spawn(name: &str, body: impl FnOnce() + Send + 'static) -> Result<JoinHandle<()>> {
    const STACK: usize = 2 << 20;
    let thread = std::thread::Builder::new().name(name.into());
    let spawned = crate::memory::with_room(STACK, || thread.spawn(body))?;
    spawned
        .map_err(|error| Error::new(ErrorKind::System, format!("cannot start a thread: {error}")))
}

/// The connecting thread. It returns when the world has closed.
pub(crate) fn run(doors: Doors, roster: Roster, shared: Arc<Shared>) {
    let orders = roster.orders.clone();
    let crew = Crew { roster: Arc::new(roster), shared, threads: Vec::new() };
    let mut connector = Connector::new(doors, crew);
    'open: loop {
        for order in orders.take() {
            match order {
                Order::Dial(peer) => connector.dial(peer),
                Order::Mishap { peer, link, mishap } => connector.on_mishap(peer, link, mishap),
                Order::Watch(peer) => connector.greet(peer, Purpose::Watch),
                Order::SayGoodbye(peer, farewell) => {
                    connector.greet(peer, Purpose::Goodbye(farewell))
                }
                Order::Forget(peer) => connector.forget(peer),
                Order::Prove { peer, sites, context } => {
                    connector.scene.crew.start(peer, sites, move |roster, shared| {
                        gpu_route::prove(roster, shared, peer, sites, context)
                    });
                }
                Order::Revive { peer, sites, context, paths, attempt } => {
                    connector.scene.crew.start(peer, sites, move |roster, shared| {
                        let trial = Trial::new(roster, shared, peer, sites).repeated(attempt);
                        revival::prove(trial, sites, context, paths)
                    });
                }
                Order::Close => break 'open,
            }
        }
        connector.turn(&*orders);
    }
    let crew = connector.close();
    crew.roster.closing.ring();
    let deadline = Instant::now() + LAST_WAIT;
    for thread in crew.threads {
        while !thread.is_finished() && Instant::now() < deadline {
            std::thread::sleep(Duration::from_micros(200));
        }
        if thread.is_finished() {
            let _ = thread.join();
        }
    }
}

/// The threads that are proving routes.
struct Crew {
    roster: Arc<Roster>,
    shared: Arc<Shared>,
    threads: Vec<JoinHandle<()>>,
}

impl Crew {
    fn roster(&self) -> &Roster {
        &self.roster
    }

    fn shared(&self) -> &Shared {
        &self.shared
    }

    /// Runs a proof that ends by setting its route. If it cannot, the pair is lost.
    fn start(
        &mut self,
        peer: usize,
        sites: Sites,
        prove: impl FnOnce(&Roster, &Shared) -> Result<()> + Send + 'static,
    ) {
        for thread in self.threads.extract_if(.., |thread| thread.is_finished()) {
            let _ = thread.join();
        }
        let (roster, shared) = (self.roster.clone(), self.shared.clone());
        let thread = spawn("byway-prove", move || {
            if let Err(error) = prove(&roster, &shared) {
                shared.lock().abandon_proof(peer, sites, error);
            }
        });
        match thread {
            Ok(thread) => self.threads.push(thread),
            Err(error) => self.shared.lock().abandon_proof(peer, sites, error),
        }
    }
}
