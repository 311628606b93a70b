//! All that the transport knows of one peer, from its first use until it is gone.

mod links;
mod routes;

use std::sync::Arc;

use byway_base::error::{Error, Result};
use byway_proto::frame::{Goodbye, Side};
use byway_proto::route::Sites;

pub use routes::StreamAccess;

use crate::connection::Connection;
use crate::counters::{Counters, Tally};
use crate::paths::{PATH_COUNT, Path, PathSet};
use crate::worker::{Command, Worker};
use routes::RouteEntry;

pub struct Pair {
    /// It outlasts the peer until its owner has [released](Self::release) it.
    connection: Option<Box<Connection>>,
    gone: Option<Error>,
    is_dialled: bool,
    /// The table of proofs: for each pair of memories, how each path has fared.
    routes: Vec<RouteEntry>,
    /// Either rank is in strict mode.
    is_strict: bool,
    /// This rank speaks for the pair: it leads, or the two are on different hosts.
    warns: bool,
    /// By path.
    tally: [Tally; PATH_COUNT],
    peer: usize,
    worker: Arc<Worker>,
}

impl Pair {
    pub fn new(worker: &Arc<Worker>, peer: usize) -> Self {
        let (connection, gone, is_dialled, routes, is_strict, warns, tally) = Default::default();
        Self {
            connection,
            gone,
            is_dialled,
            routes,
            is_strict,
            warns,
            tally,
            peer,
            worker: worker.clone(),
        }
    }

    /// This rank and the peer, by the numbers that users see.
    fn ranks(&self) -> [usize; 2] {
        [self.worker.rank(), self.peer].map(|rank| self.worker.shown(rank))
    }

    fn is_loopback(&self) -> bool {
        self.peer == self.worker.rank()
    }

    #[inline(always)]
    pub fn connection(&mut self) -> Option<&mut Connection> {
        self.connection.as_deref_mut()
    }

    #[inline(always)]
    pub fn is_connected(&self) -> bool {
        self.connection.is_some()
    }

    /// Whether users' messages may go: the host route is known, and the peer is there.
    pub fn is_open(&self) -> bool {
        self.is_connected()
            && self.gone.is_none()
            && (self.is_loopback() || self.ranking(Sites::HOST).is_some())
    }

    #[inline(always)]
    pub fn is_dialled(&self) -> bool {
        self.is_dialled
    }

    /// Why nothing more can be exchanged with the peer.
    #[inline(always)]
    pub fn gone(&self) -> Option<&Error> {
        self.gone.as_ref()
    }

    #[inline]
    pub fn check_present(&self) -> Result<()> {
        self.gone.clone().map_or(Ok(()), Err)
    }

    /// Sees to it that the pair will be connected. A rank is connected to itself at once.
    pub fn dial(&mut self) {
        match std::mem::replace(&mut self.is_dialled, true) {
            true => {}
            false if self.is_loopback() => {
                self.connection =
                    Some(Box::new(Connection::loopback(self.worker.copies(), self.peer)))
            }
            false => self.worker.command(Command::Dial(self.peer)),
        }
    }

    /// Watches for the exit of a peer that has not been dialled. The pair is then [wanted](crate::PeerEvent::Wanted).
    pub fn watch(&self) {
        self.worker.command(Command::Watch(self.peer));
    }

    /// Says goodbye to a peer that has no connection. That is then [reported](crate::PeerEvent::GoodbyeSaid).
    pub fn say_goodbye(&self, goodbye: Goodbye) {
        self.worker.command(Command::SayGoodbye(self.peer, goodbye));
    }

    /// Takes over a connection whose wire has been proved.
    pub(crate) fn connect(
        &mut self,
        mut connection: Connection,
        is_strict: bool,
        warns: bool,
    ) -> Result<()> {
        self.check_present()?;
        connection.watch(&self.worker.watch(self.peer))?;
        self.entry(Sites::HOST);
        (self.is_strict, self.warns, self.is_dialled) = (is_strict, warns, true);
        self.connection = Some(Box::new(connection));
        Ok(())
    }

    /// Nothing more is exchanged with the peer.
    pub fn set_gone(&mut self, error: Error) {
        if std::mem::replace(&mut self.is_dialled, true) && !self.is_loopback() {
            self.worker.command(Command::Forget(self.peer));
        }
        self.gone = Some(error);
    }

    /// After [`set_gone`](Self::set_gone), ends the wire and the rails. The movers stay, for what they may still be touching.
    pub fn disconnect(&mut self) {
        let watch = self.worker.watch(self.peer);
        self.connection().into_iter().for_each(|connection| connection.close(&watch));
    }

    /// Drops the connection and its movers, once no fence needs them.
    pub fn release(&mut self) {
        self.connection = None;
    }

    /// Frees what is known of the routes, if it has been released.
    pub fn forget_routes(&mut self) {
        if self.gone.is_some() && self.connection.is_none() {
            self.routes = Vec::new();
        }
    }

    /// Counts the bytes of a user's message.
    #[inline(always)]
    pub fn count(&mut self, path: Path, side: Side, len: usize) {
        let tally = &mut self.tally[path as usize];
        *(if side == Side::Sender { &mut tally.sent } else { &mut tally.received }) += len as u64;
    }

    pub fn counters(&self) -> impl Iterator<Item = Counters> {
        let peer = self.worker.shown(self.peer);
        PathSet::all().iter().filter_map(move |path| self.tally[path as usize].show(peer, path))
    }
}
