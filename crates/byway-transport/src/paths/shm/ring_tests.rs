//! The ring on real memory. These tests stand apart because `tests/loom` includes `ring.rs`.

use std::cell::Cell;
use std::collections::VecDeque;
use std::sync::atomic::Ordering::Release;

use byway_sys::os::Mapping;
use proptest::prelude::*;

use super::ring::*;

fn ring() -> (Writer, Reader) {
    let memory = Mapping::private(LEN).unwrap();
    (Writer::new(memory.clone()), Reader::new(memory))
}

fn length() -> impl Strategy<Value = usize> {
    prop_oneof![0..200usize, 0..9000usize, 0..BULK_LEN + 99]
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(64))]

    #[test]
    fn the_ring_is_a_queue_of_bytes(steps in prop::collection::vec((any::<bool>(), 0..130usize, length()), 0..400)) {
        let (mut writer, mut reader) = ring();
        let mut model = VecDeque::<u8>::new();
        let mut source = vec![0; BULK_LEN + 999];
        fastrand::Rng::with_seed(1).fill(&mut source);
        for (step, (writes, head, len)) in steps.into_iter().enumerate() {
            if writes {
                let bytes = &source[step..step + head + len];
                let promised = head <= INLINE && len <= BULK_LEN / 4 && writer.has_room(len);
                prop_assert!(promised || head > INLINE || len > BULK_LEN / 4 || !model.is_empty());
                let whole = promised && head % 2 == 1 && writer.write_whole([], bytes, BULK_LEN);
                let taken = if whole { bytes.len() } else { writer.write(&bytes[..head], &bytes[head..]) };
                prop_assert!(!promised || taken == bytes.len());
                model.extend(&bytes[..taken]);
            } else {
                let mut into = vec![0; len];
                let got = reader.read(&mut into, || ()).unwrap();
                prop_assert_eq!(got, len.min(model.len()));
                prop_assert!(model.drain(..got).eq(into[..got].iter().copied()));
            }
        }
    }
}

#[test]
fn each_sleeper_is_woken_once() {
    let (mut writer, mut reader) = ring();
    assert!(reader.arm());
    while writer.write(b"fill", &[]) > 0 {}
    assert!(writer.must_wake_reader() && !writer.must_wake_reader() && !reader.arm());
    assert!(writer.arm());
    let wakes = Cell::new(0);
    assert_eq!(reader.read(&mut [0; 9999], || wakes.set(wakes.get() + 1)), Ok(4 * CELLS));
    assert_eq!(wakes.get(), 1);
    assert!(!writer.arm());
}

#[test]
fn a_prefetch_does_not_hide_new_room_from_a_writer_that_would_sleep() {
    let (mut writer, mut reader) = ring();
    while writer.write(&[], &[1; WHOLE]) > 0 {}
    assert_eq!(reader.read(&mut vec![0; BULK_LEN], || ()), Ok(BULK_LEN));
    writer.expect(WHOLE);
    writer.fetch_more();
    assert!(writer.has_more_to_fetch() && !writer.arm());
}

#[test]
fn a_forged_stamp_is_an_error() {
    let memory = Mapping::private(LEN).unwrap();
    let mut reader = Reader::new(memory.clone());
    memory.word(FIRST_CELL).store(1 << 32 | 0xff_ffff, Release);
    assert!(reader.read(&mut [0; 8], || ()).is_err());
}
