//! A process group's share of a world.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use byway::{Error, ErrorKind, Group, Result, front};

use crate::session::Session;

/// Closes the world when its last process group has gone.
struct Tenancy {
    session: Arc<Session>,
    shares_fate: bool,
    /// The latest that any of them has met.
    death: Mutex<Option<Error>>,
}

impl Drop for Tenancy {
    fn drop(&mut self) {
        self.session.closed.store(true, Relaxed);
        self.session.world.close();
    }
}

pub struct Member {
    // Declared first, so that it ends before the world.
    pub group: Group,
    tenancy: Arc<Tenancy>,
    /// It has received from any rank, so any rank's death may leave it waiting.
    pub hears_all: AtomicBool,
}

impl Member {
    pub fn first(session: Arc<Session>, shares_fate: bool) -> Result<Self> {
        let mut group = session.world.duplicate()?;
        front::guard_results(&mut group);
        let tenancy = Arc::new(Tenancy { session, shares_fate, death: Mutex::default() });
        Ok(Self { group, tenancy, hears_all: false.into() })
    }

    /// It is made of the world, which no process group's failure touches, so survivors can go on.
    pub fn subgroup(&self, ranks: &[usize], timeout: Duration) -> Result<Self> {
        let in_world = self.group.world_ranks();
        let ranks: Vec<_> =
            ranks.iter().map(|&it| *in_world.get(it).unwrap_or(&usize::MAX)).collect();
        let mut group = self.tenancy.session.world.subgroup_within(&ranks, timeout)?;
        front::guard_results(&mut group);
        Ok(Self { group, tenancy: self.tenancy.clone(), hears_all: false.into() })
    }

    /// A death ends the group's messages too, so that a rank which waits for a survivor hears of it.
    pub fn note(&self, error: &Error) {
        let is_member = |rank| self.group.world_ranks().contains(&rank);
        let is_death = error.kind() == ErrorKind::PeerGone && error.rank().is_some_and(is_member);
        if is_death && self.tenancy.shares_fate {
            *self.tenancy.death.lock().unwrap_or_else(PoisonError::into_inner) =
                Some(error.clone());
            front::abort_because(&self.group, error.clone());
        }
    }

    /// For a wait that is taking a while. Its operation may not name the rank that it depends on.
    pub fn look_for_deaths(&self) {
        if self.tenancy.shares_fate
            && let Some(error) = front::death_in(&self.group, self.hears_all.load(Relaxed))
        {
            self.note(&error);
        }
    }

    /// After a death, the members of every group are told of that rather than of this rank's leaving.
    pub fn forsake(&self) {
        let death = self.tenancy.death.lock().unwrap_or_else(PoisonError::into_inner).clone();
        if let Some(error) = death {
            front::abort_because(&self.group, error);
        }
    }
}
