//! What a peer sends over the links of `tcp`.

#![no_main]

mod budget;

libfuzzer_sys::fuzz_target!(|input: &[u8]| budget::within(
    256 << 10,
    input,
    byway::fuzzing::segments
));
