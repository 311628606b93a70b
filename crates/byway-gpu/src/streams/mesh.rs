//! Enqueues a collective between separate GPUs: one kernel, whose [shape](byway_proto::stream::Shape) was
//! chosen at the set-up.

use std::sync::OnceLock;

use byway_base::error::Result;
use byway_engine::collective::Call;
use byway_proto::collective::Task;
use byway_proto::stream::{Mesh, Plan, Shape, Shapes};
use byway_sys::cuda;

use super::marks::{MARK_LEN, Mark};
use super::sync_page::{ABORT, slot};
use super::traffic::Traffic;
use crate::connection::MeshConnection;
use crate::device::{self, Device, setup_error};
use crate::kernels::mesh::{Collective, STATE_LEN};
use crate::kernels::{Arithmetic, Enqueuer, MEMBERS, Watch};
use crate::page::Scratch;

/// The page begins like a sync page. Then each rank has a mark for each other.
const fn mark(rank: usize, awaited: usize) -> usize {
    slot(MEMBERS) + (rank * MEMBERS + awaited) * MARK_LEN
}

pub(super) struct MeshCollectives {
    /// Its ranks' places in the group.
    members: Vec<usize>,
    connection: MeshConnection,
    /// The kernels' own, and a spare for those that involve no other rank.
    state: Scratch,
    blank: Collective,
    shapes: OnceLock<Shapes>,
}

impl MeshCollectives {
    /// `None` if the ranks cannot share memory. Otherwise it has yet to get its shapes.
    pub(super) fn open(device: &Device, members: &[usize]) -> Result<Option<Self>> {
        let state = Scratch::zeroed(device.context(), 2 * STATE_LEN).map_err(setup_error)?;
        let Some(connection) = MeshConnection::open(device, members, mark(MEMBERS, 0))? else {
            return Ok(None);
        };
        let (status, page) = (device.status(), connection.page());
        let watch = Watch {
            abort_flags: [status.address(device::ABORT), page.address(ABORT)],
            marks: page.address(mark(connection.mailboxes().own, 0)),
        };
        let evidence = status.address(device::evidence(device::MESH));
        let words = [state.address(), device.has_failed(), evidence];
        let blank = Collective::new(connection.mailboxes(), watch, words);
        Ok(Some(Self {
            members: members.into(),
            connection,
            state,
            blank,
            shapes: OnceLock::new(),
        }))
    }

    pub(super) fn members(&self) -> &[usize] {
        &self.members
    }

    pub(super) fn connection(&self) -> &MeshConnection {
        &self.connection
    }

    pub(super) fn gpu_bytes(&self) -> usize {
        self.connection.gpu_bytes() + self.state.gpu_bytes()
    }

    pub(super) fn planner(&self) -> Mesh {
        let mailboxes = self.connection.mailboxes();
        Mesh::new(mailboxes.size, mailboxes.capacity())
    }

    pub(super) fn set_shapes(&self, shapes: Shapes) {
        self.shapes.get_or_init(|| shapes);
    }

    pub(super) fn is_ready(&self) -> bool {
        self.shapes.get().is_some()
    }

    /// Each member, with the mark of this one's waits for it.
    pub(super) fn marks(&self) -> impl Iterator<Item = (usize, Mark<'_>)> {
        let (page, mailboxes) = (self.connection.page(), self.connection.mailboxes());
        let marks = (0..mailboxes.size).map(|rank| Mark::new(page, mark(mailboxes.own, rank)));
        self.members.iter().copied().zip(marks)
    }

    /// The kernel's parameter for a plan. `buffers` are the addresses of the input and the output.
    pub(super) fn parameter(&self, plan: &Plan, shape: &Shape, buffers: [u64; 2]) -> Collective {
        let mut parameter = self.blank.clone();
        parameter.follow(plan, shape, self.connection.mailboxes(), buffers);
        parameter
    }

    pub(super) fn spare_state(&self) -> u64 {
        self.state.address() + STATE_LEN as u64
    }

    /// The parameter for a task whose counts all ranks know. It has yet to be described.
    pub(super) fn launch_for(
        &self,
        task: &Task,
        buffers: [u64; 2],
        traffic: &mut Traffic,
    ) -> Collective {
        let own = self.connection.mailboxes().own;
        let shapes = self.shapes.get().expect("a group whose timing has failed takes no call");
        let (shape, plan) = shapes.plan(task, own);
        for (peer, &member) in self.members.iter().enumerate() {
            for (is_sent, len) in [(true, plan.sent[peer]), (false, plan.received[peer])] {
                if len > 0 {
                    let path = self.connection.path(shape.peers.has(own, peer));
                    traffic.add(member, path, is_sent, len);
                }
            }
        }
        self.parameter(&plan, &shape, buffers)
    }

    /// Enqueues such a call, if the mesh is the whole group.
    pub(super) fn enqueue(
        &self,
        out: &mut Enqueuer,
        call: &Call,
        ending: &[(u64, u64)],
        traffic: &mut Traffic,
    ) -> cuda::Result<()> {
        let buffers = [call.input.address(), call.output.address()];
        let mut launch = self.launch_for(&call.task, buffers, traffic);
        launch.describe(call.signature.stamp(), [buffers[1], call.output.len() as u64]);
        Arithmetic::of(call, self.members.len()).iter().for_each(|it| launch.compute(it));
        ending.iter().for_each(|&(address, value)| launch.leave(address, value));
        out.collective(launch)
    }
}
