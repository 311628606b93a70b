//! The random bytes of a proof.

use byway_proto::route::{Fault, Verdict};

pub fn pattern(seed: u64, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

/// Checks what arrived against the pattern that was sent.
pub fn compare(seed: u64, arrived: &[u8]) -> Result<(), Fault> {
    const PIECE: usize = 4096;
    let (mut rng, mut sent, mut count, mut first) =
        (fastrand::Rng::with_seed(seed), [0; PIECE], 0, None);
    for (index, piece) in arrived.chunks(PIECE).enumerate() {
        let sent = &mut sent[..piece.len()];
        rng.fill(sent);
        if sent != piece {
            let wrong = || (0..piece.len()).filter(|&at| sent[at] != piece[at]);
            first = first.or(wrong().next().map(|at| index * PIECE + at));
            count += wrong().count();
        }
    }
    let Some(first) = first else { return Ok(()) };
    let evidence =
        format!("{count} of {} bytes arrived changed, the first at offset {first}", arrived.len());
    Err(Fault::new(Verdict::Corrupted, evidence))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_changed_byte_is_found() {
        let mut bytes = pattern(1, 5000);
        assert_eq!(compare(1, &bytes), Ok(()));
        bytes[4321] ^= 4;
        assert_eq!(
            compare(1, &bytes).unwrap_err().evidence,
            "1 of 5000 bytes arrived changed, the first at offset 4321"
        );
    }
}
