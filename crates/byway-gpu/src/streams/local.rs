//! How the ranks of one host run their collectives, if they can share memory. In a group of several hosts
//! they do so only as a mesh, and for their parts of reductions.

use byway_base::error::Result;
use byway_engine::collective::Call;
use byway_sys::cuda;

use super::direct::DirectCollectives;
use super::mesh::MeshCollectives;
use super::sync_page::{LEFT, SyncPage, slot};
use super::traffic::Traffic;
use crate::connection::{self, Peer, SetupExchange};
use crate::device::Device;
use crate::kernels::{Enqueuer, MEMBERS};
use crate::page::Page;

pub(super) struct LocalCollectives {
    /// Their places in the group.
    members: Vec<usize>,
    peers: Vec<Peer>,
    is_whole_group: bool,
    kind: Kind,
}

enum Kind {
    /// Every rank has a GPU to itself.
    Mesh(Box<MeshCollectives>),
    Direct(Box<DirectCollectives>),
}

impl LocalCollectives {
    pub(super) fn open(device: &Device) -> Result<Option<Self>> {
        let group = device.group();
        let members = group.rank_map().placement().node_of(group.own()).to_vec();
        let (size, is_whole_group) = (members.len(), members.len() == group.size());
        if !(2..=MEMBERS).contains(&size) {
            return Ok(None);
        }
        let peers = SetupExchange::new(group, &members, 0).all_gather(Peer::of(device)?)?;
        let gpus = connection::gpus(&peers);
        let kind = if (1..size).all(|at| !gpus[..at].contains(&gpus[at])) {
            MeshCollectives::open(device, &members)?.map(|it| Kind::Mesh(it.into()))
        } else if is_whole_group {
            SyncPage::open(device)?.map(|it| Kind::Direct(DirectCollectives::new(it).into()))
        } else {
            None
        };
        Ok(kind.map(|kind| Self { members, peers, is_whole_group, kind }))
    }

    pub(super) fn is_whole_group(&self) -> bool {
        self.is_whole_group
    }

    pub(super) fn members(&self) -> &[usize] {
        &self.members
    }

    /// Each member, with the word of the page that says whether it has dropped the group.
    pub(super) fn departures(&self) -> impl Iterator<Item = (usize, usize)> {
        self.members.iter().enumerate().map(|(at, &member)| (member, slot(at) + LEFT))
    }

    pub(super) fn peers(&self) -> &[Peer] {
        &self.peers
    }

    pub(super) fn mesh(&self) -> Option<&MeshCollectives> {
        if let Kind::Mesh(mesh) = &self.kind { Some(mesh) } else { None }
    }

    pub(super) fn direct(&self) -> Option<&DirectCollectives> {
        if let Kind::Direct(direct) = &self.kind { Some(direct) } else { None }
    }

    pub(super) fn sync_page(&self) -> Option<&SyncPage> {
        self.direct().map(DirectCollectives::page)
    }

    /// It has the abort flag that all share, and a slot for each, as a [sync page](SyncPage) does.
    pub(super) fn page(&self) -> &Page {
        match &self.kind {
            Kind::Mesh(mesh) => mesh.connection().page(),
            Kind::Direct(direct) => direct.page(),
        }
    }

    /// Enqueues a call of the whole group, whose counts all ranks know.
    pub(super) fn enqueue(
        &self,
        device: &Device,
        out: &mut Enqueuer,
        call: &Call,
        ending: Vec<(u64, u64)>,
        traffic: &mut Traffic,
    ) -> cuda::Result<()> {
        match &self.kind {
            Kind::Mesh(mesh) => mesh.enqueue(out, call, &ending, traffic),
            Kind::Direct(direct) => direct.enqueue(device, out, call, ending, traffic),
        }
    }
}
