//! What a program that was built for MPICH names although its source does not. The loader wants each at once.

use super::prelude::*;
use crate::entry::{self, alias};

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

conversions! { Comm Errhandler Group Info Message Op Request Type Win }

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
