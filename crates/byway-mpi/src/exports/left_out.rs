//! What is left out. Each function exists, so that a program which names it loads, and fails whatever it is given.

use std::sync::Once;

use super::prelude::*;
use crate::entry::{self, alias};
use crate::objects::codes;

fn refusal(what: &str) -> mpi::Error {
    Class::UnsupportedOperation.because(format!("byway's MPI has no {what}"))
}

/// By default an error of a file is only returned. A program that does not look would lose its output without
/// a word, so the first is also said.
fn files(function: &str) -> c_int {
    static SAID: Once = Once::new();
    let error = refusal("files");
    SAID.call_once(|| entry::say(&format!("called {function}, but {error}")));
    codes::record(function, &error)
}

fn no_processes() -> Result {
    Err(refusal("way to start or to join other processes"))
}

fn processes(function: &str) -> c_int {
    entry::enter(function, (), no_processes)
}

/// `MPIPoolExecutor` gets its workers on a thread of its own that catches no exception. An error would end only that
/// thread, and the program would wait for ever for the pool's results. No handler of the program's could get it, so
/// the job ends.
fn end_pool(function: &str, verb: &str) -> ! {
    let what = format!(
        "stops: MPI_ERR_UNSUPPORTED_OPERATION in {function}: byway's MPI cannot {verb} the workers of an \
         MPIPoolExecutor. Start them with the job: `byway run --replace mpi -n 4 python -m mpi4py.futures \
         SCRIPT` gives the pool 3"
    );
    entry::abort_job(&what, MPI_ERR_UNSUPPORTED_OPERATION)
}

/// For the calls with which a pool begins to look for a `service`. Their arguments could be any program's.
fn services(function: &str) -> c_int {
    if byway_sys::python::is_called_from("mpi4py.futures.") {
        end_pool(function, "connect to");
    }
    processes(function)
}

/// Whether a list of arguments has Python run a worker of `mpi4py.futures`.
fn starts_a_pool(arguments: Out<Out<c_char>>) -> bool {
    arguments.texts().ends_with(&[b"-m", b"mpi4py.futures.server"])
}

/// The standard has these call no handler.
fn tools(function: &str) -> c_int {
    codes::record(function, &refusal("tools interface"))
}

macro_rules! left_out {
    ($refuse:ident: $($name:ident)*) => {$(
        const _: () = {
            #[unsafe(export_name = concat!("PMPI_", stringify!($name)))]
            extern "C" fn profiled() -> c_int {
                $refuse(concat!("MPI_", stringify!($name)))
            }
            alias!(concat!("MPI_", stringify!($name)), profiled);
        };
    )*};
}

left_out! { processes:
    Close_port Open_port Publish_name Unpublish_name
}

left_out! { services:
    Comm_join Lookup_name
}

left_out! { files:
    File_call_errhandler File_close File_create_errhandler File_delete File_get_amode
    File_get_atomicity File_get_byte_offset File_get_errhandler File_get_group File_get_info
    File_get_position File_get_position_shared File_get_size File_get_type_extent
    File_get_type_extent_c File_get_view File_iread File_iread_all File_iread_all_c
    File_iread_at File_iread_at_all File_iread_at_all_c File_iread_at_c File_iread_c
    File_iread_shared File_iread_shared_c File_iwrite File_iwrite_all File_iwrite_all_c
    File_iwrite_at File_iwrite_at_all File_iwrite_at_all_c File_iwrite_at_c File_iwrite_c
    File_iwrite_shared File_iwrite_shared_c File_open File_preallocate File_read File_read_all
    File_read_all_begin File_read_all_begin_c File_read_all_c File_read_all_end File_read_at
    File_read_at_all File_read_at_all_begin File_read_at_all_begin_c File_read_at_all_c
    File_read_at_all_end File_read_at_c File_read_c File_read_ordered File_read_ordered_begin
    File_read_ordered_begin_c File_read_ordered_c File_read_ordered_end File_read_shared
    File_read_shared_c File_seek File_seek_shared File_set_atomicity File_set_errhandler
    File_set_info File_set_size File_set_view File_sync File_write File_write_all
    File_write_all_begin File_write_all_begin_c File_write_all_c File_write_all_end
    File_write_at File_write_at_all File_write_at_all_begin File_write_at_all_begin_c
    File_write_at_all_c File_write_at_all_end File_write_at_c File_write_c File_write_ordered
    File_write_ordered_begin File_write_ordered_begin_c File_write_ordered_c
    File_write_ordered_end File_write_shared File_write_shared_c Register_datarep
    Register_datarep_c
}

left_out! { tools:
    T_category_changed T_category_get_categories T_category_get_cvars T_category_get_index
    T_category_get_info T_category_get_num T_category_get_pvars T_cvar_get_index T_cvar_get_info
    T_cvar_get_num T_cvar_handle_alloc T_cvar_handle_free T_cvar_read T_cvar_write
    T_enum_get_info T_enum_get_item T_finalize T_init_thread T_pvar_get_index T_pvar_get_info
    T_pvar_get_num T_pvar_handle_alloc T_pvar_handle_free T_pvar_read T_pvar_readreset
    T_pvar_reset T_pvar_session_create T_pvar_session_free T_pvar_start T_pvar_stop T_pvar_write
}

/// It has its arguments so that its error goes to the communicator's handler, like the next two.
#[export(Comm_connect)]
fn comm_accept(
    _port: In<c_char>,
    _hints: Info,
    _root: c_int,
    comm: Comm,
    _new: Out<Comm>,
) -> Result {
    comm.get().and_then(|_| no_processes())
}

#[export]
fn comm_spawn_multiple(
    _count: c_int,
    _commands: Out<Out<c_char>>,
    _arguments: Out<Out<Out<c_char>>>,
    _most: In<c_int>,
    _hints: In<Info>,
    _root: c_int,
    comm: Comm,
    _children: Out<Comm>,
    _codes: Out<c_int>,
) -> Result {
    comm.get().and_then(|_| no_processes())
}

#[export]
fn comm_spawn(
    _command: In<c_char>,
    arguments: Out<Out<c_char>>,
    _most: c_int,
    _hints: Info,
    _root: c_int,
    comm: Comm,
    _children: Out<Comm>,
    _codes: Out<c_int>,
) -> Result {
    // Only a root's arguments mean anything, and this communicator has no other rank.
    if comm == MPI_COMM_SELF && starts_a_pool(arguments) {
        end_pool("MPI_Comm_spawn", "start");
    }
    no_processes()
}

/// The only file is the null one, like in the next.
#[export]
fn file_c2f(_file: File) -> c_int {
    0
}

#[export]
fn file_f2c(_file: c_int) -> File {
    0
}
