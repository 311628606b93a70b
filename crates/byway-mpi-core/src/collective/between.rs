//! The collectives of an intercommunicator. Each rank sends straight to those of the other side.

use super::exchange::Exchange;
use super::{Collective, Recipients, Root};
use crate::buffer::{Blocks, Buffer};
use crate::comm::Comm;
use crate::error::{Class, Result};
use crate::op::Op;
use crate::request::Request;

pub(super) fn start(comm: &Comm, collective: &Collective) -> Result<Request> {
    let (mut exchange, mut peers) = (Exchange::new(comm), 0..comm.peers());
    let collect = |exchange: &mut Exchange, output: &Blocks| {
        (0..comm.peers()).try_for_each(|at| exchange.receive(&output.block(at), at, 0))
    };
    match collective {
        Collective::Broadcast { root: Root::Null, .. }
        | Collective::Gather { root: Root::Null, .. }
        | Collective::Scatter { root: Root::Null, .. } => {}
        Collective::Broadcast { buffer: Some(buffer), root: Root::Own } => {
            exchange.send(buffer, peers, 0)?
        }
        Collective::Broadcast { buffer: Some(buffer), root: Root::Rank(root) }
        | Collective::Scatter { output: Some(buffer), root: Root::Rank(root), .. } => {
            exchange.receive(buffer, *root, 0)?
        }
        Collective::Gather { input: Some(input), root: Root::Rank(root), .. } => {
            exchange.send(input, [*root], 0)?
        }
        Collective::Gather { output: Some(output), root: Root::Own, .. } => {
            collect(&mut exchange, output)?
        }
        Collective::Scatter { input: Some(input), root: Root::Own, .. } => {
            peers.try_for_each(|at| exchange.send(&input.block(at), [at], 0))?
        }
        Collective::AllGather { input: Some(input), output } => {
            collect(&mut exchange, output)?;
            exchange.send(input, peers, 0)?
        }
        Collective::AllToAll { input: Some(input), output } => {
            collect(&mut exchange, output)?;
            peers.try_for_each(|at| exchange.send(&input.block(at), [at], 0))?
        }
        Collective::Reduce { input, output, op, recipients } => {
            return reduce(comm, exchange, [input.as_ref(), output.as_ref()], op, recipients);
        }
        _ => return Err(Class::Buffer.because("an intercommunicator has no collective in place")),
    }
    Ok(exchange.into_request())
}

fn reduce(
    comm: &Comm,
    mut exchange: Exchange,
    [input, output]: [Option<&Buffer>; 2],
    op: &Op,
    recipients: &Recipients,
) -> Result<Request> {
    let (rank, peers) = (comm.rank(), comm.peers());
    let Some(whole) = input.or(output) else { return Ok(exchange.into_request()) };
    op.check(whole.datatype())?;
    // The other side's counts are not known here, so it gets all items and takes its own.
    let (dests, first) = match recipients {
        &Recipients::Root(Root::Rank(root)) => (root..root + 1, 0),
        Recipients::Root(_) | Recipients::All => (0..peers, 0),
        Recipients::Scattered(Some(counts)) => (0..peers, counts[..rank].iter().sum()),
        Recipients::Scattered(None) => (0..peers, whole.count() / comm.size() * rank),
        Recipients::Scan { .. } => {
            return Err(Class::Comm.because("an intercommunicator has no scan"));
        }
    };
    let operands = output.map(|_| exchange.receive_from_all(whole.size())).transpose()?;
    input.map_or(Ok(()), |input| exchange.send(input, dests, 0))?;
    let (Some(output), Some(operands)) = (output.cloned(), operands) else {
        return Ok(exchange.into_request());
    };
    let (op, start) = (op.clone(), whole.size() * (peers - 1) + first * output.datatype().size());
    Ok(exchange.into_request().then(move |buffers| {
        op.scan(output.datatype(), buffers[operands].bytes(), peers)?;
        output.unpack(&buffers[operands].bytes()[start..])
    }))
}
