//! What a front asks about a group's memory and launches.

use byway_base::thread::Locked;

use super::Streams;
use super::local::LocalCollectives;
use super::mesh::MeshCollectives;
use super::pair::{Pair, Purpose};
use super::sync_page::SyncPage;
use crate::connection::GpuConnection;
use crate::kernels::Batch;

impl Streams {
    fn mesh(&self) -> Option<&MeshCollectives> {
        self.core.local()?.mesh()
    }

    /// The GPU connections of the pairs and of the sync page.
    fn connections(&self) -> impl Iterator<Item = &GpuConnection> {
        let pairs = self.core.pairs.iter().map(Pair::connection);
        pairs.chain(self.core.sync_page().map(SyncPage::connection))
    }

    /// The GPU memory that the group has allocated on this rank.
    pub fn gpu_bytes(&self) -> usize {
        let staging: usize = self.connections().map(GpuConnection::gpu_bytes).sum();
        let scratch: usize = self.scratch.locked().iter().map(|(_, it)| it.gpu_bytes()).sum();
        let mesh = self.mesh().map_or(0, MeshCollectives::gpu_bytes);
        staging + scratch + mesh + self.core.device.gpu_bytes()
    }

    /// Whether this rank takes turns on its GPU with another process of the group, as far as it has met them.
    pub fn takes_turns(&self) -> bool {
        self.connections().any(GpuConnection::takes_turns)
    }

    /// Whether a collective with even counts has nothing to set up, and is one launch whatever its size.
    pub fn is_collective_one_launch(&self) -> bool {
        self.core.local().is_some_and(LocalCollectives::is_whole_group)
            && self.mesh().is_some_and(MeshCollectives::is_ready)
    }

    /// The same for a batch that has a message with each of these members.
    pub fn is_batch_one_launch(&self, members: &[usize]) -> bool {
        let own = self.core.group().own();
        let others = || members.iter().filter(|&&member| member != own);
        let is_wide =
            |&member| self.core.pairs.get(member, Purpose::Messages).is_some_and(Pair::is_wide);
        // A send to itself and its receive are the one copy that the kernel can make.
        members.len() - others().count() <= 2
            && Batch::has_room(others().count(), members.len())
            && others().all(is_wide)
    }
}
