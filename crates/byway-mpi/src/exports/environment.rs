//! The start and the end, time, memory and error codes.

use std::sync::OnceLock;
use std::thread::{self, ThreadId};

use super::prelude::*;
use crate::entry;
use crate::objects::info::Hints;
use crate::objects::{codes, comm};

/// The thread that has initialized MPI, and the level that it has asked for. Every level is safe whatever that is.
static MAIN: OnceLock<(ThreadId, c_int)> = OnceLock::new();

fn begin(level: c_int) -> Result {
    // SAFETY: any address is a raw pointer.
    let open_mpi = unsafe { byway_sys::os::symbol::<*const u8>(c"ompi_mpi_comm_world") };
    ensure!(
        open_mpi.is_none(),
        Other,
        "the program was built for Open MPI, whose ABI is not MPICH's; build it with `byway mpi-flags`"
    );
    byway::front::begin_replacing("mpi");
    comm::initialize()?;
    MAIN.get_or_init(|| (thread::current().id(), level));
    Ok(())
}

fn main_thread() -> Result<(ThreadId, c_int)> {
    MAIN.get().copied().ok_or_else(|| Class::Other.because("MPI has not been initialized"))
}

#[export]
fn init(_count: Out<c_int>, _arguments: Out<Out<Out<c_char>>>) -> Result {
    begin(MPI_THREAD_SINGLE)
}

#[export]
fn init_thread(
    _count: Out<c_int>,
    _arguments: Out<Out<Out<c_char>>>,
    required: c_int,
    provided: Out<c_int>,
) -> Result {
    begin(required.clamp(MPI_THREAD_SINGLE, MPI_THREAD_MULTIPLE))?;
    if provided.is_ignored() { Ok(()) } else { query_thread(provided) }
}

#[export]
fn query_thread(provided: Out<c_int>) -> Result {
    provided.set(main_thread()?.1)
}

#[export]
fn is_thread_main(flag: Out<c_int>) -> Result {
    flag.set((main_thread()?.0 == thread::current().id()).into())
}

#[export]
fn initialized(flag: Out<c_int>) -> Result {
    flag.set(comm::started_world().is_some().into())
}

#[export]
fn finalize() -> Result {
    world()?;
    // Libraries use these attributes to clean up while MPI still works.
    [MPI_COMM_SELF, MPI_COMM_WORLD]
        .into_iter()
        .try_for_each(|it| it.annotations()?.attributes().clear(it))?;
    comm::finalize()
}

#[export]
fn finalized(flag: Out<c_int>) -> Result {
    flag.set(comm::is_finalized().into())
}

#[export]
fn abort(_comm: Comm, code: c_int) -> Result {
    entry::abort_job(&format!("called MPI_Abort with error code {code}"), code)
}

#[export]
fn get_version(version: Out<c_int>, subversion: Out<c_int>) -> Result {
    version.set(3).and(subversion.set(1))
}

/// This is not the standard's ABI.
#[export]
fn abi_get_version(major: Out<c_int>, minor: Out<c_int>) -> Result {
    major.set(-1).and(minor.set(-1))
}

#[export]
fn abi_get_info(info: Out<Info>) -> Result {
    let (hints, size) = (Hints::default(), size_of::<Aint>().to_string());
    for key in ["mpi_aint_size", "mpi_count_size", "mpi_offset_size"] {
        hints.set(key.as_bytes(), size.as_bytes())?;
    }
    info.set(hints.to_info()?)
}

#[export]
fn abi_get_fortran_info(info: Out<Info>) -> Result {
    info.set(MPI_INFO_NULL)
}

#[export]
fn get_library_version(text: Out<c_char>, len: Out<c_int>) -> Result {
    const VERSION: &str = concat!("byway ", env!("CARGO_PKG_VERSION"), ", with MPICH's ABI");
    len.set(text.set_text(MPI_MAX_LIBRARY_VERSION_STRING, VERSION.as_bytes())?)
}

#[export]
fn get_processor_name(name: Out<c_char>, len: Out<c_int>) -> Result {
    len.set(name.set_text(MPI_MAX_PROCESSOR_NAME, rustix::system::uname().nodename().to_bytes())?)
}

#[export]
fn wtime() -> f64 {
    let mut now = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `now` is valid for the write.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut now) };
    now.tv_sec as f64 + now.tv_nsec as f64 * 1e-9
}

#[export]
fn wtick() -> f64 {
    1e-9
}

/// It is only there for a profiler to replace.
#[export]
fn pcontrol(_level: c_int) -> Result {
    Ok(())
}

#[export]
fn alloc_mem(size: Aint, _info: Info, base: OutPointer) -> Result {
    const ALIGNMENT: usize = 64;
    let (size, mut start) =
        (base.check().and(natural(size, Class::Arg, "a size"))?, std::ptr::null_mut());
    // SAFETY: `start` is valid for the write.
    let failure = unsafe { libc::posix_memalign(&mut start, ALIGNMENT, size) };
    ensure!(failure == 0, NoMem, "{size} bytes cannot be allocated");
    base.set(start as u64)
}

#[export]
fn free_mem(base: Dest) -> Result {
    // SAFETY: the standard has the caller give what `MPI_Alloc_mem` returned, once.
    unsafe { libc::free(base.address() as *mut _) };
    Ok(())
}

#[export]
fn error_class(code: c_int, class: Out<c_int>) -> Result {
    class.set(codes::class_of(code)?)
}

#[export]
fn error_string(code: c_int, text: Out<c_char>, len: Out<c_int>) -> Result {
    len.set(text.set_text(MPI_MAX_ERROR_STRING, &codes::text_of(code)?)?)
}

#[export]
fn add_error_class(class: Out<c_int>) -> Result {
    class.set(codes::add(None)?)
}

#[export]
fn add_error_code(class: c_int, code: Out<c_int>) -> Result {
    code.set(codes::add(Some(class))?)
}

#[export]
fn add_error_string(code: c_int, text: In<c_char>) -> Result {
    codes::set_text(code, text.text()?)
}

const _: () = {
    #[unsafe(export_name = "PMPIX_Query_cuda_support")]
    extern "C" fn query_cuda_support() -> c_int {
        1
    }
    entry::alias!("MPIX_Query_cuda_support", query_cuda_support);
};

const _: () = {
    #[unsafe(export_name = "PMPIX_Query_hip_support")]
    extern "C" fn query_hip_support() -> c_int {
        0
    }
    entry::alias!("MPIX_Query_hip_support", query_hip_support);
};

const _: () = {
    #[unsafe(export_name = "PMPIX_Query_ze_support")]
    extern "C" fn query_ze_support() -> c_int {
        0
    }
    entry::alias!("MPIX_Query_ze_support", query_ze_support);
};

const _: () = {
    #[unsafe(export_name = "PMPIX_GPU_query_support")]
    extern "C" fn gpu_query_support(kind: c_int, flag: Out<c_int>) -> c_int {
        entry::enter("MPIX_GPU_query_support", (), || {
            flag.set((kind == MPIX_GPU_SUPPORT_CUDA).into())
        })
    }
    entry::alias!("MPIX_GPU_query_support", gpu_query_support);
};
