//! Reduces text to what survives a mailer, a forum and a terminal.
//!
//! Letters and digits stay. A letter is a capital if and only if it begins a word, and a dot stands
//! between two numbers: `Cuda failure 217, at 10:05` becomes `CudaFailure217At10.05`.

pub(super) const BETWEEN_NUMBERS: u8 = b'.';

const GAP: u8 = 0;
const LETTER: u8 = 1;
const DIGIT: u8 = 2;

/// For each byte, its class and its lower case.
static CLASSES: [(u8, u8); 256] = {
    let mut classes = [(GAP, 0); 256];
    let mut byte = 0u8;
    while byte < 128 {
        if byte.is_ascii_alphanumeric() {
            let class = if byte.is_ascii_digit() { DIGIT } else { LETTER };
            classes[byte as usize] = (class, byte.to_ascii_lowercase());
        }
        byte += 1;
    }
    classes
};

/// Folds a text that comes in pieces.
#[derive(Clone, Copy, Default)]
pub(super) struct Folder {
    /// The class of the last byte.
    last: u8,
    /// Whether the last byte that was kept is a digit.
    in_numbers: bool,
}

impl Folder {
    /// Writes the folded `piece` to `out`, which is two bytes longer at least, and returns its length.
    ///
    /// Text gives a branch predictor nothing to learn, so this writes always and advances by 0 or 1.
    pub(super) fn fold(&mut self, piece: &[u8], out: &mut [u8]) -> usize {
        let (Self { mut last, mut in_numbers }, mut len) = (*self, 0);
        for &byte in piece {
            let (class, lower) = CLASSES[usize::from(byte)];
            out[len] = BETWEEN_NUMBERS;
            len += usize::from((class == DIGIT) & (last == GAP) & in_numbers);
            out[len] = lower ^ (u8::from((class == LETTER) & (last != LETTER)) << 5);
            len += usize::from(class != GAP);
            in_numbers = (class == DIGIT) | ((class == GAP) & in_numbers);
            last = class;
        }
        *self = Self { last, in_numbers };
        len
    }

    /// Where in `text` the byte is that became byte `at` of the folded text.
    pub(super) fn origin(mut self, text: &[u8], at: usize) -> usize {
        const STRIDE: usize = 512;
        let (mut out, mut offset, mut len) = ([0; STRIDE + 2], 0, 0);
        for stride in [STRIDE, 1] {
            for piece in text[offset..].chunks(stride) {
                let mut further = self;
                let added = further.fold(piece, &mut out);
                if len + added > at {
                    break;
                }
                (self, offset, len) = (further, offset + piece.len(), len + added);
            }
        }
        offset
    }
}

pub(super) fn fold(text: &str) -> Vec<u8> {
    let mut out = vec![0; text.len() + 2];
    let len = Folder::default().fold(text.as_bytes(), &mut out);
    out.truncate(len);
    out
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn words_and_numbers_keep_their_bounds() {
        let text = "“CUDA fail\nure” 217, at 10:05x";
        assert_eq!(fold(text), b"CudaFailUre217At10.05X");
        let origin = |at| &text[Folder::default().origin(text.as_bytes(), at)..];
        assert_eq!([origin(0), origin(11), origin(19)], [&text[3..], "217, at 10:05x", "05x"]);
    }
}
