//! Meeting through the program's own MPI.

use std::ffi::{c_char, c_int, c_void};

use byway::heap::misuse;
use byway::{Result, World};
use byway_sys::os::symbol;

/// What `nvshmemx.h` gives where it comes after `mpi.h`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Calls {
    place: unsafe extern "C" fn(*mut c_void, *mut c_int, *mut c_int) -> c_int,
    all_gather: unsafe extern "C" fn(*mut c_void, *const u8, c_int, *mut u8) -> c_int,
}

/// `MPI_BYTE` in MPICH and its derivatives, whose handles are `int`s.
const MPICH_BYTE: usize = 0x4c00_010d;
const MPICH_DERIVATIVES: [&str; 4] = ["MPICH", "MVAPICH", "Intel(R) MPI", "CRAY"];

fn has_mpich_abi() -> bool {
    type Version = unsafe extern "C" fn(*mut c_char, *mut c_int) -> c_int;
    let (mut text, mut len) = (vec![0_u8; 1 << 16], 0);
    // SAFETY: this is the function's type, and every MPI's longest answer fits.
    unsafe {
        let Some(ask) = symbol::<Version>(c"MPI_Get_library_version") else { return false };
        ask(text.as_mut_ptr().cast(), &mut len);
    }
    MPICH_DERIVATIVES.iter().any(|name| String::from_utf8_lossy(&text).contains(name))
}

/// # Safety
/// `comm` points to a communicator of the MPI that the program has started, and `calls` are for that MPI.
pub unsafe fn join(comm: *mut c_void, calls: Option<Calls>) -> Result<World> {
    if comm.is_null() {
        return Err(misuse("nvshmemx_init_attr has no mpi_comm"));
    }
    let (mut rank, mut size) = (0, 0);
    if let Some(Calls { place, all_gather }) = calls {
        // SAFETY: the caller's promise.
        checked(unsafe { place(comm, &mut rank, &mut size) }).map_err(misuse)?;
        // SAFETY: as above, and `all` has room for every rank's part.
        return meet(rank, size, |own, all| unsafe {
            all_gather(comm, own.as_ptr(), own.len() as c_int, all.as_mut_ptr())
        });
    }
    let unknown = || {
        misuse(
            "nvshmemx_init_attr does not know this program's MPI; include mpi.h before nvshmemx.h, or start from a unique id",
        )
    };
    // SAFETY: the caller's promise, and the MPI says what type a communicator has.
    let (comm, byte) = unsafe {
        match symbol::<*mut c_void>(c"ompi_mpi_byte") {
            Some(byte) => (*comm.cast::<usize>(), byte as usize),
            None if has_mpich_abi() => (*comm.cast::<c_int>() as usize, MPICH_BYTE),
            None => return Err(unknown()),
        }
    };
    // An `int` and a pointer are passed in the same register.
    type Ask = unsafe extern "C" fn(usize, *mut c_int) -> c_int;
    type Gather =
        unsafe extern "C" fn(*const u8, c_int, usize, *mut u8, c_int, usize, usize) -> c_int;
    for (name, answer) in [(c"MPI_Comm_rank", &mut rank), (c"MPI_Comm_size", &mut size)] {
        // SAFETY: this is the function's type.
        checked(unsafe { symbol::<Ask>(name).ok_or_else(unknown)?(comm, answer) })
            .map_err(misuse)?;
    }
    // SAFETY: this is the function's type.
    let gather = unsafe { symbol::<Gather>(c"MPI_Allgather") }.ok_or_else(unknown)?;
    meet(rank, size, |own, all| {
        let len = own.len() as c_int;
        // SAFETY: `all` has room for every rank's part.
        unsafe { gather(own.as_ptr(), len, byte, all.as_mut_ptr(), len, byte, comm) }
    })
}

fn checked(code: c_int) -> Result<(), String> {
    if code == 0 { Ok(()) } else { Err(format!("MPI returned error {code}")) }
}

fn meet(rank: c_int, size: c_int, all_gather: impl Fn(&[u8], &mut [u8]) -> c_int) -> Result<World> {
    let builder = World::builder().rank(rank as usize).size(size as usize);
    builder.build_with(|own, all| checked(all_gather(own, all)))
}
