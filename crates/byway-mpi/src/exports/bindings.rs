//! What a program that was built for MPICH names although its source does not. The loader wants each at once.

use std::sync::atomic::AtomicI32;

use super::prelude::*;
use crate::entry::{self, alias};
use crate::objects::codes::ABSENT;

/// A handle is the same `int` in Fortran. These are macros in `mpi.h`, but functions in newer MPICHs.
macro_rules! conversions {
    ($($kind:ident)*) => {$(
        conversions!(@ concat!("MPI_", stringify!($kind), "_c2f"));
        conversions!(@ concat!("MPI_", stringify!($kind), "_f2c"));
    )*};
    (@ $name:expr) => {
        const _: () = {
            #[unsafe(export_name = concat!("P", $name))]
            extern "C" fn profiled(handle: c_int) -> c_int {
                handle
            }
            alias!($name, profiled);
        };
    };
}

conversions! { Comm Errhandler Group Info Message Op Request Session Type Win }

/// MPICH's `mpicxx` links every program with `libmpicxx`, which calls these for the classes in `MPI::`.
macro_rules! callbacks {
    ($($name:ident)*) => {$(
        const _: () = {
            #[unsafe(export_name = stringify!($name))]
            extern "C" fn refused() -> c_int {
                let why = "byway's MPI has no operations, error handlers or keys for the C++ classes in `MPI::`";
                entry::enter(stringify!($name), (), || Err(Class::UnsupportedOperation.because(why)))
            }
        };
    )*};
}

callbacks! {
    MPII_Errhandler_set_cxx MPII_Keyval_set_proxy MPII_Op_set_cxx MPIX_Comm_create_errhandler_x
    MPIX_File_create_errhandler_x MPIX_Op_create_x MPIX_Win_create_errhandler_x
}

/// MPICH's `libmpifort` names all of these. Many C programs load that by way of other libraries, and never
/// call it.
macro_rules! absent {
    ($prefix:literal: $($name:ident)*) => {$(
        const _: () = {
            #[unsafe(export_name = concat!("P", $prefix, stringify!($name)))]
            extern "C" fn profiled() -> c_int {
                refuse(concat!($prefix, stringify!($name)))
            }
            alias!(concat!($prefix, stringify!($name)), profiled);
        };
    )*};
}

#[inline(never)]
fn refuse(function: &str) -> c_int {
    let why = "byway's MPI has no such function, which came after MPI 3.1 or is MPICH's own";
    entry::enter(function, (), || Err(Class::UnsupportedOperation.because(why)));
    ABSENT
}

absent! { "MPI_":
    Abi_get_fortran_booleans Abi_set_fortran_booleans Abi_set_fortran_info Buffer_flush
    Buffer_iflush Comm_attach_buffer Comm_attach_buffer_c Comm_create_from_group
    Comm_detach_buffer Comm_detach_buffer_c Comm_flush_buffer Comm_iflush_buffer
    Get_hw_resource_info Group_from_session_pset Intercomm_create_from_groups Isendrecv
    Isendrecv_c Isendrecv_replace Isendrecv_replace_c Parrived Pready Pready_list Pready_range
    Precv_init Psend_init Remove_error_class Remove_error_code Remove_error_string
    Request_get_status_all Request_get_status_any Request_get_status_some Session_attach_buffer
    Session_attach_buffer_c Session_call_errhandler Session_create_errhandler
    Session_detach_buffer Session_detach_buffer_c Session_finalize Session_flush_buffer
    Session_get_errhandler Session_get_info Session_get_nth_pset Session_get_num_psets
    Session_get_pset_info Session_iflush_buffer Session_init Session_set_errhandler
}

absent! { "MPIX_":
    Allreduce_enqueue Allreduce_enqueue_c Comm_agree Comm_failure_ack Comm_failure_get_acked
    Comm_get_failed Comm_get_stream Comm_revoke Comm_shrink Comm_test_threadcomm Info_set_hex
    Irecv_enqueue Irecv_enqueue_c Isend_enqueue Isend_enqueue_c Recv_enqueue Recv_enqueue_c
    Request_is_complete Send_enqueue Send_enqueue_c Session_create_errhandler_x
    Start_progress_thread Stop_progress_thread Stream_comm_create Stream_comm_create_multiplex
    Stream_create Stream_free Stream_irecv Stream_irecv_c Stream_isend Stream_isend_c
    Stream_progress Stream_recv Stream_recv_c Stream_send Stream_send_c Threadcomm_finish
    Threadcomm_free Threadcomm_init Threadcomm_start Wait_enqueue Waitall_enqueue
}

absent! { "MPII_":
    Comm_get_attr Comm_set_attr Grequest_set_lang_f77 Type_get_attr Type_set_attr Win_get_attr
    Win_set_attr
}

#[unsafe(export_name = "MPIR_fortran_false")]
static FORTRAN_FALSE: AtomicI32 = AtomicI32::new(0);
#[unsafe(export_name = "MPIR_fortran_true")]
static FORTRAN_TRUE: AtomicI32 = AtomicI32::new(1);
