//! Sends, receives and probes.

use std::sync::Mutex;

use byway_base::thread::Locked;
use mpi::{Buffer, Mode, Peer};

use super::prelude::*;
use crate::objects::table::Table;

/// The address and the length of the buffer for `MPI_Bsend`.
static ATTACHED: Mutex<Option<(u64, usize)>> = Mutex::new(None);
static MATCHED: Table<Message, (mpi::Message, Comm)> = Table::new(Class::Request);

/// A send's arguments.
struct Outgoing(mpi::Comm, Buffer, Peer, u32);

impl Outgoing {
    #[inline(always)]
    fn new(
        buffer: Source,
        count: impl Count,
        datatype: Datatype,
        dest: c_int,
        tag: c_int,
        comm: Comm,
    ) -> Result<Self> {
        Ok(Self(
            comm.get()?,
            used_with(dest, buffer, count, datatype)?,
            peer(dest)?,
            send_tag(tag)?,
        ))
    }

    #[inline(always)]
    fn start(&self, mode: Mode) -> Result<mpi::Request> {
        self.0.start_send(&self.1, self.2, self.3, mode)
    }

    fn buffer(&self) -> Result<mpi::Request> {
        let room = ATTACHED.locked().map_or(0, |it| it.1);
        world()?.send_buffered(&self.0, &self.1, (self.2, self.3), room)?;
        Ok(mpi::Request::ended(mpi::Status::EMPTY))
    }
}

/// With `MPI_PROC_NULL` the address may be any.
#[inline(always)]
fn used_with(rank: c_int, buffer: Source, count: impl Count, datatype: Datatype) -> Result<Buffer> {
    datatype.at(buffer, if rank == MPI_PROC_NULL { count.into().min(0) } else { count.into() })
}

#[export(Rsend, Rsend_c)]
fn send<C: Count>(
    buffer: Source,
    count: C,
    datatype: Datatype,
    dest: c_int,
    tag: c_int,
    comm: Comm,
) -> Result {
    if let (Some(bytes), 0.., 0..) = (datatype.bytes(buffer, count), dest, tag) {
        return comm.with(|comm| comm.send_bytes(bytes, dest as usize, tag as u32));
    }
    let Outgoing(comm, buffer, dest, tag) =
        Outgoing::new(buffer, count, datatype, dest, tag, comm)?;
    comm.send(&buffer, dest, tag)
}

#[export]
fn ssend<C: Count>(
    buffer: Source,
    count: C,
    datatype: Datatype,
    dest: c_int,
    tag: c_int,
    comm: Comm,
) -> Result {
    Outgoing::new(buffer, count, datatype, dest, tag, comm)?
        .start(Mode::Synchronous)?
        .wait()
        .map(drop)
}

#[export]
fn bsend<C: Count>(
    buffer: Source,
    count: C,
    datatype: Datatype,
    dest: c_int,
    tag: c_int,
    comm: Comm,
) -> Result {
    Outgoing::new(buffer, count, datatype, dest, tag, comm)?.buffer().map(drop)
}

#[export(Irsend, Irsend_c)]
fn isend<C: Count>(
    buffer: Source,
    count: C,
    datatype: Datatype,
    dest: c_int,
    tag: c_int,
    comm: Comm,
    request: Out<Request>,
) -> Result {
    if let (Some(bytes), 0.., 0.., Ok(())) =
        (datatype.bytes(buffer, count), dest, tag, request.check())
    {
        let started = comm.with(|comm| comm.start_send_bytes(bytes, dest as usize, tag as u32))?;
        return request.set(started.map_or(Ok(SENT), |it| Request::new(comm, *it))?);
    }
    request.check()?;
    let started = Outgoing::new(buffer, count, datatype, dest, tag, comm)?.start(Mode::Standard)?;
    request.set(Request::of_send(comm, started)?)
}

#[export]
fn issend<C: Count>(
    buffer: Source,
    count: C,
    datatype: Datatype,
    dest: c_int,
    tag: c_int,
    comm: Comm,
    request: Out<Request>,
) -> Result {
    request.check()?;
    let started =
        Outgoing::new(buffer, count, datatype, dest, tag, comm)?.start(Mode::Synchronous)?;
    request.set(Request::new(comm, started)?)
}

#[export]
fn ibsend<C: Count>(
    buffer: Source,
    count: C,
    datatype: Datatype,
    dest: c_int,
    tag: c_int,
    comm: Comm,
    request: Out<Request>,
) -> Result {
    request.check()?;
    bsend(buffer, count, datatype, dest, tag, comm).and_then(|()| request.set(SENT))
}

#[export(Rsend_init, Rsend_init_c)]
fn send_init<C: Count>(
    buffer: Source,
    count: C,
    datatype: Datatype,
    dest: c_int,
    tag: c_int,
    comm: Comm,
    request: Out<Request>,
) -> Result {
    let outgoing = Outgoing::new(buffer, count, datatype, dest, tag, comm)?;
    request.set(Request::persistent(comm, move || outgoing.start(Mode::Standard))?)
}

#[export]
fn ssend_init<C: Count>(
    buffer: Source,
    count: C,
    datatype: Datatype,
    dest: c_int,
    tag: c_int,
    comm: Comm,
    request: Out<Request>,
) -> Result {
    let outgoing = Outgoing::new(buffer, count, datatype, dest, tag, comm)?;
    request.set(Request::persistent(comm, move || outgoing.start(Mode::Synchronous))?)
}

#[export]
fn bsend_init<C: Count>(
    buffer: Source,
    count: C,
    datatype: Datatype,
    dest: c_int,
    tag: c_int,
    comm: Comm,
    request: Out<Request>,
) -> Result {
    let outgoing = Outgoing::new(buffer, count, datatype, dest, tag, comm)?;
    request.set(Request::persistent(comm, move || outgoing.buffer())?)
}

#[export]
fn buffer_attach<C: Count>(buffer: Dest, size: C) -> Result {
    let (size, mut attached) = (natural(size, Class::Arg, "a size")?, ATTACHED.locked());
    ensure!(attached.is_none(), Buffer, "a buffer is attached already");
    *attached = Some((buffer.address(), size));
    Ok(())
}

#[export]
fn buffer_detach<C: Count>(buffer: OutPointer, size: Out<C>) -> Result {
    world()?.flush_buffered()?;
    let (address, len) = ATTACHED.locked().take().unwrap_or_default();
    buffer.set(address).and(size.set(C::exactly(len)?))
}

#[export]
fn recv<C: Count>(
    buffer: Dest,
    count: C,
    datatype: Datatype,
    source: c_int,
    tag: c_int,
    comm: Comm,
    status: Out<Status>,
) -> Result {
    if let (Some(bytes), 0..) = (datatype.bytes(buffer, count), source) {
        let received =
            comm.with(|comm| comm.receive_bytes(bytes, source as usize, receive_tag(tag)?));
        return status.report_outcome(received);
    }
    let (comm, buffer) = (comm.get()?, used_with(source, buffer, count, datatype)?);
    status.report_outcome(comm.receive(&buffer, peer(source)?, receive_tag(tag)?))
}

#[export]
fn irecv<C: Count>(
    buffer: Dest,
    count: C,
    datatype: Datatype,
    source: c_int,
    tag: c_int,
    comm: Comm,
    request: Out<Request>,
) -> Result {
    if let (Some(bytes), 0.., Ok(())) = (datatype.bytes(buffer, count), source, request.check())
        && let Some(begun) = comm
            .with(|comm| Ok(comm.start_receive_bytes(bytes, source as usize, receive_tag(tag)?)))?
    {
        return request.set(Request::of_receive(comm, begun)?);
    }
    let (on, buffer) = (comm.get()?, used_with(source, buffer, count, datatype)?);
    request.check()?;
    request.set(Request::new(comm, on.start_receive(&buffer, peer(source)?, receive_tag(tag)?)?)?)
}

#[export]
fn recv_init<C: Count>(
    buffer: Dest,
    count: C,
    datatype: Datatype,
    source: c_int,
    tag: c_int,
    comm: Comm,
    request: Out<Request>,
) -> Result {
    let (on, buffer) = (comm.get()?, used_with(source, buffer, count, datatype)?);
    let (source, tag) = (peer(source)?, receive_tag(tag)?);
    request.set(Request::persistent(comm, move || on.start_receive(&buffer, source, tag))?)
}

#[export]
fn sendrecv<C: Count>(
    input: Source,
    input_count: C,
    input_type: Datatype,
    dest: c_int,
    input_tag: c_int,
    output: Dest,
    output_count: C,
    output_type: Datatype,
    source: c_int,
    output_tag: c_int,
    comm: Comm,
    status: Out<Status>,
) -> Result {
    let Outgoing(comm, outgoing, dest, tag) =
        Outgoing::new(input, input_count, input_type, dest, input_tag, comm)?;
    let incoming = used_with(source, output, output_count, output_type)?;
    status.report_outcome(comm.send_receive(
        (&outgoing, dest, tag, Mode::Standard),
        (&incoming, peer(source)?, receive_tag(output_tag)?),
    ))
}

#[export]
fn sendrecv_replace<C: Count>(
    buffer: Dest,
    count: C,
    datatype: Datatype,
    dest: c_int,
    input_tag: c_int,
    source: c_int,
    output_tag: c_int,
    comm: Comm,
    status: Out<Status>,
) -> Result {
    let Outgoing(comm, outgoing, dest, tag) =
        Outgoing::new(buffer, count, datatype, dest, input_tag, comm)?;
    let incoming = used_with(source, buffer, count, datatype)?;
    status.report_outcome(comm.send_receive(
        (&outgoing, dest, tag, Mode::Copied),
        (&incoming, peer(source)?, receive_tag(output_tag)?),
    ))
}

#[export]
fn probe(source: c_int, tag: c_int, comm: Comm, status: Out<Status>) -> Result {
    comm.get()?
        .probe(peer(source)?, receive_tag(tag)?, true)?
        .map_or(Ok(()), |it| status.report(it))
}

#[export]
fn iprobe(source: c_int, tag: c_int, comm: Comm, flag: Out<c_int>, status: Out<Status>) -> Result {
    let found = comm.get()?.probe(peer(source)?, receive_tag(tag)?, false)?;
    flag.set(found.is_some().into()).and(found.map_or(Ok(()), |it| status.report(it)))
}

/// Returns whether there was a message.
fn claim(
    source: c_int,
    tag: c_int,
    comm: Comm,
    waits: bool,
    message: Out<Message>,
    status: Out<Status>,
) -> Result<bool> {
    message.set(MPI_MESSAGE_NULL)?;
    let Some((found, claimed)) = comm.get()?.claim(peer(source)?, receive_tag(tag)?, waits)? else {
        return Ok(false);
    };
    message.set(claimed.map_or(Ok(MPI_MESSAGE_NO_PROC), |it| MATCHED.insert((it, comm)))?)?;
    status.report(found).map(|()| true)
}

#[export]
fn mprobe(
    source: c_int,
    tag: c_int,
    comm: Comm,
    message: Out<Message>,
    status: Out<Status>,
) -> Result {
    claim(source, tag, comm, true, message, status).map(drop)
}

#[export]
fn improbe(
    source: c_int,
    tag: c_int,
    comm: Comm,
    flag: Out<c_int>,
    message: Out<Message>,
    status: Out<Status>,
) -> Result {
    flag.check()?;
    flag.set(claim(source, tag, comm, false, message, status)?.into())
}

fn receive_matched(
    buffer: Dest,
    count: impl Count,
    datatype: Datatype,
    message: Out<Message>,
) -> Result<Request> {
    let (comm, started) = match message.get()? {
        MPI_MESSAGE_NO_PROC => (MPI_COMM_SELF, mpi::Request::ended(mpi::Status::NULL)),
        handle => {
            let (buffer, (claimed, comm)) = (datatype.at(buffer, count)?, MATCHED.remove(handle)?);
            (comm, claimed.start_receive(&buffer)?)
        }
    };
    message.set(MPI_MESSAGE_NULL).and_then(|()| Request::new(comm, started))
}

#[export]
fn mrecv<C: Count>(
    buffer: Dest,
    count: C,
    datatype: Datatype,
    message: Out<Message>,
    status: Out<Status>,
) -> Result {
    receive_matched(buffer, count, datatype, message)?.hold()?.finish(status).1
}

#[export]
fn imrecv<C: Count>(
    buffer: Dest,
    count: C,
    datatype: Datatype,
    message: Out<Message>,
    request: Out<Request>,
) -> Result {
    request.check()?;
    request.set(receive_matched(buffer, count, datatype, message)?)
}
