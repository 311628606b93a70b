//! What a buffer holds, in Python's several notations.

use byway::Element;

/// One item of an array. A complex number is two elements, and a record is as many as it has bytes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Item {
    pub element: Element,
    pub size: usize,
}

/// NumPy's kinds, and `E` for bfloat16.
const NUMBERS: [(u8, usize, Element); 15] = [
    (b'f', 8, Element::F64),
    (b'f', 4, Element::F32),
    (b'u', 1, Element::U8),
    (b'i', 8, Element::I64),
    (b'i', 4, Element::I32),
    (b'b', 1, Element::Bool),
    (b'i', 1, Element::I8),
    (b'i', 2, Element::I16),
    (b'u', 2, Element::U16),
    (b'u', 4, Element::U32),
    (b'u', 8, Element::U64),
    (b'f', 2, Element::F16),
    (b'E', 2, Element::Bf16),
    (b'c', 8, Element::F32),
    (b'c', 16, Element::F64),
];

const NATIVE_ORDER: u8 = if cfg!(target_endian = "little") { b'<' } else { b'>' };

impl Item {
    pub const BYTES: Self = Self { element: Element::Opaque, size: 1 };

    #[inline]
    fn new(kind: u8, size: usize) -> Self {
        let number = NUMBERS.iter().find(|number| (number.0, number.1) == (kind, size));
        Self { element: number.map_or(Element::Opaque, |number| number.2), size: size.max(1) }
    }

    /// From a format of the buffer protocol. `None` if it holds references to Python objects.
    #[inline]
    pub fn of_format(format: &[u8], size: usize) -> Option<Self> {
        let bare = match format {
            [b'@' | b'=' | NATIVE_ORDER, rest @ ..] => rest,
            _ => format,
        };
        let kind = match bare {
            [b'e' | b'f' | b'd'] => b'f',
            [b'b' | b'h' | b'i' | b'l' | b'q' | b'n'] => b'i',
            [b'B' | b'H' | b'I' | b'L' | b'Q' | b'N'] => b'u',
            [b'?'] => b'b',
            [b'Z', b'f' | b'd'] | [b'F' | b'D'] => b'c',
            // The names of a record's fields stand between colons.
            _ if bare.split(|&c| c == b':').step_by(2).any(|it| it.contains(&b'O')) => return None,
            _ => b'V',
        };
        Some(Self::new(kind, size))
    }

    /// From a type string of the array interfaces, such as `<f4` or `f4`.
    pub fn of_code(code: &str) -> Option<Self> {
        let bare = code.trim_start_matches(['<', '>', '=', '|']);
        let swapped = code.starts_with(['<', '>']) && code.as_bytes()[0] != NATIVE_ORDER;
        let size = bare.get(1..)?.parse().ok()?;
        Some(Self::new(if swapped { b'V' } else { bare.as_bytes()[0] }, size))
    }

    pub fn code(self) -> String {
        let number = NUMBERS.iter().find(|it| (it.2, it.1) == (self.element, self.size));
        format!("{}{}", number.map_or(b'V', |number| number.0) as char, self.size)
    }

    pub fn is_complex(self) -> bool {
        self.element != Element::Opaque && self.size != self.element.size()
    }
}
