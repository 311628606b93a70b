//! The collectives, sends and receives, and the reduction operators that a program makes.

use std::ffi::c_int;

use byway::front::Multiplier;
use byway_base::thread::Locked;

use crate::abi::*;
use crate::arguments::{out, versioned};
use crate::call::{self, Call, Data, Kind};
use crate::comm::Comm;
use crate::entry::export;
use crate::failure::{Failure, Result};
use crate::grouping;
use crate::launch::Launch;

/// # Safety
/// The program's promise for the function that `kind` stands for.
unsafe fn submit(kind: Kind, data: Data, comm: ncclComm_t, stream: cudaStream_t) -> Result {
    let comm = Comm::find(comm)?;
    let group = comm.ready()?;
    if comm.is_suspended() {
        return Err(Failure::usage("the communicator is suspended; call ncclCommResume first"));
    }
    // SAFETY: the caller's promise.
    let Some(call) = unsafe { Call::new(&comm, group, kind, data, stream) }? else { return Ok(()) };
    let Some(messages) = call.as_messages(group, data) else { return grouping::submit(comm, call) };
    if grouping::is_open() {
        return messages.into_iter().try_for_each(|it| grouping::submit(comm.clone(), it));
    }
    // PyTorch takes `ncclInProgress` from these calls for an error.
    (!messages.is_empty())
        .then(|| Launch { comm, calls: messages })
        .map_or(Ok(()), Launch::run_here)
}

/// Records the event that a config may have before the launch, as NCCL does with an older CUDA.
///
/// # Safety
/// The program's promise.
unsafe fn configure(
    config: ConstPtr<ncclCollConfig_t>,
    comm: ncclComm_t,
    stream: cudaStream_t,
) -> Result {
    // SAFETY: the caller's promise.
    let config = unsafe { versioned(config, "NCCL_COLLCONFIG_INITIALIZER") }?;
    let Some(event @ 1..) = config.map(|it| it.launchCompletionEvent) else { return Ok(()) };
    let context = Comm::find(comm)?.context;
    // SAFETY: likewise.
    let (stream, event) = unsafe { (context.borrow_stream(stream), context.borrow_event(event)) };
    Ok(stream.record(&event)?)
}

/// Exports each collective without and with a config, and then the other functions.
macro_rules! operations {
    ($($plain:ident $configured:ident ($($own:ident: $type:ty),*) => $kind:expr;)* { $($rest:tt)* }) => {
        export! {
            $(
                fn $plain(
                    from: ConstAddress, to: Address, count: usize, datatype: ncclDataType_t,
                    $($own: $type,)* comm: ncclComm_t, stream: cudaStream_t,
                ) {
                    // SAFETY: the program's promise.
                    unsafe { submit($kind, Data { from, to, count, datatype }, comm, stream) }
                }

                fn $configured(
                    from: ConstAddress, to: Address, count: usize, datatype: ncclDataType_t,
                    $($own: $type,)* comm: ncclComm_t, stream: cudaStream_t,
                    config: ConstPtr<ncclCollConfig_t>,
                ) {
                    // SAFETY: the program's promise.
                    unsafe {
                        configure(config, comm, stream)?;
                        submit($kind, Data { from, to, count, datatype }, comm, stream)
                    }
                }
            )*
            $($rest)*
        }
    };
}

operations! {
    ncclAllReduce ncclAllReduceConfig (op: ncclRedOp_t) => Kind::AllReduce(op);
    ncclReduce ncclReduceConfig (op: ncclRedOp_t, root: c_int) => Kind::Reduce(op, root);
    ncclReduceScatter ncclReduceScatterConfig (op: ncclRedOp_t) => Kind::ReduceScatter(op);
    ncclBroadcast ncclBroadcastConfig (root: c_int) => Kind::Broadcast(root);
    ncclGather ncclGatherConfig (root: c_int) => Kind::Gather(root);
    ncclScatter ncclScatterConfig (root: c_int) => Kind::Scatter(root);
    ncclAllGather ncclAllGatherConfig () => Kind::AllGather;
    ncclAlltoAll ncclAlltoAllConfig () => Kind::AllToAll;
    {
        fn ncclBcast(
            to: Address, count: usize, datatype: ncclDataType_t, root: c_int, comm: ncclComm_t,
            stream: cudaStream_t,
        ) {
            // SAFETY: the program's promise.
            unsafe { submit(Kind::Broadcast(root), Data { from: to, to, count, datatype }, comm, stream) }
        }

        fn ncclSend(
            from: ConstAddress, count: usize, datatype: ncclDataType_t, peer: c_int, comm: ncclComm_t,
            stream: cudaStream_t,
        ) {
            // SAFETY: the program's promise.
            unsafe { submit(Kind::Send(peer), Data { from, to: 0, count, datatype }, comm, stream) }
        }

        fn ncclRecv(
            to: Address, count: usize, datatype: ncclDataType_t, peer: c_int, comm: ncclComm_t,
            stream: cudaStream_t,
        ) {
            // SAFETY: the program's promise.
            unsafe { submit(Kind::Receive(peer), Data { from: 0, to, count, datatype }, comm, stream) }
        }

        fn ncclRedOpCreatePreMulSum(
            op: Out<ncclRedOp_t>, scalar: Scalar, datatype: ncclDataType_t,
            residence: ncclScalarResidence_t, comm: ncclComm_t,
        ) {
            let (comm, op, element) = (Comm::find(comm)?, out(op, "op")?, call::element(datatype)?);
            let multiplier = match residence {
                _ if scalar.is_null() => return Err(Failure::null("scalar")),
                ncclScalarDevice => Multiplier::At(scalar as u64),
                ncclScalarHostImmediate => {
                    let mut bits = [0; 8];
                    // SAFETY: the program's promise is of one element, which has at most 8 bytes.
                    unsafe { scalar.cast::<u8>().copy_to(bits.as_mut_ptr(), element.size()) };
                    Multiplier::Bits(u64::from_le_bytes(bits))
                }
                _ => return Err(Failure::argument(format!("there is no residence {residence}"))),
            };
            op.write(ncclNumOps + comm.sums.locked().insert((element, multiplier)) as c_int);
            Ok(())
        }

        fn ncclRedOpDestroy(op: ncclRedOp_t, comm: ncclComm_t) {
            let comm = Comm::find(comm)?;
            let sum = call::sum_index(op).and_then(|at| comm.sums.locked().try_remove(at));
            sum.map(drop).ok_or_else(|| call::no_such_operator(op))
        }
    }
}
