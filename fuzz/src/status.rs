//! What ranks say to each other for `byway status`.

#![no_main]

mod budget;

// A few bytes can name 65,536 ranks, which are listed for a moment.
libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    budget::within(8 << 20, input, byway::fuzzing::status);
});
