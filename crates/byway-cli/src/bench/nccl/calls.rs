//! A row's work in NCCL's terms.

use byway_sys::nccl::{self, Call};

use crate::bench::options::{DataType, Op};
use crate::bench::work::Work;

pub fn data_type(kind: DataType) -> nccl::DataType {
    match kind {
        DataType::F32 => nccl::DataType::Float32,
        DataType::Bf16 => nccl::DataType::Bfloat16,
    }
}

/// Each call moves one block. A collective that some versions of NCCL lack becomes sends and receives.
pub fn calls(work: Work, root: usize, from: u64, to: u64) -> Vec<Call> {
    let block = |peer: usize| (peer * work.bytes()) as u64;
    let send = |peer| Call::Send { from: from + block(peer), peer };
    let recv = |peer| Call::Recv { to: to + block(peer), peer };
    let served = 0..if work.own() == root { work.ranks() } else { 0 };
    let [before, next] = work.neighbours();
    match work.op() {
        Op::AllReduce => vec![Call::AllReduce { from, to }],
        Op::Reduce => vec![Call::Reduce { from, to, root }],
        Op::Broadcast => vec![Call::Broadcast { buffer: to, root }],
        Op::AllGather => vec![Call::AllGather { from, to }],
        Op::ReduceScatter => vec![Call::ReduceScatter { from, to }],
        Op::Gather => served.map(recv).chain([Call::Send { from, peer: root }]).collect(),
        Op::Scatter => served.map(send).chain([Call::Recv { to, peer: root }]).collect(),
        Op::AllToAll => (0..work.ranks()).flat_map(|peer| [send(peer), recv(peer)]).collect(),
        Op::SendRecv => vec![Call::Send { from, peer: next }, Call::Recv { to, peer: before }],
        Op::Barrier | Op::PingPong | Op::Stream => unreachable!("the options refuse it"),
    }
}
