//! `libmpi.so.12`: MPI's C interface with MPICH's ABI. It translates, and `byway-mpi-core` does the work.
//!
//! | Part | Has |
//! |---|---|
//! | `exports` | The functions, a file for each chapter of the standard |
//! | `entry` | What stands between C and each function: errors go to their handlers, and no panic gets past |
//! | `objects` | What the handles name, with the program's callbacks |
//! | `abi` | Every number and layout that is MPICH's choice |
//!
//! `include/mpi.h` is made from `abi` and `exports` by `scripts/build-mpi-header`.

mod abi;
mod entry;
mod exports;
mod objects;
