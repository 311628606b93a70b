//! What processes give each other so that they can meet.

#![no_main]

mod budget;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    budget::within(256 << 10, input, byway::fuzzing::handles);
});
