//! Reductions of host memory, compiled for several instruction sets and chosen at run time.
//!
//! Each element is computed on its own, from first operand to last, with no fused or reordered
//! arithmetic. So every instruction set gives the same bits. Buffers need no alignment.

use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};
use multiversion::multiversion;
use zerocopy::IntoBytes;

use super::minifloat::{E4m3, E5m2};
use super::{Element, Reduction};
use byway_transport::memory::Region;

/// The elements that are worked on at a time.
const BLOCK: usize = 256;

/// A type in which elements are combined.
trait Accumulator: Copy + Default + PartialOrd {
    fn add(self, other: Self) -> Self;
    fn multiply(self, other: Self) -> Self;
    fn divide(self, ranks: usize) -> Self;
    /// For floats, which have none of the bitwise operations, `self`.
    fn bits(self, _other: Self, _operation: impl Fn(u64, u64) -> u64) -> Self {
        self
    }
    /// For integers, which are never scaled, `self`.
    fn scale(self, _factor: f64) -> Self {
        self
    }
    fn is_nan(self) -> bool {
        false
    }
}

/// A type as it lies in a buffer.
trait Stored {
    type Wide: Accumulator;
    const SIZE: usize;
    /// Replaces each of `wide` by what `with` makes of it and the next element of `bytes`.
    fn fold(
        wide: &mut [Self::Wide],
        bytes: &[u8],
        with: impl Fn(Self::Wide, Self::Wide) -> Self::Wide,
    );
    fn store(wide: &[Self::Wide], bytes: &mut [u8]);
}

macro_rules! stored {
    ($type:ty, $size:expr, $wide:ty, $load:expr, $store:expr) => {
        impl Stored for $type {
            type Wide = $wide;
            const SIZE: usize = $size;

            #[inline(always)]
            fn fold(wide: &mut [$wide], bytes: &[u8], with: impl Fn($wide, $wide) -> $wide) {
                for (wide, bytes) in wide.iter_mut().zip(bytes.as_chunks::<$size>().0) {
                    *wide = with(*wide, $load(*bytes));
                }
            }

            #[inline(always)]
            fn store(wide: &[$wide], bytes: &mut [u8]) {
                for (wide, bytes) in wide.iter().zip(bytes.as_chunks_mut::<$size>().0) {
                    *bytes = $store(*wide);
                }
            }
        }
    };
}

macro_rules! integers {
    ($($type:ty)*) => {$(
        stored!($type, { size_of::<$type>() }, $type, <$type>::from_ne_bytes, <$type>::to_ne_bytes);

        impl Accumulator for $type {
            #[inline(always)]
            fn add(self, other: Self) -> Self {
                self.wrapping_add(other)
            }

            #[inline(always)]
            fn multiply(self, other: Self) -> Self {
                self.wrapping_mul(other)
            }

            #[inline(always)]
            fn divide(self, ranks: usize) -> Self {
                (i128::from(self) / ranks as i128) as Self
            }

            #[inline(always)]
            fn bits(self, other: Self, operation: impl Fn(u64, u64) -> u64) -> Self {
                operation(self as u64, other as u64) as Self
            }
        }
    )*};
}

macro_rules! floats {
    ($($type:ty)*) => {$(
        stored!($type, { size_of::<$type>() }, $type, <$type>::from_ne_bytes, <$type>::to_ne_bytes);

        impl Accumulator for $type {
            #[inline(always)]
            fn add(self, other: Self) -> Self {
                self + other
            }

            #[inline(always)]
            fn multiply(self, other: Self) -> Self {
                self * other
            }

            #[inline(always)]
            fn divide(self, ranks: usize) -> Self {
                self / ranks as Self
            }

            #[inline(always)]
            fn scale(self, factor: f64) -> Self {
                self * factor as Self
            }

            #[inline(always)]
            fn is_nan(self) -> bool {
                self.is_nan()
            }
        }
    )*};
}

integers!(u8 i8 u16 i16 u32 i32 u64 i64);
floats!(f32 f64);
stored!(bool, 1, u8, |[byte]: [u8; 1]| u8::from(byte != 0), |wide| [wide]);
stored!(bf16, 2, f32, |bytes| bf16::from_ne_bytes(bytes).to_f32(), |wide| bf16::from_f32(wide)
    .to_ne_bytes());
stored!(E4m3, 1, f32, |[byte]: [u8; 1]| E4m3::widen(byte), |wide| [E4m3::narrow(wide)]);
stored!(E5m2, 1, f32, |[byte]: [u8; 1]| E5m2::widen(byte), |wide| [E5m2::narrow(wide)]);

// Only whole slices are converted with the CPU's instructions for it.
impl Stored for f16 {
    type Wide = f32;
    const SIZE: usize = 2;

    #[inline(always)]
    fn fold(wide: &mut [f32], bytes: &[u8], with: impl Fn(f32, f32) -> f32) {
        let (mut narrow, mut next) = ([f16::ZERO; BLOCK], [0.0; BLOCK]);
        narrow[..wide.len()].as_mut_bytes().copy_from_slice(bytes);
        narrow[..wide.len()].convert_to_f32_slice(&mut next[..wide.len()]);
        wide.iter_mut().zip(next).for_each(|(wide, next)| *wide = with(*wide, next));
    }

    #[inline(always)]
    fn store(wide: &[f32], bytes: &mut [u8]) {
        let narrow = &mut [f16::ZERO; BLOCK][..wide.len()];
        narrow.convert_from_f32_slice(wide);
        bytes.copy_from_slice(narrow.as_bytes());
    }
}

/// What is done to the combined operands before they are stored.
#[derive(Clone, Copy)]
pub enum Finish {
    Nothing,
    Divide(usize),
    Multiply(f64),
}

#[multiversion(targets("x86_64+avx512f+avx512bw+avx512vl+avx512dq", "x86_64+avx2"))]
fn reduce_as<T: Stored>(
    reduction: Reduction,
    operands: &[Region],
    finish: Finish,
    mut into: Region,
) {
    let mut block = [T::Wide::default(); BLOCK];
    for start in (0..into.len()).step_by(BLOCK * T::SIZE) {
        let range = start..into.len().min(start + BLOCK * T::SIZE);
        let wide = &mut block[..range.len() / T::SIZE];
        T::fold(wide, &operands[0].bytes()[range.clone()], |_, first| first);
        for operand in &operands[1..] {
            let bytes = &operand.bytes()[range.clone()];
            match reduction {
                Reduction::Sum | Reduction::Average | Reduction::ScaledSum(_) => {
                    T::fold(wide, bytes, Accumulator::add)
                }
                Reduction::Product => T::fold(wide, bytes, Accumulator::multiply),
                Reduction::Min => {
                    T::fold(wide, bytes, |a, b| if b < a || b.is_nan() { b } else { a })
                }
                Reduction::Max => {
                    T::fold(wide, bytes, |a, b| if b > a || b.is_nan() { b } else { a })
                }
                Reduction::And => T::fold(wide, bytes, |a, b| a.bits(b, |a, b| a & b)),
                Reduction::Or => T::fold(wide, bytes, |a, b| a.bits(b, |a, b| a | b)),
                Reduction::Xor => T::fold(wide, bytes, |a, b| a.bits(b, |a, b| a ^ b)),
            }
        }
        match finish {
            Finish::Nothing => {}
            Finish::Divide(ranks) => wide.iter_mut().for_each(|wide| *wide = wide.divide(ranks)),
            Finish::Multiply(factor) => wide.iter_mut().for_each(|wide| *wide = wide.scale(factor)),
        }
        // No operand is borrowed by now, so `into` may be one of them.
        T::store(wide, &mut into.bytes_mut()[range]);
    }
}

/// Combines operands that are as long as `into`. The reduction must apply to the element.
#[inline]
pub fn reduce(
    element: Element,
    reduction: Reduction,
    operands: &[Region],
    finish: Finish,
    into: Region,
) {
    let reduction = match reduction {
        Reduction::Sum if element == Element::Bool => Reduction::Or,
        _ => reduction,
    };
    let reduce = match element {
        Element::Bool => reduce_as::<bool>,
        Element::Opaque | Element::U8 => reduce_as::<u8>,
        Element::I8 => reduce_as::<i8>,
        Element::U16 => reduce_as::<u16>,
        Element::I16 => reduce_as::<i16>,
        Element::U32 => reduce_as::<u32>,
        Element::I32 => reduce_as::<i32>,
        Element::U64 => reduce_as::<u64>,
        Element::I64 => reduce_as::<i64>,
        Element::F16 => reduce_as::<f16>,
        Element::Bf16 => reduce_as::<bf16>,
        Element::F32 => reduce_as::<f32>,
        Element::F64 => reduce_as::<f64>,
        Element::F8E4m3 => reduce_as::<E4m3>,
        Element::F8E5m2 => reduce_as::<E5m2>,
    };
    reduce(reduction, operands, finish, into)
}
