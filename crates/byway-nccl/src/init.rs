//! How communicators come to be.

use std::sync::Arc;

use byway::{Builder, Group, Reduction, front};

use crate::comm::{Comm, Membership, Working};
use crate::failure::{Failure, Result};
use crate::growth::{self, Bid, Meeting};
use crate::log::{self, Level};
use crate::{settings, threads};

#[derive(Clone)]
pub enum Origin {
    /// It has the rank, the size and the rendezvous.
    World(Box<Builder>),
    /// A color and a key.
    Split(Arc<Comm>, Option<u64>, i64),
    /// The ranks that stay.
    Shrink(Arc<Comm>, Vec<usize>),
    /// Which of the parent's growths it is, from 1.
    Grow(Arc<Comm>, u64, Option<Bid>),
    /// A rank that a growth adds, with its settings.
    Added(Box<Builder>, Meeting),
}

impl Origin {
    fn join(&self) -> Result<Option<Membership>> {
        let (parent, group) = match self {
            Origin::World(builder) => {
                // The world's own group could not be dropped before the communicators split from it.
                let world = Arc::new(Builder::clone(builder).build()?);
                return Ok(Some(Membership { group: world.duplicate()?, world }));
            }
            Origin::Added(builder, meeting) => {
                let world = Arc::new(Builder::clone(builder).build_alone()?);
                return Ok(Some(Membership { group: meeting.join(&world)?, world }));
            }
            Origin::Grow(parent, number, bid) => {
                let Membership { group, world } = parent.membership.get().expect("it was ready");
                (parent, Some(growth::grow(world, group, *number, bid.as_ref())?))
            }
            Origin::Split(parent, color, key) => (parent, split(parent, *color, *key)?),
            Origin::Shrink(parent, ranks) => {
                parent.drain()?;
                (parent, Some(parent.group()?.subgroup(ranks)?))
            }
        };
        let world = parent.membership.get().expect("it has had a group").world.clone();
        Ok(group.map(|group| Membership { group, world }))
    }
}

pub struct Init {
    /// `None` for a rank that takes part in a split and joins nothing.
    pub comm: Option<Arc<Comm>>,
    pub origin: Origin,
}

impl Init {
    fn parent(&self) -> Option<&Arc<Comm>> {
        match &self.origin {
            Origin::World(_) | Origin::Added(..) => None,
            Origin::Split(parent, ..) | Origin::Shrink(parent, _) | Origin::Grow(parent, ..) => {
                Some(parent)
            }
        }
    }

    /// The parent, if the program asks that how it goes. A growth is only the new communicator's business.
    fn asked_parent(&self) -> Option<&Arc<Comm>> {
        self.parent().filter(|_| !matches!(self.origin, Origin::Grow(..)))
    }

    fn blocks(&self) -> bool {
        self.asked_parent().or(self.comm.as_ref()).is_none_or(|comm| comm.config().blocks())
    }

    fn run(&self) -> Result {
        // Nothing interrupts a rendezvous, so an abort leaves it to end by itself.
        let origin = self.origin.clone();
        let is_wanted = || self.comm.iter().chain(self.parent()).try_for_each(|it| it.unaborted());
        let met = threads::as_long_as(is_wanted, move || origin.join())?;
        let (Some(membership), Some(comm)) = (met, &self.comm) else { return Ok(()) };
        if let Some(most) = comm.config().max_ctas() {
            front::limit_blocks(&membership.group, most);
        }
        membership.group.set_name(&comm.config().name());
        comm.membership.get_or_init(|| membership);
        let group = comm.running()?;
        // The ranks' settings may differ, as between a trainer and an inference server.
        let mut all_wait = [u8::from(settings::connects_at_first_use())];
        group.all_reduce(&mut all_wait, Reduction::Min)?;
        match all_wait {
            [0] => front::set_up_streams(group, comm.context)?,
            _ => front::open_streams(group, comm.context)?,
        }
        let (handle, rank, size, gpu) =
            (comm.handle, group.rank(), group.size(), comm.context.ordinal());
        let known_as = group.world_ranks()[rank];
        let limit = front::block_limit(group).map(|it| format!(", with maxCTAs {it}"));
        let limit = limit.unwrap_or_default();
        log::say(
            Level::Info,
            format_args!(
                "communicator {handle:#x} is rank {rank} of {size}, on GPU {gpu}{limit}; routes and errors call it rank {known_as}"
            ),
        );
        Ok(())
    }
}

fn split(parent: &Comm, color: Option<u64>, key: i64) -> Result<Option<Group>> {
    let group = parent.group()?;
    // A revoked group may run no collective any more, but a new one of the same ranks can.
    let fresh = parent.is_revoked().then(|| group.subgroup(&Vec::from_iter(0..group.size())));
    Ok(fresh.transpose()?.as_ref().unwrap_or(group).split(color, key)?)
}

/// Makes the communicators all at once, but those of one parent in turn.
pub fn run(inits: Vec<Init>) -> Result {
    let in_background = !inits.iter().any(Init::blocks);
    let comms = inits.iter().flat_map(|it| it.comm.iter().chain(it.asked_parent()));
    let working: Vec<_> = comms.map(|comm| Working::on(comm, in_background)).collect();
    let mut families: Vec<Vec<Init>> = Vec::new();
    for init in inits {
        let parent = |init: &Init| init.parent().map(|parent| parent.handle);
        match families
            .iter_mut()
            .find(|it| parent(&it[0]).is_some() && parent(&it[0]) == parent(&init))
        {
            Some(family) => family.push(init),
            None => families.push(vec![init]),
        }
    }
    let initialise = move |init: &Init| {
        let told = init.comm.iter().chain(init.asked_parent().filter(|_| in_background));
        crate::failure::shielded(|| init.run())
            .inspect_err(|why| told.for_each(|comm| comm.fail(why)))
    };
    let all = move || {
        let _working = working;
        threads::each(&families, |family| family.iter().map(initialise).fold(Ok(()), Result::and))
    };
    match in_background {
        true => threads::detach(|| drop(all())).and(Err(Failure::in_progress())),
        false => all(),
    }
}
