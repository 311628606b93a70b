//! A process group's share of a world.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use byway::{Error, ErrorKind, Group, Result, front};
use byway_base::thread::Locked;
use byway_sys::os::Process;
use pyo3::prelude::*;

use crate::interrupt::raise_later;
use crate::raw_group::session::{Role, Session};

type Members = Arc<Mutex<Vec<Weak<Member>>>>;

/// Closes the world when its last process group has gone.
struct SharedWorld {
    session: Arc<Session>,
    members: Members,
    /// The latest that any of them has met.
    death: Mutex<Option<Error>>,
    /// The last to leave did so because something had gone wrong.
    has_failed: AtomicBool,
}

impl Drop for SharedWorld {
    fn drop(&mut self) {
        let close =
            |py: Python| self.session.close(py, Some(self.has_failed.load(Relaxed))).map(drop);
        Python::try_attach(|py| close(py).unwrap_or_else(raise_later));
    }
}

pub struct Member {
    // Declared first, so that it ends before the world.
    pub group: Group,
    shared: Arc<SharedWorld>,
    /// The calls that are putting work on a stream, and may be waiting for other ranks to set it up.
    enqueuing: AtomicUsize,
}

impl Member {
    pub fn first(session: Arc<Session>, group: Group) -> std::io::Result<Arc<Self>> {
        let (members, is_rpc) = (Members::default(), session.role == Role::Rpc);
        let watched = members.clone();
        // An agent fails its own calls instead, and goes on serving.
        session.watch_for_interrupts(move || {
            let members = watched.locked().clone();
            members
                .iter()
                .filter(|_| !is_rpc)
                .filter_map(Weak::upgrade)
                .for_each(|it| it.interrupt());
        })?;
        let (death, has_failed) = Default::default();
        Ok(Self::new(group, Arc::new(SharedWorld { session, members, death, has_failed })))
    }

    fn new(group: Group, shared: Arc<SharedWorld>) -> Arc<Self> {
        let new = Arc::new(Self { group, shared, enqueuing: AtomicUsize::new(0) });
        let mut members = new.shared.members.locked();
        members.retain(|member| member.strong_count() > 0);
        members.push(Arc::downgrade(&new));
        drop(members);
        new
    }

    /// No process group's failure touches its making, so survivors can go on.
    pub fn subgroup(&self, ranks: &[usize], timeout: Duration) -> Result<Arc<Self>> {
        Ok(Self::new(self.group.subgroup_within(ranks, timeout)?, self.shared.clone()))
    }

    /// A group of the same world, from handles. It may take as long as the first of the `timeouts`, and the
    /// group's operations as long as the second.
    pub fn form(
        &self,
        handles: &[impl AsRef<str>],
        tag: u64,
        timeouts: [Duration; 2],
    ) -> Result<Arc<Self>> {
        let session = &self.shared.session;
        let formed = session.world.form_within(&front::read_handles(handles)?, tag, timeouts[0]);
        // Whoever has listed a rank takes it for alive.
        let is_missed = formed.as_ref().is_err_and(|it| it.kind() == ErrorKind::PeerGone);
        session.may_have_given_up.fetch_or(is_missed, Relaxed);
        let mut group = formed?;
        front::set_group_timeout(&mut group, timeouts[1]);
        // The new group has recovered from any earlier death.
        *self.shared.death.locked() = None;
        Ok(Self::new(group, self.shared.clone()))
    }

    pub fn is_rpc(&self) -> bool {
        self.shared.session.role == Role::Rpc
    }

    pub fn enqueue<T>(&self, call: impl FnOnce() -> T) -> T {
        self.enqueuing.fetch_add(1, Relaxed);
        let result = call();
        self.enqueuing.fetch_sub(1, Relaxed);
        result
    }

    /// Ends whatever the main thread may be waiting for.
    fn interrupt(&self) {
        // A thread that waits for a GPU may spin. One that waits for a future sleeps.
        let is_asleep = || Process(std::process::id() as i32).is_asleep();
        if self.enqueuing.load(Relaxed) > 0
            || front::is_enqueued(&self.group, true)
            || (front::is_busy(&self.group) && is_asleep())
        {
            self.group.abort();
        }
    }

    /// A death ends the group's messages too, so that a rank which waits for a survivor hears of it.
    pub fn note(&self, error: &Error) {
        if error.kind() == ErrorKind::Timeout {
            self.shared.session.may_have_given_up.store(true, Relaxed);
        }
        let is_member = |rank| self.group.world_ranks().contains(&rank);
        let is_death = error.kind() == ErrorKind::PeerGone && error.rank().is_some_and(is_member);
        if is_death && !self.is_rpc() {
            *self.shared.death.locked() = Some(error.clone());
            front::abort_because(&self.group, error.clone());
        }
    }

    /// If it has `failed` after a death, the members of every group are told of that rather than of
    /// this rank's leaving.
    pub fn leave(&self, failed: bool) {
        self.shared.has_failed.store(failed, Relaxed);
        let death = self.shared.death.locked().clone();
        if let Some(error) = death.filter(|_| failed) {
            front::abort_because(&self.group, error);
        }
    }
}
