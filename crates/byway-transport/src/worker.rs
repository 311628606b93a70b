//! What an endpoint's thread, its pairs and their owner share.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::time::Duration;

use byway_base::doorbell::Doorbell;
use byway_base::error::{Error, Result};
use byway_base::log::Log;
use byway_base::thread::Locked;
use byway_proto::frame::Goodbye;
use byway_proto::route::{Site, Sites};
use byway_sys::cuda::Context;

use crate::memory::CopyQueue;
use crate::numbering::Numbering;
use crate::observer::Observer;
use crate::paths::PathSet;
use crate::paths::tcp::LinkEvent;
use crate::poller::{Poller, Watch};

/// Work that may block, which a pair leaves to the endpoint's thread.
pub(crate) enum Command {
    /// Connect to this peer and prove the host route.
    Dial(usize),
    /// Count a link's event, and replace the link if it has ended.
    OnLinkEvent {
        peer: usize,
        link: u32,
        event: LinkEvent,
    },
    /// Notice the end of this peer, without setting the pair up.
    Watch(usize),
    /// Tell this peer, which has no connection, of this rank's end.
    SayGoodbye(usize, Goodbye),
    /// This peer is gone.
    Forget(usize),
    /// Prove a GPU route. After attempt 0, prove these dead paths of any route again.
    Prove {
        peer: usize,
        sites: Sites,
        attempt: u32,
        dead: PathSet,
    },
    /// Find out whether a new membership can dial this rank.
    ProbeMembers,
    /// More RDMA devices may have been opened.
    WatchPorts,
    /// The observer wants a turn.
    Observe,
    Close,
}

pub struct Worker {
    rank: usize,
    numbering: Numbering,
    log: Log,
    poller: Arc<Poller>,
    copies: CopyQueue,
    commands: Mutex<Vec<Command>>,
    has_commands: Doorbell,
    /// The context last used on each GPU.
    contexts: Mutex<Vec<&'static Context>>,
    observer: OnceLock<Weak<dyn Observer>>,
}

impl Worker {
    /// `rank` is this end's own index in its table of addresses, and `numbering` is that table's.
    pub fn new(rank: usize, numbering: Numbering, log: Log) -> Result<Arc<Self>> {
        let (poller, has_commands) = (Arc::new(Poller::new()?), Doorbell::new()?);
        let (copies, (commands, contexts, observer)) =
            (CopyQueue::new(poller.clone()), Default::default());
        Ok(Arc::new(Self {
            rank,
            numbering,
            log,
            poller,
            copies,
            commands,
            has_commands,
            contexts,
            observer,
        }))
    }

    #[inline(always)]
    pub fn rank(&self) -> usize {
        self.rank
    }

    pub fn numbering(&self) -> &Numbering {
        &self.numbering
    }

    /// The [number](Numbering) by which users know a rank.
    pub fn shown(&self, rank: usize) -> usize {
        self.numbering.shown(rank)
    }

    /// Finds out whether the members of a new membership can dial this rank. Call it once they all have
    /// each other's handles.
    pub fn probe_members(&self) {
        self.command(Command::ProbeMembers);
    }

    pub fn log(&self) -> &Log {
        &self.log
    }

    pub fn poller(&self) -> &Poller {
        &self.poller
    }

    #[inline(always)]
    pub fn copies(&self) -> &CopyQueue {
        &self.copies
    }

    /// It must come before the endpoint's start.
    pub fn set_observer(&self, observer: Weak<dyn Observer>) {
        self.observer.get_or_init(|| observer);
    }

    pub fn observer(&self) -> Option<Arc<dyn Observer>> {
        self.observer.get()?.upgrade()
    }

    /// Has the endpoint's thread give the observer a [turn](Observer::take_turn).
    pub fn wake_observer(&self) {
        self.command(Command::Observe);
    }

    /// The error of a wait that has timed out `after` so long, with who held it up if that is known.
    #[cold]
    pub fn explained(&self, error: Error, after: Duration) -> Error {
        match self.observer().and_then(|observer| observer.explain(after)) {
            Some(finding) => error.reworded(format!("{error}. {finding}")),
            None => error,
        }
    }

    /// Has proofs for this GPU use this context.
    pub fn use_context(&self, context: &'static Context) {
        let mut contexts = self.contexts.locked();
        contexts.retain(|known| known.ordinal() != context.ordinal());
        contexts.push(context);
    }

    /// Ends the endpoint's thread.
    pub fn close(&self) {
        self.command(Command::Close);
    }

    pub(crate) fn context_at(&self, site: Site) -> Option<&'static Context> {
        self.contexts.locked().iter().copied().find(|it| Some(it.ordinal()) == site.ordinal())
    }

    pub(crate) fn watch(&self, peer: usize) -> Watch {
        Watch::new(&self.poller, peer)
    }

    pub(crate) fn command(&self, command: Command) {
        self.commands.locked().push(command);
        self.has_commands.ring();
    }

    pub(crate) fn take_commands(&self) -> Vec<Command> {
        self.has_commands.clear();
        std::mem::take(&mut self.commands.locked())
    }

    /// It is readable while there are commands.
    pub(crate) fn commands_descriptor(&self) -> BorrowedFd<'_> {
        self.has_commands.as_fd()
    }
}
