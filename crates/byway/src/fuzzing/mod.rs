//! The bodies of the fuzz targets, which need the crate's private parsers.
//!
//! Each reads its input as a script, so that any bytes get past the first check and no corpus is
//! needed to begin with. Unit tests run them on random scripts.

mod frames;
mod handles;
mod pair;
mod segments;

pub use byway_transport::testing::handshake;
pub(crate) use byway_transport::testing::{Input, assert_printable};
pub use frames::frames;
pub use handles::handles;
pub use segments::segments;

/// Gives `bytes` to one of the parsers that a start uses.
pub fn rendezvous(bytes: &[u8]) {
    crate::rendezvous::fuzzing::run(Input(bytes));
}

/// Gives `bytes` to a rank that surveys its job, or to one that is asked.
pub fn status(bytes: &[u8]) {
    crate::status::fuzzing::run(Input(bytes));
}

#[cfg(test)]
mod tests {
    /// Mostly small numbers, which name things that exist.
    fn scripts() -> impl Iterator<Item = Vec<u8>> {
        (0..1000).map(|seed| {
            let mut rng = fastrand::Rng::with_seed(seed);
            (0..rng.usize(..300)).map(|_| rng.u8(..) >> rng.u8(..8)).collect()
        })
    }

    #[test]
    fn the_frames_target_passes_random_scripts() {
        scripts().for_each(|script| super::frames(&script));
    }

    #[test]
    fn the_segments_target_passes_random_scripts() {
        scripts().for_each(|script| super::segments(&script));
    }

    #[test]
    fn the_rendezvous_target_passes_random_scripts() {
        scripts().for_each(|script| super::rendezvous(&script));
    }

    #[test]
    fn the_handshake_target_passes_random_scripts() {
        scripts().for_each(|script| super::handshake(&script));
    }

    #[test]
    fn the_handles_target_passes_random_scripts() {
        scripts().for_each(|script| super::handles(&script));
    }

    #[test]
    fn the_status_target_passes_random_scripts() {
        scripts().for_each(|script| super::status(&script));
    }
}
