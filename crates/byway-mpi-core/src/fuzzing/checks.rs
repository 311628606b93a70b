//! What must be the same of a datatype and of its type map.

use std::ops::Range;
use std::sync::LazyLock;

use super::type_map::{TypeMap, external_size};
use crate::buffer::Buffer;
use crate::datatype::{Basic, Datatype, Number, Runs};

/// Data that lie further apart are not packed.
const MOST_MEMORY: i128 = 16 << 10;

pub fn description(datatype: &Datatype, map: &TypeMap) {
    let spans = [(datatype.lower_bound(), datatype.extent()), datatype.true_span()];
    assert_eq!(Some(spans), map.spans());
    assert_eq!(
        [datatype.size(), datatype.external_size()].map(|it| it as u128),
        [map.size, map.external_size]
    );
    assert_eq!(datatype.elements_in(datatype.size()), Some(map.elements as usize));
    let (mut len, mut elements) = (0, 0);
    for entry in map.entries.iter().take(24) {
        assert_eq!(datatype.elements_in(len), (!entry.continues).then_some(elements));
        assert!(entry.continues || datatype.len_of(elements) == len);
        assert!(entry.number.size() == 1 || datatype.elements_in(len + 1).is_none());
        assert!(datatype.basic().is_none_or(|it| it.numbers().any(|it| it == entry.number)));
        (len, elements) = (len + entry.number.size(), elements + usize::from(!entry.continues));
    }
}

/// Of `count` items. `cuts` choose a part of their first bytes.
pub fn packing(datatype: &Datatype, map: &TypeMap, count: usize, cuts: [u8; 2]) {
    let all = map.repeated(count, map.extent()).marked(Some(0), Some(0));
    let Some([_, reach]) = all.spans() else { return };
    assert_eq!(datatype.reach(count).ok(), Some(reach));
    let offsets = all.bytes();
    assert_eq!(walked(datatype, count, offsets.len()), offsets);
    assert!(!datatype.is_contiguous(count) || offsets.is_sorted_by(|a, b| a + 1 == *b));

    let (Some(&low), Some(&high)) = (offsets.iter().min(), offsets.iter().max()) else { return };
    if high - low >= MOST_MEMORY {
        return;
    }
    let mut memory = Vec::from_iter((0..=high - low).map(|at| (at % 251) as u8));
    let places = Vec::from_iter(offsets.iter().map(|it| (it - low) as usize));
    let address = (memory.as_mut_ptr() as u64).wrapping_sub(low as u64);
    // SAFETY: `memory` has the bytes at `places`, and no call below asks for more than those.
    let Ok(buffer) = (unsafe { Buffer::new(address, count, datatype.clone()) }) else {
        // The bytes that are not listed can lie so far off that it is taken for a null pointer.
        return assert!(all.size > places.len() as u128);
    };
    if all.size == places.len() as u128 {
        external(&buffer, &all, &Vec::from_iter(places.iter().map(|&at| memory[at])));
    }
    let [first, second] = cuts.map(|it| usize::from(it) * places.len() / 255);
    let Range { start, end } = first.min(second)..first.max(second);
    copies(&buffer, &mut memory, &places[..end]);
    let part = buffer.part(start..end).unwrap();
    assert_eq!(part.size(), end - start);
    copies(&part, &mut memory, &places[start..end]);
}

/// The displacements of the first `len` bytes.
fn walked(datatype: &Datatype, count: usize, len: usize) -> Vec<i128> {
    let mut all = Vec::new();
    datatype.walk_first(len, 0, count, |Runs { start, len: each, count, stride }| {
        assert!(all.len() < len, "the walk goes on past the bytes that were asked for");
        let runs =
            (0..count as i64).map(|at| i128::from(start.wrapping_add(at.wrapping_mul(stride))));
        all.extend(runs.flat_map(|start| start..start + each as i128).take(len - all.len()));
    });
    all
}

/// The buffer's first bytes are at these `places` of `memory`, and it touches no others.
fn copies(buffer: &Buffer, memory: &mut [u8], places: &[usize]) {
    let (mut packed, mut expected) = (vec![0; places.len()], memory.to_vec());
    buffer.pack(&mut packed).unwrap();
    assert!(places.iter().map(|&at| memory[at]).eq(packed.iter().copied()));
    packed.iter_mut().zip(1..=u64::MAX).for_each(|(byte, at)| *byte ^= at as u8 | 1);
    places.iter().zip(&packed).for_each(|(&at, &byte)| expected[at] = byte);
    buffer.unpack(&packed).unwrap();
    assert_eq!(memory, expected);
}

/// In `external32` a number has its low bytes, the most significant first.
fn external(buffer: &Buffer, map: &TypeMap, mut native: &[u8]) {
    static BYTE: LazyLock<Datatype> =
        LazyLock::new(|| Datatype::predefined(Basic::Number(Number::U8)));
    let numbers = map.entries.iter().flat_map(|it| {
        native.split_off(..it.number.size()).unwrap()[..external_size(it.number)].iter().rev()
    });
    let expected = Vec::from_iter(numbers.copied());
    let mut found = vec![0; expected.len()];
    // SAFETY: they are `found`'s bytes.
    let packed = unsafe { Buffer::new(found.as_mut_ptr() as u64, found.len(), BYTE.clone()) };
    buffer.pack_external(&packed.unwrap()).unwrap();
    assert_eq!(found, expected);
}
