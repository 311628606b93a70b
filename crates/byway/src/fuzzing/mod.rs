//! The bodies of the fuzz targets, which need the crate's private parsers.
//!
//! Each reads its input as a script, so that any bytes get past the first check and no corpus is
//! needed to begin with. Unit tests run them on random scripts.

mod frames;
mod input;
mod pair;
mod segments;

pub use frames::frames;
pub(crate) use input::Input;
pub use segments::segments;

/// Gives `bytes` to one of the parsers that a start uses.
pub fn rendezvous(bytes: &[u8]) {
    crate::rendezvous::fuzzing::run(Input(bytes));
}

/// Text that came from outside must be fit to print.
#[track_caller]
pub(crate) fn assert_printable(text: &str) {
    assert!(text.len() < 4096 && !text.contains(char::is_control), "{text:?}");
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
}
