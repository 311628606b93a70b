//! Seeded byte patterns in which a stale, shifted or misplaced piece shows.

/// The pattern's eight-byte words, from byte `offset` on.
fn words(seed: u64, offset: usize) -> impl FnMut() -> [u8; 8] {
    assert!(offset.is_multiple_of(8), "offsets are multiples of 8");
    let mut random = fastrand::Rng::with_seed(seed);
    let (start, step) = (random.u64(..), random.u64(..) | 1);
    let mut state = start.wrapping_add(step.wrapping_mul(offset as u64 / 8));
    move || {
        state = state.wrapping_add(step);
        (state ^ state >> 29).to_le_bytes()
    }
}

/// The first `len` bytes of the pattern.
pub fn bytes(seed: u64, len: usize) -> Vec<u8> {
    let mut buffer = vec![0; len];
    fill(seed, &mut buffer);
    buffer
}

/// Writes the start of the pattern.
pub fn fill(seed: u64, buffer: &mut [u8]) {
    fill_from(seed, 0, buffer);
}

/// Writes the pattern from `offset` on, which is a multiple of 8.
pub fn fill_from(seed: u64, offset: usize, buffer: &mut [u8]) {
    let mut next = words(seed, offset);
    let (whole, rest) = buffer.as_chunks_mut();
    for word in whole {
        *word = next();
    }
    rest.copy_from_slice(&next()[..rest.len()]);
}

/// Panics, naming the first wrong byte, unless `buffer` holds the start of the pattern.
#[track_caller]
pub fn check(seed: u64, buffer: &[u8]) {
    check_from(seed, 0, buffer);
}

/// Like [`check`], for the pattern from `offset` on, which is a multiple of 8.
#[track_caller]
pub fn check_from(seed: u64, offset: usize, buffer: &[u8]) {
    if let Some(at) = first_difference(seed, offset, buffer) {
        let (len, found) = (buffer.len(), &buffer[at..buffer.len().min(at + 16)]);
        let at = offset + at;
        panic!("pattern {seed}: byte {at} is wrong in {len} from {offset}: found {found:02x?}");
    }
}

/// The index of the first byte of `buffer` that is not the pattern's, read from `offset` on.
pub fn first_difference(seed: u64, offset: usize, buffer: &[u8]) -> Option<usize> {
    let mut next = words(seed, offset);
    let within = |found: &[u8], word: [u8; 8]| found.iter().zip(word).position(|(a, b)| *a != b);
    let (whole, rest) = buffer.as_chunks::<8>();
    for (index, found) in whole.iter().enumerate() {
        let word = next();
        if u64::from_le_bytes(*found) != u64::from_le_bytes(word) {
            return within(found, word).map(|byte| index * 8 + byte);
        }
    }
    within(rest, next()).map(|byte| whole.len() * 8 + byte)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_wrong_byte_is_found() {
        let good = bytes(7, 21);
        assert_eq!(first_difference(7, 0, &good), None);
        for at in 0..good.len() {
            let mut bad = good.clone();
            bad[at] ^= 1;
            assert_eq!(first_difference(7, 0, &bad), Some(at));
        }
    }

    #[test]
    fn seeds_and_offsets_matter() {
        let good = bytes(7, 64);
        assert_eq!(first_difference(7, 16, &good[16..]), None);
        assert!(first_difference(7, 8, &good[16..]).is_some());
        assert!(first_difference(7, 1 << 32, &good).is_some());
        assert!(first_difference(8, 0, &good).is_some());
    }
}
