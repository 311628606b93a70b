//! One collective, send or receive, from NCCL's arguments to the engine's.

use std::ffi::c_int;

use byway::front::Multiplier;
use byway::{Collective, Element, Group, OnStream, RawBuffer, Reduction};
use byway_base::thread::Locked;

use crate::abi::*;
use crate::comm::Comm;
use crate::failure::{Failure, Result};

/// What a function asks for, with its operator, root or peer.
#[derive(Clone, Copy)]
pub enum Kind {
    AllReduce(ncclRedOp_t),
    Reduce(ncclRedOp_t, c_int),
    ReduceScatter(ncclRedOp_t),
    Broadcast(c_int),
    AllGather,
    Gather(c_int),
    Scatter(c_int),
    AllToAll,
    Send(c_int),
    Receive(c_int),
}

/// The arguments that all such functions have.
#[derive(Clone, Copy)]
pub struct Data {
    pub from: ConstAddress,
    pub to: Address,
    pub count: usize,
    pub datatype: ncclDataType_t,
}

pub enum Action {
    Collective {
        collective: Collective<'static>,
        /// `None` in place.
        input: Option<RawBuffer>,
        output: RawBuffer,
        multiplier: Option<Multiplier>,
    },
    Message {
        buffer: RawBuffer,
        peer: usize,
        sends: bool,
    },
}

pub struct Call {
    pub action: Action,
    /// The most bytes that a rank has in one buffer.
    pub len: usize,
    pub stream: cudaStream_t,
}

pub fn element(datatype: ncclDataType_t) -> Result<Element> {
    Ok(match datatype {
        ncclInt8 => Element::I8,
        ncclUint8 => Element::U8,
        ncclInt32 => Element::I32,
        ncclUint32 => Element::U32,
        ncclInt64 => Element::I64,
        ncclUint64 => Element::U64,
        ncclFloat16 => Element::F16,
        ncclFloat32 => Element::F32,
        ncclFloat64 => Element::F64,
        ncclBfloat16 => Element::Bf16,
        ncclFloat8e4m3 => Element::F8E4m3,
        ncclFloat8e5m2 => Element::F8E5m2,
        _ => {
            let last = ncclNumTypes - 1;
            return Err(Failure::argument(format!(
                "there is no data type {datatype}: they are 0 to {last}"
            )));
        }
    })
}

/// A pre-multiplied sum's place among its communicator's.
pub fn sum_index(op: ncclRedOp_t) -> Option<usize> {
    usize::try_from(op.checked_sub(ncclNumOps)?).ok()
}

pub fn no_such_operator(op: ncclRedOp_t) -> Failure {
    Failure::argument(format!(
        "the reduction operator {op} is not one that this communicator has made"
    ))
}

fn reduction(
    comm: &Comm,
    op: ncclRedOp_t,
    element: Element,
) -> Result<(Reduction, Option<Multiplier>)> {
    Ok(match op {
        ncclSum => (Reduction::Sum, None),
        ncclProd => (Reduction::Product, None),
        ncclMax => (Reduction::Max, None),
        ncclMin => (Reduction::Min, None),
        ncclAvg => (Reduction::Average, None),
        _ => match sum_index(op).and_then(|at| comm.sums.locked().get(at).copied()) {
            Some((made_for, multiplier)) if made_for == element => {
                (Reduction::Sum, Some(multiplier))
            }
            Some((made_for, _)) => {
                return Err(Failure::argument(format!(
                    "the reduction operator was made for {made_for}, not {element}"
                )));
            }
            None => return Err(no_such_operator(op)),
        },
    })
}

pub fn rank_among(rank: c_int, size: usize, role: &str) -> Result<usize> {
    usize::try_from(rank).ok().filter(|&rank| rank < size).ok_or_else(|| {
        Failure::argument(format!("the {role} is {rank}, but the ranks are 0 to {}", size - 1))
    })
}

impl Call {
    /// `None` if there is nothing to move.
    ///
    /// # Safety
    /// The buffers are lent until the stream has run the call.
    pub unsafe fn new(
        comm: &Comm,
        group: &Group,
        kind: Kind,
        data: Data,
        stream: cudaStream_t,
    ) -> Result<Option<Self>> {
        let (own, size, element) = (group.rank(), group.size(), element(data.datatype)?);
        let (op, role, named) = match kind {
            Kind::AllReduce(op) | Kind::ReduceScatter(op) => (Some(op), "", None),
            Kind::Reduce(op, root) => (Some(op), "root", Some(root)),
            Kind::Broadcast(root) | Kind::Gather(root) | Kind::Scatter(root) => {
                (None, "root", Some(root))
            }
            Kind::Send(peer) | Kind::Receive(peer) => (None, "peer", Some(peer)),
            Kind::AllGather | Kind::AllToAll => (None, "", None),
        };
        let root = named.map_or(Ok(own), |rank| rank_among(rank, size, role))?;
        let (reduction, multiplier) = reduction(comm, op.unwrap_or(ncclSum), element)?;
        let Some(block) =
            data.count.checked_mul(element.size()).filter(|it| it.checked_mul(size).is_some())
        else {
            return Err(Failure::argument(format!("no buffer holds {} {element}", data.count)));
        };
        if block == 0 {
            return Ok(None);
        }
        // As in NCCL, ranks that only move bytes need not agree on what they hold.
        let element = op.map_or(Element::Opaque, |_| element);
        let buffer = |address: usize, blocks: usize, name| match address {
            0 if blocks > 0 => Err(Failure::null(name)),
            // SAFETY: the caller's promise.
            _ => Ok(unsafe { RawBuffer::gpu(address as u64, blocks * block) }.of(element)),
        };
        let message = |buffer, sends| {
            Ok(Some(Self {
                action: Action::Message { buffer, peer: root, sends },
                len: block,
                stream,
            }))
        };
        // With each, how many blocks the root's input and output have, and how many another rank's.
        let counts = None;
        let (collective, of_root, of_others) = match kind {
            Kind::Send(_) => return message(buffer(data.from, 1, "sendbuff")?, true),
            Kind::Receive(_) => return message(buffer(data.to, 1, "recvbuff")?, false),
            Kind::AllReduce(_) => (Collective::AllReduce { reduction }, [1, 1], None),
            Kind::Reduce(..) => (Collective::Reduce { reduction, root }, [1, 1], Some([1, 0])),
            Kind::ReduceScatter(_) => {
                (Collective::ReduceScatter { reduction, counts }, [size, 1], None)
            }
            Kind::Broadcast(_) => (Collective::Broadcast { root }, [1, 1], Some([0, 1])),
            Kind::AllGather => (Collective::AllGather { counts }, [1, size], None),
            Kind::Gather(_) => (Collective::Gather { root, counts }, [1, size], Some([1, 0])),
            Kind::Scatter(_) => (Collective::Scatter { root, counts }, [size, 1], Some([0, 1])),
            Kind::AllToAll => (Collective::AllToAll { counts: None }, [size, size], None),
        };
        let [reads, writes] = of_others.filter(|_| own != root).unwrap_or(of_root);
        let (input, output) =
            (buffer(data.from, reads, "sendbuff")?, buffer(data.to, writes, "recvbuff")?);
        let is_own_block = |part: usize, whole: usize| part.wrapping_sub(whole) == own * block;
        let (input, output) = match (reads, writes) {
            _ if reads == writes && data.from == data.to => (None, output),
            (1, 2..) if is_own_block(data.from, data.to) => (None, output),
            (2.., 1) if is_own_block(data.to, data.from) => (None, input),
            _ => (Some(input), output),
        };
        let action = Action::Collective { collective, input, output, multiplier };
        Ok(Some(Self { action, len: of_root[0].max(of_root[1]) * block, stream }))
    }

    /// An all-to-all, a gather or a scatter as sends and receives. They are that in NCCL, so a program may
    /// match them with its own, as PyTorch does on the ranks that give split sizes.
    pub fn as_messages(&self, group: &Group, data: Data) -> Option<Vec<Self>> {
        let Action::Collective { collective, input, .. } = self.action else { return None };
        let (own, size) = (group.rank(), group.size());
        let (root, len) = (|root: usize| root..root + 1, self.len / size);
        let (senders, receivers) = match collective {
            // Messages in place would overwrite what has yet to be sent.
            Collective::AllToAll { .. } if input.is_some() => (0..size, 0..size),
            Collective::Gather { root: it, .. } => (0..size, root(it)),
            Collective::Scatter { root: it, .. } => (root(it), 0..size),
            _ => return None,
        };
        let message = |peer: usize, sends| {
            let (start, peers) = if sends { (data.from, &receivers) } else { (data.to, &senders) };
            // SAFETY: it is part of a buffer that was lent for this call, which has a block for each peer.
            let buffer =
                unsafe { RawBuffer::gpu((start + (peer - peers.start) * len) as u64, len) };
            Self { action: Action::Message { buffer, peer, sends }, len, stream: self.stream }
        };
        // In place, the root's own block is where it belongs.
        let moves = |&peer: &usize| peer != own || input.is_some();
        let sends = receivers.clone().filter(|_| senders.contains(&own)).filter(moves);
        let receives = senders.clone().filter(|_| receivers.contains(&own)).filter(moves);
        let sends = sends.map(|peer| message(peer, true));
        Some(sends.chain(receives.map(|peer| message(peer, false))).collect())
    }

    pub fn peer(&self) -> Option<usize> {
        match self.action {
            Action::Message { peer, .. } => Some(peer),
            Action::Collective { .. } => None,
        }
    }

    /// Enqueues it if it is a collective.
    pub fn run(&self, on: OnStream) -> byway::Result<()> {
        let Action::Collective { collective, input, output, multiplier } = self.action else {
            return Ok(());
        };
        match (input, on.premultiplied(multiplier)) {
            (Some(input), on) => on.run(collective, input, output),
            (None, on) => on.run_in_place(collective, output),
        }
    }
}
