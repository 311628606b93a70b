//! A reliable connection, with the queue of its completions and the channel that signals them.

use std::ffi::c_int;
use std::fmt;
use std::os::fd::{AsFd, BorrowedFd};
use std::ptr::null_mut;
use std::sync::Arc;

use rustix::io::Errno;

use super::abi::*;
use super::device::with_descriptors;
use super::table::{Owned, code};
use super::{Device, Span};
use crate::os::{Error, Foreign};

/// A packet is sent again after 4.096 µs times two to this power: 0.27 s.
const TIMEOUT: u8 = 16;
/// And this often. Soft-RoCE takes 7, the most, to mean for ever.
const RETRIES: u8 = 6;
/// 0.64 ms. A receive is always posted first, so this is never waited for.
const NOT_READY_TIMER: u8 = 12;
/// Up to this long, a message is worth copying into its request where the device can.
const INLINE: u32 = 128;

/// What the other end may do to this one's memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Nothing but fill posted receives.
    Messages,
    /// Write where it has a key.
    Writes,
    /// Read where it has a key. It is for a connection to itself.
    Mirror,
}

/// How a site wants its packets marked.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Marks {
    /// An index into the port's table of partition keys.
    pub partition: u16,
    /// The service level, up to 15.
    pub level: u8,
    /// The traffic class, for a global route header.
    pub class: u8,
}

/// This end of a connection.
#[derive(Clone, Copy, Debug)]
pub struct Near {
    /// The port.
    pub port: u8,
    /// The index of its GID, if packets are to have a global route header.
    pub gid: Option<u8>,
    /// The smaller of the two ports', as `enum ibv_mtu`.
    pub mtu: u8,
}

/// The other end.
#[derive(Clone, Copy, Debug)]
pub struct Far {
    /// Its port's address within an InfiniBand subnet.
    pub lid: u16,
    /// Its port's global address.
    pub gid: [u8; 16],
    /// Its [`Queue::name`].
    pub name: [u32; 2],
}

/// Memory at the other end.
#[derive(Clone, Copy, Debug)]
pub struct Target {
    /// Where it begins.
    pub address: u64,
    /// Its [remote key](super::Registration::remote_key).
    pub key: u32,
}

/// A request. A number fills a receive at the other end, and shows in its completion.
#[derive(Clone, Copy)]
pub enum Work {
    /// Bytes of host memory, or none, and a number.
    Send(Option<Span>, u32),
    /// Bytes to put at the other end.
    Write(Span, Target),
    /// An empty write, which ends after those before it, and perhaps a number.
    Seal(Target, Option<u32>),
    /// Bytes to fetch.
    Read(Span, Target),
}

/// A request or a receive that has ended.
#[derive(Clone, Copy, Default)]
#[repr(transparent)]
pub struct Completion(ibv_wc);

/// What a completion was of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Done {
    /// The request with this id.
    Request(u64),
    /// A send of the other end's.
    Received {
        /// The receive that it filled.
        id: u64,
        /// Its bytes.
        len: usize,
        /// Its number.
        number: u32,
    },
    /// A write of the other end's, with this number.
    Written(u32),
}

impl Completion {
    /// `None` if it failed. The connection is then broken, and this displays as why.
    #[inline]
    pub fn done(&self) -> Option<Done> {
        let ibv_wc { wr_id, status, opcode, byte_len, imm_data, .. } = self.0;
        let number = u32::from_be(imm_data);
        (status == IBV_WC_SUCCESS).then_some(match opcode {
            IBV_WC_RECV => Done::Received { id: wr_id, len: byte_len as usize, number },
            IBV_WC_RECV_RDMA_WITH_IMM => Done::Written(number),
            _ => Done::Request(wr_id),
        })
    }

    /// Whether it failed since the other end never answered.
    pub fn is_unanswered(&self) -> bool {
        self.0.status == IBV_WC_RETRY_EXC_ERR
    }
}

impl fmt::Display for Completion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ibv_wc { status, vendor_err, .. } = self.0;
        let name = STATUSES.get(status as usize).unwrap_or(&"UNKNOWN");
        write!(f, "a completion had status {status} (IBV_WC_{name}, vendor error {vendor_err})")
    }
}

/// One end of a connection. Its descriptor is readable once a completion comes after
/// [`arm`](Self::arm). When it has been dropped, the device does no more for it.
pub struct Queue {
    pair: Owned<ibv_qp>,
    completions: Owned<ibv_cq>,
    signal: Foreign,
    channel: Owned<ibv_comp_channel>,
    device: Arc<Device>,
    name: [u32; 2],
    marks: Marks,
    inline: u32,
    armed: bool,
}

impl Queue {
    /// A queue with room for `depth` requests and as many receives. Receives can be posted at once.
    /// Its packets are numbered from `first`.
    pub fn open(
        device: &Arc<Device>,
        port: u8,
        marks: Marks,
        role: Role,
        depth: u32,
        first: u32,
    ) -> Result<Self, Error> {
        let (table, context, limits) = (device.table, device.context.pointer, &device.limits);
        if i64::from(depth) > i64::from(limits.max_qp_wr.min(limits.max_cqe / 2)) {
            return Err(Error {
                call: "the check of the device's max_qp_wr and max_cqe",
                errno: Errno::NOTSUP,
            });
        }
        // SAFETY: the context is open, and `Queue` drops its fields in order, as this function does.
        let channel = with_descriptors(|| unsafe {
            let channel = (table.ibv_create_comp_channel)(context);
            Owned::new("ibv_create_comp_channel", channel, table.ibv_destroy_comp_channel)
        })?;
        // SAFETY: the channel has its descriptor until it is destroyed.
        let signal = unsafe { Foreign::new((*channel.pointer).fd) };
        rustix::io::ioctl_fionbio(&signal, true).map_err(Error::of("ioctl(FIONBIO)"))?;
        // SAFETY: as for the channel.
        let completions = unsafe {
            let queue =
                (table.ibv_create_cq)(context, 2 * depth as c_int, null_mut(), channel.pointer, 0);
            Owned::new("ibv_create_cq", queue, table.ibv_destroy_cq)
        }?;
        let create = |max_inline_data| {
            let mut attributes = ibv_qp_init_attr {
                send_cq: completions.pointer,
                recv_cq: completions.pointer,
                cap: ibv_qp_cap {
                    max_send_wr: depth,
                    max_recv_wr: depth,
                    max_send_sge: 1,
                    max_recv_sge: 1,
                    max_inline_data,
                },
                qp_type: IBV_QPT_RC,
                ..Default::default()
            };
            // SAFETY: as for the channel.
            let pair = unsafe {
                let pair = (table.ibv_create_qp)(device.domain.pointer, &mut attributes);
                Owned::new("ibv_create_qp", pair, table.ibv_destroy_qp)
            };
            pair.map(|pair| (pair, attributes.cap.max_inline_data.min(max_inline_data)))
        };
        // No query tells how much a device can inline.
        let (pair, inline) = match role {
            Role::Messages => create(INLINE).or_else(|_| create(0)),
            _ => create(0),
        }?;
        // SAFETY: it has just been made.
        let name = [unsafe { (*pair.pointer).qp_num }, first & 0xff_ffff];
        let queue = Self {
            pair,
            completions,
            signal,
            channel,
            device: device.clone(),
            name,
            marks,
            inline,
            armed: false,
        };
        let access = match role {
            Role::Messages => 0,
            Role::Writes => IBV_ACCESS_REMOTE_WRITE,
            Role::Mirror => IBV_ACCESS_REMOTE_READ,
        };
        queue.modify(
            "ibv_modify_qp(INIT)",
            IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
            ibv_qp_attr {
                qp_state: IBV_QPS_INIT,
                pkey_index: marks.partition,
                port_num: port,
                qp_access_flags: access as _,
                ..Default::default()
            },
        )?;
        Ok(queue)
    }

    fn modify(&self, call: &'static str, mask: c_int, mut to: ibv_qp_attr) -> Result<(), Error> {
        let modify = self.device.table.ibv_modify_qp;
        // SAFETY: the pair is live, and `to` is whole.
        code(call, unsafe { modify(self.pair.pointer, &mut to, IBV_QP_STATE | mask) })
    }

    /// Its number, and that of its first packet.
    pub fn name(&self) -> [u32; 2] {
        self.name
    }

    /// Readies it to receive and to send. On RoCE this asks the network for the next hop.
    pub fn connect(&self, near: Near, far: Far) -> Result<(), Error> {
        let grh = near.gid.map(|sgid_index| ibv_global_route {
            dgid: ibv_gid { raw: far.gid },
            sgid_index,
            hop_limit: u8::MAX,
            traffic_class: self.marks.class,
            ..Default::default()
        });
        let (is_global, limits) = (grh.is_some().into(), &self.device.limits);
        let ah_attr = ibv_ah_attr {
            grh: grh.unwrap_or_default(),
            dlid: far.lid,
            sl: self.marks.level,
            is_global,
            port_num: near.port,
            ..Default::default()
        };
        self.modify(
            "ibv_modify_qp(RTR)",
            IBV_QP_AV
                | IBV_QP_PATH_MTU
                | IBV_QP_DEST_QPN
                | IBV_QP_RQ_PSN
                | IBV_QP_MAX_DEST_RD_ATOMIC
                | IBV_QP_MIN_RNR_TIMER,
            ibv_qp_attr {
                qp_state: IBV_QPS_RTR,
                path_mtu: near.mtu.into(),
                dest_qp_num: far.name[0],
                rq_psn: far.name[1],
                max_dest_rd_atomic: limits.max_qp_rd_atom.clamp(0, 1) as u8,
                min_rnr_timer: NOT_READY_TIMER,
                ah_attr,
                ..Default::default()
            },
        )?;
        self.modify(
            "ibv_modify_qp(RTS)",
            IBV_QP_TIMEOUT
                | IBV_QP_RETRY_CNT
                | IBV_QP_RNR_RETRY
                | IBV_QP_SQ_PSN
                | IBV_QP_MAX_QP_RD_ATOMIC,
            ibv_qp_attr {
                qp_state: IBV_QPS_RTS,
                sq_psn: self.name[1],
                timeout: TIMEOUT,
                retry_cnt: RETRIES,
                rnr_retry: RETRIES,
                max_rd_atomic: limits.max_qp_init_rd_atom.clamp(0, 1) as u8,
                ..Default::default()
            },
        )
    }

    /// Posts a request. Without an `id` it has a completion only if it fails, and its place in the
    /// queue is freed by a later one's.
    ///
    /// # Safety
    /// The span's registration is of this device, and outlives the request or the queue.
    #[inline]
    pub unsafe fn post(&self, id: Option<u64>, work: Work) -> Result<(), Error> {
        let (opcode, span, target, number) = match work {
            Work::Send(span, number) => (IBV_WR_SEND_WITH_IMM, span, None, number),
            Work::Write(span, to) => (IBV_WR_RDMA_WRITE, Some(span), Some(to), 0),
            Work::Seal(to, None) => (IBV_WR_RDMA_WRITE, None, Some(to), 0),
            Work::Seal(to, Some(number)) => (IBV_WR_RDMA_WRITE_WITH_IMM, None, Some(to), number),
            Work::Read(span, from) => (IBV_WR_RDMA_READ, Some(span), Some(from), 0),
        };
        let inline = target.is_none() && span.is_some_and(|span| span.len <= self.inline);
        let mut entry = entry(span);
        let mut request = ibv_send_wr {
            wr_id: id.unwrap_or_default(),
            sg_list: &mut entry,
            num_sge: span.is_some().into(),
            opcode,
            send_flags: id.map_or(0, |_| IBV_SEND_SIGNALED)
                | if inline { IBV_SEND_INLINE } else { 0 },
            imm_data: number.to_be(),
            _remote_addr: target.map_or(0, |it| it.address),
            _rkey: target.map_or(0, |it| it.key),
            ..Default::default()
        };
        let post = self.device.calls().post_send;
        // SAFETY: the pair is live, the request is copied, and the caller vouches for the span.
        code("ibv_post_send", unsafe { post(self.pair.pointer, &mut request, &mut null_mut()) })
    }

    /// Posts a receive.
    ///
    /// # Safety
    /// As for [`post`](Self::post).
    #[inline]
    pub unsafe fn receive(&self, id: u64, into: Option<Span>) -> Result<(), Error> {
        let (mut entry, num_sge) = (entry(into), into.is_some().into());
        let mut request = ibv_recv_wr { wr_id: id, next: null_mut(), sg_list: &mut entry, num_sge };
        let post = self.device.calls().post_recv;
        // SAFETY: as in `post`.
        code("ibv_post_recv", unsafe { post(self.pair.pointer, &mut request, &mut null_mut()) })
    }

    /// Takes the completions that have come, as many as fit.
    #[inline]
    pub fn poll<'a>(&self, into: &'a mut [Completion]) -> Result<&'a [Completion], Error> {
        let (poll, room) = (self.device.calls().poll_cq, into.len().min(1 << 16) as c_int);
        // SAFETY: the queue is live, and `into` has room for that many.
        let count = unsafe { poll(self.completions.pointer, room, into.as_mut_ptr().cast()) };
        let count =
            usize::try_from(count).map_err(|_| Error { call: "ibv_poll_cq", errno: Errno::IO })?;
        Ok(&into[..count])
    }

    /// Asks for a signal at the next completion. One that has come already gives none, so a
    /// [`poll`](Self::poll) must follow.
    pub fn arm(&mut self) -> Result<(), Error> {
        if !self.armed {
            // SAFETY: the queue is live.
            let asked = unsafe { (self.device.calls().req_notify_cq)(self.completions.pointer, 0) };
            code("ibv_req_notify_cq", asked)?;
            self.armed = true;
        }
        Ok(())
    }

    /// Takes the signal, if it has come.
    pub fn silence(&mut self) -> Result<(), Error> {
        let (table, mut queue) = (self.device.table, null_mut());
        if self.armed {
            // SAFETY: the channel is live, and both pointers are valid for the writes.
            let got = unsafe {
                (table.ibv_get_cq_event)(self.channel.pointer, &mut queue, &mut null_mut())
            };
            match code("ibv_get_cq_event", got) {
                Err(error) if matches!(error.errno, Errno::AGAIN | Errno::INTR) => return Ok(()),
                got => got?,
            }
            // SAFETY: the event was of this queue, whose destruction would wait for this.
            unsafe { (table.ibv_ack_cq_events)(queue, 1) };
            self.armed = false;
        }
        Ok(())
    }
}

#[inline]
fn entry(span: Option<Span>) -> ibv_sge {
    span.map_or_else(ibv_sge::default, |it| ibv_sge {
        addr: it.address,
        length: it.len,
        lkey: it.key,
    })
}

impl AsFd for Queue {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.signal.as_fd()
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        if self.pair.is_own() {
            // This stops the device even if the pair cannot be destroyed.
            let error = ibv_qp_attr { qp_state: IBV_QPS_ERR, ..Default::default() };
            let _ = self.modify("ibv_modify_qp(ERR)", 0, error);
        }
    }
}
