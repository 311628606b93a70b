//! A fuzzer's bytes, read as a series of choices.

/// What is left of the input. Past its end every choice is the first.
pub struct Input<'a>(pub &'a [u8]);

impl<'a> Input<'a> {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn byte(&mut self) -> u8 {
        self.0.split_off_first().copied().unwrap_or(0)
    }

    /// A number below `count`, which is at most 256.
    pub fn below(&mut self, count: usize) -> usize {
        usize::from(self.byte()) % count
    }

    pub fn flag(&mut self) -> bool {
        self.below(2) == 1
    }

    /// Any number, but mostly a small one.
    pub fn number(&mut self) -> u64 {
        match self.byte() {
            small @ ..0xf8 => small.into(),
            width => (0xf8..=width).fold(0, |number, _| number << 8 | u64::from(self.byte())),
        }
    }

    /// As many bytes as the next number says, if there are that many.
    pub fn piece(&mut self) -> &'a [u8] {
        let len = self.number() as usize;
        let piece;
        (piece, self.0) = self.0.split_at(len.min(self.0.len()));
        piece
    }

    pub fn rest(&mut self) -> &'a [u8] {
        std::mem::take(&mut self.0)
    }
}
