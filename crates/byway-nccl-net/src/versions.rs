//! The tables that NCCL looks for. 2.21 to 2.23 take version 8, and later ones the highest that they know.

use std::ffi::c_int;

use crate::abi::*;
use crate::meetings::{self, LASTING};
use crate::{calls, device};

/// A function that hands some of its arguments on.
macro_rules! shim {
    ($alias:ident = $name:ident($($argument:tt: $type:ty),*) $body:expr) => {
        type $alias = unsafe extern "C" fn($($type),*) -> ncclResult_t;

        unsafe extern "C" fn $name($($argument: $type),*) -> ncclResult_t {
            #[allow(unused_unsafe, reason = "some take no pointer")]
            // SAFETY: NCCL passes what its interface says.
            unsafe { $body }
        }
    };
}

type Out = *mut Opaque;

shim!(Init8 = init8(logger: Option<Logger>) calls::init(logger));
shim!(Init10 = init10(logger: Option<Logger>, _: Opaque) calls::init(logger));
shim!(Init11 = init11(context: Out, _: u64, _: Opaque, logger: Option<Logger>, _: Opaque) {
    context.write(std::ptr::without_provenance_mut(meetings::fresh_number()));
    calls::init(logger)
});

shim!(Listen8 = listen8(_: c_int, handle: Opaque, out: Out) calls::listen(LASTING, handle, out));
shim!(Listen11 = listen11(context: Opaque, _: c_int, handle: Opaque, out: Out)
    calls::listen(context.addr(), handle, out));

shim!(Connect8 = connect8(_: c_int, handle: Opaque, out: Out, _: Opaque)
    calls::connect(LASTING, handle, out));
shim!(Connect10 = connect10(_: c_int, _: Opaque, handle: Opaque, out: Out, _: Opaque)
    calls::connect(LASTING, handle, out));
shim!(Connect11 = connect11(context: Opaque, _: c_int, handle: Opaque, out: Out, _: Opaque)
    calls::connect(context.addr(), handle, out));

shim!(Send8 = send8(comm: Opaque, data: Opaque, len: c_int, _: c_int, _: Opaque, out: Out)
    calls::send(comm, data, len as usize, out));
shim!(Send9 = send9(comm: Opaque, data: Opaque, len: usize, _: c_int, _: Opaque, out: Out)
    calls::send(comm, data, len, out));
shim!(Send10 = send10(comm: Opaque, data: Opaque, len: usize, _: c_int, _: Opaque, _: Opaque, out: Out)
    calls::send(comm, data, len, out));

// Version 8 does not say which receives a kernel watches.
shim!(Receive8 = receive8(comm: Opaque, n: c_int, data: Out, len: *mut c_int, _: Opaque, _: Opaque, out: Out)
    calls::receive(comm, n, *data, *len as usize, true, out));
shim!(Receive9 = receive9(comm: Opaque, n: c_int, data: Out, len: *mut usize, _: Opaque, _: Opaque, out: Out)
    calls::receive(comm, n, *data, *len, calls::is_watched(*out), out));
shim!(Receive10 = receive10(
    comm: Opaque, n: c_int, data: Out, len: *mut usize, _: Opaque, _: Opaque, _: Opaque, out: Out
) calls::receive(comm, n, *data, *len, calls::is_watched(*out), out));

macro_rules! table {
    ($name:ident: $properties:ty, $($field:ident: $type:ty = $function:ident),*) => {
        table!(@ $name, $properties, [$($type),*] $($field: $function),*);
    };
    (@ $name:ident, $properties:ty, [$init:ty, $($others:ty),*] $($field:ident: $function:ident),*) => {
        #[unsafe(no_mangle)]
        pub static $name: Net<$init, $properties, $($others),*> = Net {
            name: NAME,
            $($field: $function,)*
            devices: device::count,
            getProperties: device::describe,
            accept: calls::accept,
            regMr: calls::register,
            regMrDmaBuf: None,
            deregMr: calls::deregister,
            iflush: calls::flush,
            test: calls::test,
            closeSend: calls::close,
            closeRecv: calls::close,
            closeListen: calls::close_listener,
            getDeviceMr: None,
            irecvConsumed: None,
            makeVDevice: None,
            finalize: calls::finalize,
            setNetAttr: None,
        };
    };
}

table!(ncclNetPlugin_v8: Properties8, init: Init8 = init8, listen: Listen8 = listen8,
    connect: Connect8 = connect8, isend: Send8 = send8, irecv: Receive8 = receive8);
table!(ncclNetPlugin_v9: Properties9, init: Init8 = init8, listen: Listen8 = listen8,
    connect: Connect8 = connect8, isend: Send9 = send9, irecv: Receive9 = receive9);
table!(ncclNetPlugin_v10: Properties9, init: Init10 = init10, listen: Listen8 = listen8,
    connect: Connect10 = connect10, isend: Send10 = send10, irecv: Receive10 = receive10);
table!(ncclNetPlugin_v11: Properties11, init: Init11 = init11, listen: Listen11 = listen11,
    connect: Connect11 = connect11, isend: Send10 = send10, irecv: Receive10 = receive10);
table!(ncclNetPlugin_v12: Properties12, init: Init11 = init11, listen: Listen11 = listen11,
    connect: Connect11 = connect11, isend: Send10 = send10, irecv: Receive10 = receive10);
