//! Starting and ending.

use std::ffi::{c_int, c_uint, c_void};
use std::sync::{Arc, Mutex, Once};

use byway::heap::{self, Heap, misuse};
use byway::{Result, UniqueId, World};
use byway_base::thread::Locked;
use byway_sys::cuda::{self, Context};

use crate::entry::{self, export};
use crate::{modules, mpi, settings};

const WITH_MPI_COMM: c_uint = 2;
const WITH_UNIQUE_ID: c_uint = 8;

/// `nvshmemx_init_attr_t`, of which programs set only what their flag needs.
#[repr(C)]
struct Attributes {
    mpi_comm: *mut c_void,
    id: *const [u8; UniqueId::LEN],
    rank: c_int,
    size: c_int,
}

/// The starts that no `nvshmem_finalize` has matched.
static STARTS: Mutex<usize> = Mutex::new(0);

unsafe extern "C" {
    fn on_exit(hook: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
}

extern "C" fn exiting(status: c_int, _: *mut c_void) {
    entry::current().filter(|_| status == 0).into_iter().for_each(|heap| heap.leave());
}

fn thread_context() -> Option<&'static Context> {
    // SAFETY: it is the default stream.
    unsafe { cuda::driver().ok()?.context_of_stream(0) }.ok()
}

/// Opens the heap if every rank has chosen its GPU. It is a collective until then.
pub fn open_if_chosen(heap: &Heap) -> Result<()> {
    open_in(heap, thread_context())
}

/// Opens the heap. A thread that has chosen no GPU is on the first, as in the CUDA runtime.
pub fn open(heap: &Heap) -> Result<()> {
    let first = || {
        let unusable = |why: String| misuse(format!("NVSHMEM needs a GPU: {why}"));
        let driver = cuda::driver().map_err(|error| unusable(error.to_string()))?;
        driver.primary(0).map_err(|error| unusable(error.to_string()))
    };
    match thread_context() {
        Some(context) => heap.check_context(context).and_then(|()| open_in(heap, Some(context))),
        None if heap.state().is_some() => Ok(()),
        None => open_in(heap, Some(first()?)),
    }
}

fn open_in(heap: &Heap, context: Option<&'static Context>) -> Result<()> {
    heap.open(context)?;
    if heap.state().is_some() && context.is_some_and(|it| heap.check_context(it).is_ok()) {
        modules::update(heap.state());
    }
    Ok(())
}

/// # Safety
/// The attributes that `flags` names are as `nvshmemx.h` describes them.
unsafe fn join(
    flags: c_uint,
    attributes: *const Attributes,
    mpi: Option<mpi::Calls>,
) -> Result<World> {
    match flags {
        0 if World::launched() => World::from_env(),
        0 => Ok(World::builder().build_local(1)?.remove(0)),
        WITH_MPI_COMM | WITH_UNIQUE_ID if attributes.is_null() => {
            Err(misuse("nvshmemx_init_attr has no attributes"))
        }
        // SAFETY: the caller's promise.
        WITH_MPI_COMM => unsafe { mpi::join((*attributes).mpi_comm, mpi) },
        WITH_UNIQUE_ID => {
            // SAFETY: the caller's promise.
            let (id, rank, size) =
                unsafe { ((*attributes).id.as_ref(), (*attributes).rank, (*attributes).size) };
            let id = UniqueId::from_bytes(
                id.ok_or_else(|| misuse("nvshmemx_init_attr has no unique id"))?,
            )?;
            if !(0..size).contains(&rank) {
                return Err(misuse(format!("nvshmemx_init_attr is for rank {rank} of {size}")));
            }
            World::builder().unique_id(&id).rank(rank as usize).size(size as usize).build()
        }
        _ => Err(misuse(format!("nvshmemx_init_attr does not support the flags {flags:#x}"))),
    }
}

export! {
    fn byway_nvshmem_start(flags: c_uint, attributes: *const Attributes, mpi: Option<&mpi::Calls>) {
        let mut starts = STARTS.locked();
        *starts += 1;
        if *starts == 1 {
            let options = settings::options()?;
            // SAFETY: the header's contract.
            let world = unsafe { join(flags, attributes, mpi.copied()) }?;
            entry::replace(Some(Arc::new(Heap::new(world, options)?)));
            // It comes after the world's own, and so runs before that has flushed.
            static HOOK: Once = Once::new();
            // SAFETY: the library is never unloaded.
            HOOK.call_once(|| _ = unsafe { on_exit(exiting, std::ptr::null_mut()) });
        }
        open_if_chosen(&*entry::heap()?)
    }

    fn nvshmem_finalize() {
        let mut starts = STARTS.locked();
        if *starts == 1 {
            let heap = entry::heap()?;
            heap.close()?;
            if thread_context().is_some_and(|it| heap.check_context(it).is_ok()) {
                modules::update(None);
            }
            modules::forget();
            entry::replace(None);
        }
        *starts = starts.saturating_sub(1);
        Ok(())
    }

    fn nvshmemx_init_status() -> c_int {
        Ok(entry::current().map_or(0, |heap| 1 + c_int::from(heap.state().is_some())))
    }

    fn nvshmemx_get_uniqueid(id: Option<&mut [u8; UniqueId::LEN]>) -> c_int {
        let id = id.ok_or_else(|| misuse("nvshmemx_get_uniqueid was given a null pointer"))?;
        *id = World::builder().id_with_own_root()?.to_bytes();
        Ok(0)
    }

    fn byway_nvshmem_exit(status: c_int) {
        Err(heap::job_ended(entry::current().map_or(0, |heap| heap.rank()), status))
    }

    fn byway_nvshmem_no_such_constant(value: c_int) {
        Err(misuse(format!("{value} is no comparison, or no operation of a signal")))
    }
}
