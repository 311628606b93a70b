//! Groups of processes that did not start together.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use byway_base::error::{Error, ErrorKind, Result};
use byway_base::thread::Locked;
use byway_engine::collective::digest;
use byway_engine::{GroupHandle, GroupId, Member, RankMap};
use byway_transport::AddressTable;

use super::World;
use crate::group::{Group, form_anew};
use crate::handle::{Handle, HandleKey};
use crate::settings::MAX_SIZE;

/// What a world needs to change its membership.
pub(super) struct Memberships {
    handle: Handle,
    key: HandleKey,
    /// It is locked for as long as one is being formed.
    table: Mutex<Arc<AddressTable>>,
}

impl Memberships {
    pub(super) fn new(address: Vec<u8>, key: &HandleKey, table: Arc<AddressTable>) -> Self {
        Self { handle: key.sign(address), key: key.clone(), table: Mutex::new(table) }
    }

    fn addresses(&self, handles: &[Handle]) -> Result<Vec<Vec<u8>>> {
        if handles.len() > MAX_SIZE {
            let text = format!("a group has up to {MAX_SIZE} ranks, not {}", handles.len());
            return Err(Error::new(ErrorKind::Limit, text));
        }
        let address = |(rank, handle)| {
            let text = || {
                format!(
                    "rank {rank}'s handle is from another job: its BYWAY_SECRET is not this process's"
                )
            };
            let refusal = || Error::new(ErrorKind::Rendezvous, text()).about(rank);
            self.key.address_in(handle).ok_or_else(refusal)
        };
        handles.iter().enumerate().map(address).collect()
    }
}

/// The ranks with these indices, each with its world's id for now.
pub(super) fn rank_map(table: &AddressTable, indices: &[usize]) -> RankMap {
    let hosts = table.hosts(indices.iter().copied());
    let members =
        indices.iter().zip(hosts).map(|(&rank, host)| Member { rank, id: GroupId::WORLD, host });
    RankMap::new(members.collect(), table.rank(), table.may_share_memory(indices))
}

impl World {
    /// What other processes need to [form](Self::form) a group with this one.
    pub fn handle(&self) -> Handle {
        self.memberships.handle.clone()
    }

    /// Forms a group of the processes whose handles these are, in this order. Each of them calls it with
    /// the same list, and no other need. So one call joins, leaves, replaces, merges and splits. Pairs
    /// that have met keep their connections and routes.
    ///
    /// From the call on, errors, routes and `byway status` number the ranks by their places in this list.
    /// Earlier groups go on working among ranks that live, and nothing of theirs reaches the new one. If it
    /// fails, it can be called again with any list.
    ///
    /// ```
    /// let [a, b] = [(); 2].map(|()| byway::World::builder().build_alone());
    /// let (a, b) = (a?, b?);
    /// let handles = [a.handle(), b.handle().to_string().parse()?];
    /// std::thread::scope(|scope| {
    ///     scope.spawn(|| b.form(&handles)?.barrier());
    ///     a.form(&handles)?.barrier()
    /// })?;
    /// # Ok::<(), byway::Error>(())
    /// ```
    pub fn form(&self, handles: &[Handle]) -> Result<Group> {
        self.form_within(handles, 0, self.timeout())
    }

    /// With a `tag` that all must give too, and a timeout that the group keeps.
    #[doc(hidden)]
    pub fn form_within(&self, handles: &[Handle], tag: u64, timeout: Duration) -> Result<Group> {
        self.check_rank(0)?;
        let addresses = self.memberships.addresses(handles)?;
        let (table, engine) = (self.memberships.table.locked(), self.group.handle().engine());
        let indices = {
            // A peer may dial as soon as the table has it.
            let mut engine = engine.lock();
            if engine.is_closed() {
                return Err(Error::closed());
            }
            table.set_members(&addresses).inspect(|indices| engine.note_members(indices))?
        };
        self.threads.locked().iter().for_each(|threads| threads.renumber());

        let stale =
            (0..indices.len()).find_map(|at| engine.peek().check_present(indices[at]).err());
        let mut hasher = blake3::Hasher::new();
        addresses.iter().for_each(|address| _ = hasher.update(address));
        let list =
            u64::from_le_bytes(*hasher.finalize().as_bytes().first_chunk().expect("it is longer"));
        let candidates =
            GroupHandle::of_candidates(engine.clone(), rank_map(&table, &indices), timeout);
        let group = form_anew(&candidates, "list of handles", digest([list, tag]))?;
        engine.worker().probe_members();
        // The first rank may have reached a member that this rank had already given up.
        stale.map_or(Ok(group), Err)
    }
}
