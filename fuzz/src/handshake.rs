//! How two ranks connect, with a relay between them.

#![no_main]

mod budget;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    budget::within(1 << 20, input, byway::fuzzing::handshake);
});
