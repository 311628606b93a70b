//! The plugin's functions. Each pointer must be what NCCL's interface says, and a connection or a listener is used by
//! one thread at a time.

use std::ffi::c_int;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::{null_mut, without_provenance_mut};
use std::sync::LazyLock;

use byway::{Error, ErrorKind, RawBuffer, Result};
use byway_sys::nccl_conf;
use log::Level;

use crate::abi::*;
use crate::bounce::Bounce;
use crate::comm::Comm;
use crate::device::LONGEST;
use crate::log as nccl_log;
use crate::meetings::{self, Handle};
use crate::network;

/// No panic gets past it, and a failure leaves its sentence in NCCL's log.
fn enter(body: impl FnOnce() -> Result<()>) -> ncclResult_t {
    let error = match catch_unwind(AssertUnwindSafe(body)) {
        Ok(Ok(())) => return ncclSuccess,
        Ok(Err(error)) => error,
        Err(_) => return ncclInternalError,
    };
    nccl_log::fail(&error);
    match error.kind() {
        ErrorKind::PeerGone | ErrorKind::Aborted => ncclRemoteError,
        ErrorKind::Limit | ErrorKind::InvalidBuffer => ncclInternalError,
        ErrorKind::BufferTooSmall | ErrorKind::Rendezvous | ErrorKind::Forked => ncclInvalidUsage,
        _ => ncclSystemError,
    }
}

fn into_opaque<T>(value: Option<T>) -> Opaque {
    value.map_or(null_mut(), |it| Box::into_raw(Box::new(it)).cast())
}

/// The reverse, for a pointer that is not used again.
unsafe fn take<T>(boxed: Opaque) -> Option<Box<T>> {
    // SAFETY: the caller's promise.
    (!boxed.is_null()).then(|| unsafe { Box::from_raw(boxed.cast()) })
}

pub fn init(logger: Option<Logger>) -> ncclResult_t {
    nccl_log::begin(logger);
    match catch_unwind(network::for_new_connections) {
        Ok(Ok(_)) => ncclSuccess,
        Ok(Err(error)) => {
            let line =
                format_args!("the plugin cannot start, so NCCL uses its own network: {error}");
            nccl_log::say(Level::Warn, line);
            ncclSystemError
        }
        Err(_) => ncclInternalError,
    }
}

/// The pairs are kept for the next communicator.
pub extern "C" fn finalize(context: Opaque) -> ncclResult_t {
    enter(|| {
        meetings::end(context.addr());
        Ok(())
    })
}

pub unsafe fn listen(context: usize, handle: Opaque, out: *mut Opaque) -> ncclResult_t {
    enter(|| {
        let (listener, made) = meetings::listen(context)?;
        // SAFETY: both are the caller's to be written.
        unsafe {
            handle.cast::<Handle>().write(made);
            out.write(without_provenance_mut(listener));
        }
        Ok(())
    })
}

pub unsafe fn connect(context: usize, handle: Opaque, out: *mut Opaque) -> ncclResult_t {
    // SAFETY: one is a whole handle, and the other is the caller's to be written.
    let (handle, out) = unsafe { (&*handle.cast(), &mut *out) };
    *out = null_mut();
    enter(|| meetings::connect(context, handle).map(|it| *out = into_opaque(it)))
}

pub unsafe extern "C" fn accept(listener: Opaque, out: *mut Opaque, _: Opaque) -> ncclResult_t {
    // SAFETY: it is the caller's to be written.
    let out = unsafe { &mut *out };
    *out = null_mut();
    enter(|| meetings::accept(listener.addr()).map(|it| *out = into_opaque(it)))
}

/// Host memory needs no preparing, so a registration is only its range.
pub unsafe extern "C" fn register(
    _comm: Opaque,
    data: Opaque,
    len: usize,
    kind: c_int,
    out: *mut Opaque,
) -> ncclResult_t {
    let range = (kind == NCCL_PTR_HOST).then(|| data as usize..data as usize + len);
    let refusal = || Error::new(ErrorKind::InvalidBuffer, "the plugin takes only host memory");
    // SAFETY: it is the caller's to be written.
    unsafe { out.write(into_opaque(range.clone())) };
    enter(|| range.map(drop).ok_or_else(refusal))
}

pub unsafe extern "C" fn deregister(comm: Opaque, registration: Opaque) -> ncclResult_t {
    // SAFETY: `connect` or `accept` made the one, and `register` the other.
    let (comm, range) =
        unsafe { (comm.cast::<Comm>().as_mut(), take::<Range<usize>>(registration)) };
    enter(|| {
        comm.zip(range).into_iter().for_each(|(comm, range)| comm.release(&range));
        Ok(())
    })
}

/// Whether a kernel may be reading a receive's buffer, by what the request was set to before the call.
pub fn is_watched(request: Opaque) -> bool {
    static NEVER_SAYS: LazyLock<bool> =
        LazyLock::new(|| nccl_conf::switch("NCCL_NET_OPTIONAL_RECV_COMPLETION") == Some(false));
    request as usize == NCCL_NET_OPTIONAL_RECV_COMPLETION || *NEVER_SAYS
}

pub unsafe fn send(comm: Opaque, data: Opaque, len: usize, out: *mut Opaque) -> ncclResult_t {
    // SAFETY: the caller's promises hold there too.
    unsafe { receive(comm, 1, data, len, false, out) }
}

/// It posts a send instead if the connection is a sender's. A request is the connection's address plus its slot.
pub unsafe fn receive(
    comm: Opaque,
    buffers: c_int,
    data: Opaque,
    len: usize,
    is_watched: bool,
    out: *mut Opaque,
) -> ncclResult_t {
    // SAFETY: `connect` or `accept` made the one, and the other is the caller's to be written.
    let (connection, out) = unsafe { (&mut *comm.cast::<Comm>(), &mut *out) };
    *out = null_mut();
    enter(|| {
        if buffers != 1 || len > LONGEST {
            let text = format!("a message has one buffer, of at most {LONGEST} bytes");
            return Err(Error::new(ErrorKind::Limit, text));
        }
        let data = if len == 0 { std::ptr::dangling_mut() } else { data.cast() };
        // SAFETY: NCCL lends the buffer until the request has ended, or it deregisters or closes. The same goes for a
        // bounce buffer, which the connection keeps for as long.
        let (buffer, bounce) = unsafe {
            let mut bounce = is_watched.then(|| Bounce::new(data, len, connection.take_spare()));
            (RawBuffer::host(bounce.as_mut().map_or(data, Bounce::start), len), bounce)
        };
        *out = connection
            .post(data as usize, buffer, bounce)?
            .map_or(null_mut(), |it| comm.wrapping_byte_add(it));
        Ok(())
    })
}

/// Host memory needs none.
pub unsafe extern "C" fn flush(
    _comm: Opaque,
    _count: c_int,
    _data: Opaque,
    _lens: Opaque,
    _registrations: Opaque,
    out: *mut Opaque,
) -> ncclResult_t {
    // SAFETY: it is the caller's to be written.
    unsafe { out.write(null_mut()) };
    ncclSuccess
}

pub unsafe extern "C" fn test(request: Opaque, done: *mut c_int, len: *mut c_int) -> ncclResult_t {
    let slot = request as usize % align_of::<Comm>();
    // SAFETY: the request was made of a connection that is still open, and the others are the caller's to be written.
    let (comm, done, len) =
        unsafe { (&mut *request.wrapping_byte_sub(slot).cast::<Comm>(), &mut *done, len.as_mut()) };
    *done = 0;
    enter(|| {
        if let Some(moved) = comm.test(slot)? {
            *done = 1;
            len.into_iter().for_each(|len| *len = moved as c_int);
        }
        Ok(())
    })
}

pub unsafe extern "C" fn close(comm: Opaque) -> ncclResult_t {
    // SAFETY: `connect` or `accept` made it.
    let comm = unsafe { take::<Comm>(comm) };
    enter(|| {
        drop(comm);
        Ok(())
    })
}

pub extern "C" fn close_listener(listener: Opaque) -> ncclResult_t {
    enter(|| {
        meetings::close(listener.addr());
        Ok(())
    })
}
