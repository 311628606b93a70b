//! Cuts a log into overlapping windows of a fixed size.

use std::io::{self, Read};
use std::ops::Range;

use super::fold::fold_into;
use super::source::Cleaner;

/// A window is searched for the wordings that begin in its middle. The margins, which it shares
/// with its neighbours, hold the rest of a wording and of its line.
const MARGIN: usize = 4 << 10;
const SIZE: usize = 256 << 10;

pub(super) struct Window {
    pub text: Vec<u8>,
    /// How many of its bytes lie before the next window.
    pub advance: usize,
    pub folded: Vec<u8>,
    /// In `folded`.
    pub middle: Range<usize>,
}

impl Window {
    fn new(text: Vec<u8>, middle: Range<usize>, advance: usize) -> Self {
        let mut folded = Vec::with_capacity(text.len());
        let parts = [0..middle.start, middle.clone(), middle.end..text.len()];
        let [from, to, _] = parts.map(|part| {
            fold_into(&text, part, &mut folded);
            folded.len()
        });
        Self { text, advance, folded, middle: from..to }
    }
}

/// Gives `take` each window of `log`, up to an error if there is one.
pub(super) fn cut(mut log: impl Read, mut take: impl FnMut(Window)) -> io::Result<()> {
    let (mut text, mut cleaner) = (vec![0; SIZE], Cleaner::default());
    let (mut start, mut len) = (0, 0);
    let end = loop {
        match log.read(&mut text[len..]) {
            Ok(0) => break Ok(()),
            Ok(more) => len += cleaner.clean(&mut text[len..len + more]),
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => break Err(error),
        }
        if len > SIZE - MARGIN {
            let advance = len - 2 * MARGIN;
            take(Window::new(text[..len].to_vec(), start..len - MARGIN, advance));
            text.copy_within(advance..len, 0);
            (start, len) = (MARGIN, 2 * MARGIN);
        }
    };
    text.truncate(len);
    take(Window::new(text, start..len, len));
    end
}
