//! Communicators.

mod forming;
mod messages;

use std::ops::Range;

use crate::context::{Context, Groups, Job, Membership};
use crate::ensure;
use crate::error::{Class, Result};
use crate::group::{Group, Likeness};
use crate::reference::Ref;
use crate::topology::Topology;
pub use messages::{Message, Mode};

/// A clone is the same communicator. Dropping the last one waits for nobody.
#[derive(Clone)]
pub struct Comm(Ref<Context>);

impl Comm {
    /// It is never freed. `None` stands for the world's own group.
    pub(crate) fn predefined(job: Job, main: Option<byway::Group>) -> Self {
        let membership = Membership::new(main.as_ref().unwrap_or(job.world), None, None);
        Self(Ref::leak(Context::new(job, membership, Some(Groups { main, internal: None }))))
    }

    #[inline(always)]
    pub(crate) fn context(&self) -> &Ref<Context> {
        &self.0
    }

    #[inline(always)]
    pub fn rank(&self) -> usize {
        self.0.membership().rank
    }

    /// Of this rank's side.
    #[inline(always)]
    pub fn size(&self) -> usize {
        self.0.membership().local.len()
    }

    /// The ranks that it can send to.
    #[inline(always)]
    pub fn peers(&self) -> usize {
        self.0.membership().remote.len()
    }

    #[inline(always)]
    pub fn is_inter(&self) -> bool {
        self.0.membership().is_inter()
    }

    pub fn check_inter(&self, is_inter: bool) -> Result {
        let kind = if is_inter { "an intercommunicator" } else { "an intracommunicator" };
        ensure!(self.is_inter() == is_inter, Comm, "this call needs {kind}");
        Ok(())
    }

    fn members(&self, places: &Range<usize>) -> Group {
        self.0.membership().all.world_ranks()[places.clone()].iter().copied().collect()
    }

    pub fn group(&self) -> Group {
        self.members(&self.0.membership().local)
    }

    /// The group of its [`peers`](Self::peers).
    pub fn remote_group(&self) -> Group {
        self.members(&self.0.membership().remote)
    }

    /// Of their groups.
    pub fn compare(&self, other: &Self) -> Likeness {
        self.group().compare(&other.group()).max(self.remote_group().compare(&other.remote_group()))
    }

    pub fn topology(&self) -> Option<&Topology> {
        self.0.membership().topology.as_ref()
    }

    /// The numbers of ranks that a neighbourhood collective receives from, and sends to.
    pub fn degrees(&self) -> Result<[usize; 2]> {
        let topology = self
            .topology()
            .ok_or_else(|| Class::Topology.because("the communicator has no topology"))?;
        Ok(topology.neighbours(self.rank()).map(|it| it.len()))
    }

    /// Gives the name by which `byway status` calls it.
    pub fn set_name(&self, name: &str) {
        self.0.main().into_iter().chain(self.0.internal()).for_each(|group| group.set_name(name));
    }

    /// A peer's place among all the members.
    #[inline(always)]
    pub(crate) fn place_of(&self, rank: usize) -> Result<usize> {
        let remote = &self.0.membership().remote;
        ensure!(
            rank < remote.len(),
            Rank,
            "there is no rank {rank}: the communicator has {}",
            remote.len()
        );
        Ok(remote.start + rank)
    }
}
