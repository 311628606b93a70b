//! The derived datatypes that an MPI program builds.

#![no_main]

mod budget;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    budget::within(2 << 20, input, byway_mpi_core::fuzzing::datatypes);
});
