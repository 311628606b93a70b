//! The predefined operations on packed numbers.

use std::cmp::Ordering;

use half::{bf16, f16};
use multiversion::multiversion;
use rustc_apfloat::Float;
use rustc_apfloat::ieee::Quad;

use super::Builtin;
use crate::datatype::{Basic, Number};

#[cfg(target_arch = "x86_64")]
type LongDouble = rustc_apfloat::ieee::X87DoubleExtended;
#[cfg(not(target_arch = "x86_64"))]
type LongDouble = Quad;

trait Value: Copy + PartialOrd {
    const SIZE: usize;
    fn load(bytes: &[u8]) -> Self;
    fn store(self, bytes: &mut [u8]);
    fn plus(self, other: Self) -> Self;
    fn minus(self, other: Self) -> Self;
    fn times(self, other: Self) -> Self;
}

macro_rules! values {
    ($($type:ty)*: |$a:ident, $b:ident| $plus:expr, $minus:expr, $times:expr) => {$(
        impl Value for $type {
            const SIZE: usize = size_of::<Self>();
            #[inline(always)]
            fn load(bytes: &[u8]) -> Self { Self::from_ne_bytes(bytes.try_into().expect("it is one value")) }
            #[inline(always)]
            fn store(self, bytes: &mut [u8]) { bytes.copy_from_slice(&self.to_ne_bytes()) }
            #[inline(always)]
            fn plus(self, $b: Self) -> Self { let $a = self; $plus }
            #[inline(always)]
            fn minus(self, $b: Self) -> Self { let $a = self; $minus }
            #[inline(always)]
            fn times(self, $b: Self) -> Self { let $a = self; $times }
        }
    )*};
}
values!(i8 i16 i32 i64 i128 u8 u16 u32 u64: |a, b| a.wrapping_add(b), a.wrapping_sub(b), a.wrapping_mul(b));
values!(f16 bf16 f32 f64: |a, b| a + b, a - b, a * b);

/// A float in 16 bytes, which Rust has no type for.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
struct Soft<F>(F);

impl<F: Float> Value for Soft<F> {
    const SIZE: usize = 16;

    fn load(bytes: &[u8]) -> Self {
        Self(F::from_bits(i128::load(bytes) as u128 & u128::MAX >> (128 - F::BITS)))
    }

    fn store(self, bytes: &mut [u8]) {
        (self.0.to_bits() as i128).store(bytes);
    }

    fn plus(self, other: Self) -> Self {
        Self((self.0 + other.0).value)
    }

    fn minus(self, other: Self) -> Self {
        Self((self.0 - other.0).value)
    }

    fn times(self, other: Self) -> Self {
        Self((self.0 * other.0).value)
    }
}

/// Calls a generic function with the type of a number.
macro_rules! with_type {
    ($number:expr, $function:ident($($argument:expr),*)) => {
        match $number {
            Number::I8 => $function::<i8>($($argument),*),
            Number::I16 => $function::<i16>($($argument),*),
            Number::I32 | Number::WideChar => $function::<i32>($($argument),*),
            Number::I64 | Number::Long => $function::<i64>($($argument),*),
            Number::I128 => $function::<i128>($($argument),*),
            Number::U8 => $function::<u8>($($argument),*),
            Number::U16 => $function::<u16>($($argument),*),
            Number::U32 => $function::<u32>($($argument),*),
            Number::U64 | Number::UnsignedLong => $function::<u64>($($argument),*),
            Number::F16 => $function::<f16>($($argument),*),
            Number::Bf16 => $function::<bf16>($($argument),*),
            Number::F32 => $function::<f32>($($argument),*),
            Number::F64 => $function::<f64>($($argument),*),
            Number::F128 => $function::<Soft<Quad>>($($argument),*),
            Number::LongDouble => $function::<Soft<LongDouble>>($($argument),*),
        }
    };
}

#[inline(always)]
fn each(size: usize, left: &[u8], right: &mut [u8], mut combine: impl FnMut(&[u8], &mut [u8])) {
    left.chunks_exact(size).zip(right.chunks_exact_mut(size)).for_each(|(a, b)| combine(a, b));
}

#[inline(always)]
fn each_value<T: Value>(left: &[u8], right: &mut [u8], combine: impl Fn(T, T) -> T) {
    each(T::SIZE, left, right, |a, b| combine(T::load(a), T::load(b)).store(b));
}

#[multiversion(targets("x86_64+avx2"))]
fn arithmetic<T: Value>(op: Builtin, left: &[u8], right: &mut [u8]) {
    // As in byway's own reductions, a NaN is the minimum and the maximum.
    let is_nan = |it: T| it.partial_cmp(&it).is_none();
    match op {
        Builtin::Sum => each_value(left, right, T::plus),
        Builtin::Product => each_value(left, right, T::times),
        Builtin::Min => each_value(left, right, |a: T, b| if b < a || is_nan(b) { b } else { a }),
        _ => each_value(left, right, |a: T, b| if b > a || is_nan(b) { b } else { a }),
    }
}

fn complex_product<T: Value>(left: &[u8], right: &mut [u8]) {
    each(2 * T::SIZE, left, right, |left, right| {
        let ((a, b), (real, imaginary)) = (left.split_at(T::SIZE), right.split_at_mut(T::SIZE));
        let [a, b, c, d] = [a, b, real, imaginary].map(T::load);
        a.times(c).minus(b.times(d)).store(real);
        a.times(d).plus(b.times(c)).store(imaginary);
    });
}

fn compare<T: Value>(left: &[u8], right: &[u8]) -> Option<Ordering> {
    T::load(left).partial_cmp(&T::load(right))
}

/// Replaces `right` by `left op right`. The operation applies to the kind.
pub(super) fn combine(op: Builtin, basic: Basic, left: &[u8], right: &mut [u8]) {
    let is_true = |bytes: &[u8]| bytes.iter().any(|&byte| byte != 0);
    let logical = |right: &mut [u8], combine: fn(bool, bool) -> bool| {
        each(basic.size(), left, right, |a, b| {
            let truth = combine(is_true(a), is_true(b));
            b.fill(0);
            b[0] = truth.into();
        });
    };
    match (op, basic) {
        (Builtin::NoOp, _) => {}
        (Builtin::Replace, _) => right.copy_from_slice(left),
        (Builtin::And, _) => each(1, left, right, |a, b| b[0] &= a[0]),
        (Builtin::Or, _) => each(1, left, right, |a, b| b[0] |= a[0]),
        (Builtin::Xor, _) => each(1, left, right, |a, b| b[0] ^= a[0]),
        (Builtin::LogicalAnd, _) => logical(right, |a, b| a & b),
        (Builtin::LogicalOr, _) => logical(right, |a, b| a | b),
        (Builtin::LogicalXor, _) => logical(right, |a, b| a ^ b),
        (Builtin::Product, Basic::Complex(part)) => with_type!(part, complex_product(left, right)),
        (_, Basic::Number(number) | Basic::Logical(number) | Basic::Complex(number)) => {
            with_type!(number, arithmetic(op, left, right))
        }
        (_, Basic::Pair(value, index)) => each(basic.size(), left, right, |a, b| {
            let better = if op == Builtin::MinLoc { Ordering::Less } else { Ordering::Greater };
            let ((x, i), (y, j)) = (a.split_at(value.size()), b.split_at(value.size()));
            let wins = match with_type!(value, compare(x, y)) {
                Some(Ordering::Equal) => with_type!(index, compare(i, j)) == Some(Ordering::Less),
                order => order == Some(better),
            };
            if wins {
                b.copy_from_slice(a);
            }
        }),
    }
}
