//! What a peer sends over a wire.

#![no_main]

mod budget;

// One header can make the engine set aside a whole manifest, of 2.4 MiB, before any of it comes.
libfuzzer_sys::fuzz_target!(|input: &[u8]| budget::within(4 << 20, input, byway::fuzzing::frames));
