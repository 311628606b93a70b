//! The launcher's own MPI, loaded into a rank.

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;

use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_NOW};

use crate::launcher::{Launcher, installed};

/// Open MPI's handles are pointers and MPICH's are integers. Both travel in a register.
type Handle = usize;
type AllGather =
    unsafe extern "C" fn(*const u8, c_int, Handle, *mut u8, c_int, Handle, Handle) -> c_int;

pub struct Mpi {
    library: &'static Library,
    world: Handle,
    byte: Handle,
}

impl Mpi {
    pub fn init(launcher: Launcher) -> Self {
        let path = match launcher {
            Launcher::OpenMpi4 | Launcher::Srun("pmix") => "libmpi.so.40".into(),
            Launcher::OpenMpi5 => installed("openmpi5/lib/libmpi.so.40"),
            Launcher::Mpich5 => installed("mpich5/lib/libmpi.so.12"),
            _ => installed("debian/libraries/libmpich.so.12"),
        };
        // SAFETY: the library is an MPI, and `MPI_Init` has this signature and takes nulls.
        unsafe {
            let library = Library::open(Some(path), RTLD_NOW | RTLD_GLOBAL).unwrap();
            let library = &*Box::leak(Box::new(library));
            let handle = |name: &[u8], mpich| {
                library.get::<*mut c_void>(name).map_or(mpich, |it| it.into_raw() as Handle)
            };
            let world = handle(b"ompi_mpi_comm_world", 0x4400_0000);
            let byte = handle(b"ompi_mpi_byte", 0x4c00_010d);
            type Init = unsafe extern "C" fn(*mut c_int, *mut c_void) -> c_int;
            assert_eq!(library.get::<Init>(b"MPI_Init").unwrap()(null_mut(), null_mut()), 0);
            Self { library, world, byte }
        }
    }

    /// `all` must have room for every rank's `own`.
    pub fn all_gather(&self, own: &[u8], all: &mut [u8]) -> Result<(), c_int> {
        let (len, world, byte) = (own.len() as c_int, self.world, self.byte);
        // SAFETY: this is the function's signature, and the buffers are as long as it is told.
        let status = unsafe {
            let call = self.library.get::<AllGather>(b"MPI_Allgather").unwrap();
            call(own.as_ptr(), len, byte, all.as_mut_ptr(), len, byte, world)
        };
        if status == 0 { Ok(()) } else { Err(status) }
    }

    pub fn finalize(self) {
        // SAFETY: this is the function's signature.
        let status = unsafe {
            self.library.get::<unsafe extern "C" fn() -> c_int>(b"MPI_Finalize").unwrap()()
        };
        assert_eq!(status, 0);
    }
}
