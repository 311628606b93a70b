//! Cuts a log into overlapping windows of a fixed size.

use std::io::{self, Read};
use std::ops::Range;

use super::fold::fold_into;
use super::source::{Cleaner, refuse_binary};

/// A window is searched for the wordings that begin in its middle. The margins, which it shares
/// with its neighbours, hold the rest of a wording and of its line.
const MARGIN: usize = 4 << 10;
const SIZE: usize = 256 << 10;

#[derive(Default)]
pub(super) struct Window {
    pub text: Vec<u8>,
    /// How many of its bytes lie before the next window.
    pub advance: usize,
    /// Its middle, in `text`.
    pub middle: Range<usize>,
    pub folded: Vec<u8>,
    /// Its middle, in `folded`.
    pub folded_middle: Range<usize>,
}

impl Window {
    fn holding(mut self, text: &[u8], middle: Range<usize>, advance: usize) -> Self {
        text.clone_into(&mut self.text);
        self.folded.clear();
        let parts = [0..middle.start, middle.clone(), middle.end..text.len()];
        let [from, to, _] = parts.map(|part| {
            fold_into(text, part, &mut self.folded);
            self.folded.len()
        });
        Self { advance, middle, folded_middle: from..to, ..self }
    }
}

/// Gives `swap` each window of `log`, up to an error if there is one, and fills what it returns
/// next. Fresh memory for each would cost more than reading.
pub(super) fn cut(mut log: impl Read, mut swap: impl FnMut(Window) -> Window) -> io::Result<()> {
    let mut spare = Window::default();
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
            if start == 0 {
                refuse_binary(&text[..len])?;
            }
            let advance = len - 2 * MARGIN;
            spare = swap(spare.holding(&text[..len], start..len - MARGIN, advance));
            text.copy_within(advance..len, 0);
            (start, len) = (MARGIN, 2 * MARGIN);
        }
    };
    if start == 0 {
        refuse_binary(&text[..len])?;
    }
    swap(spare.holding(&text[..len], start..len, len));
    end
}
