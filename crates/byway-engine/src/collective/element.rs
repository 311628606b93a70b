//! The kinds of number that a buffer can hold, and the ways to combine them.

use std::fmt;

use serde::{Deserialize, Serialize};

/// What a buffer holds. Slices say so by their type, and a `RawBuffer` by
/// `of`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
#[expect(missing_docs, reason = "they are Rust's names")]
pub enum Element {
    /// Bytes that can be moved but not reduced.
    Opaque,
    /// One byte, which is true unless it is 0. A result is 0 or 1.
    Bool,
    U8,
    I8,
    U16,
    I16,
    U32,
    I32,
    U64,
    I64,
    F16,
    Bf16,
    F32,
    F64,
    /// 4 bits of exponent and 3 of mantissa, with no infinity. A result beyond ±448 saturates.
    F8E4m3,
    /// 5 bits of exponent and 2 of mantissa. A result beyond ±57,344 saturates, an infinite one too.
    F8E5m2,
}

impl Element {
    /// In bytes.
    #[inline]
    pub fn size(self) -> usize {
        match self {
            Self::Opaque | Self::Bool | Self::U8 | Self::I8 | Self::F8E4m3 | Self::F8E5m2 => 1,
            Self::U16 | Self::I16 | Self::F16 | Self::Bf16 => 2,
            Self::U32 | Self::I32 | Self::F32 => 4,
            Self::U64 | Self::I64 | Self::F64 => 8,
        }
    }

    fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::Bf16 | Self::F32 | Self::F64 | Self::F8E4m3 | Self::F8E5m2)
    }
}

impl fmt::Display for Element {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Opaque => f.write_str("untyped bytes"),
            _ => f.write_str(&format!("{self:?}").to_lowercase()),
        }
    }
}

/// How the ranks' elements are combined. Integers wrap.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Reduction {
    /// For `Bool`, whether any is true.
    Sum,
    /// For `Bool`, whether all are.
    Product,
    /// NaN if any is.
    Min,
    /// NaN if any is.
    Max,
    /// The sum over the number of ranks, for integers rounded towards zero. Not for `Bool`.
    Average,
    /// The sum, after each rank has multiplied its elements by its own factor. Only for floats.
    ScaledSum(f64),
    /// Bitwise. Not for floats, like the next two.
    And,
    /// Bitwise.
    Or,
    /// Bitwise.
    Xor,
}

/// What a rank multiplies its elements by before a sum on a stream. It is of the elements' own type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Multiplier {
    /// The element with these low bits.
    Bits(u64),
    /// The element at this device address, as it is when the stream comes to the call.
    At(u64),
}

impl Multiplier {
    /// Reserved for a pre-multiplied sum, in place of a reduction's [code](Reduction::code).
    pub const CODE: u8 = 10;
}

impl Reduction {
    #[inline]
    pub fn applies_to(self, element: Element) -> bool {
        match self {
            _ if element == Element::Opaque => false,
            Self::Sum | Self::Product | Self::Min | Self::Max => true,
            Self::Average => element != Element::Bool,
            Self::ScaledSum(_) => element.is_float(),
            Self::And | Self::Or | Self::Xor => !element.is_float(),
        }
    }

    /// What the ranks must agree on, which the factor is no part of.
    #[inline]
    pub fn code(self) -> u8 {
        match self {
            Self::Sum => 1,
            Self::Product => 2,
            Self::Min => 3,
            Self::Max => 4,
            Self::Average => 5,
            Self::ScaledSum(_) => 6,
            Self::And => 7,
            Self::Or => 8,
            Self::Xor => 9,
        }
    }

    pub fn name(code: u8) -> Option<&'static str> {
        let names = [
            "sum",
            "product",
            "min",
            "max",
            "average",
            "scaled sum",
            "and",
            "or",
            "xor",
            "pre-multiplied sum",
        ];
        names.get(usize::from(code).checked_sub(1)?).copied()
    }
}
