//! Random elements, and their reductions by scalar code that shares nothing with the library's.

use byway::Element::{self, *};
use byway::Reduction::{self, *};
use byway_harness::pattern;
use half::{bf16, f16};

pub const INTEGERS: [Element; 8] = [U8, I8, U16, I16, U32, I32, U64, I64];
pub const FLOATS: [Element; 6] = [F16, Bf16, F32, F64, F8E4m3, F8E5m2];

pub fn reductions(element: Element) -> &'static [Reduction] {
    match element {
        Bool => &[Sum, Product, Min, Max, And, Or, Xor],
        _ if FLOATS.contains(&element) => &[Sum, Product, Min, Max, Average, ScaledSum(0.75)],
        _ => &[Sum, Product, Min, Max, Average, And, Or, Xor],
    }
}

/// The reduction as `rank` asks for it: each has a factor of its own.
pub fn for_rank(reduction: Reduction, rank: usize) -> Reduction {
    match reduction {
        ScaledSum(factor) => ScaledSum(factor + rank as f64),
        other => other,
    }
}

fn load(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte))
}

fn store(bits: u64, bytes: &mut [u8]) {
    bytes.copy_from_slice(&bits.to_le_bytes()[..bytes.len()]);
}

/// From the definition of the format.
fn minifloat(element: Element, bits: u64) -> f64 {
    let (steps, bias) = if element == F8E4m3 { (8, 7) } else { (4, 15) };
    let (exponent, fraction) = ((bits & 0x7f) / steps, (bits % steps) as f64 / steps as f64);
    let size = match (element, bits & 0x7f) {
        (F8E4m3, 0x7f) | (F8E5m2, 0x7d..) => f64::NAN,
        (F8E5m2, 0x7c) => f64::INFINITY,
        _ if exponent == 0 => fraction * 2f64.powi(1 - bias),
        _ => (1.0 + fraction) * 2f64.powi(exponent as i32 - bias),
    };
    if bits & 0x80 == 0 { size } else { -size }
}

/// The nearest finite one, by search.
fn minifloat_bits(element: Element, value: f64) -> u64 {
    let value = f64::from(value as f32);
    let passes = |low: &u64| {
        let middle = (minifloat(element, *low) + minifloat(element, low + 1)) / 2.0;
        middle.is_finite() && (value.abs() > middle || (value.abs() == middle && low % 2 == 1))
    };
    let size = std::array::from_fn::<_, 0x7f, _>(|it| it as u64).partition_point(passes) as u64;
    if value.is_nan() { 0x7f } else { size | u64::from(value.is_sign_negative()) << 7 }
}

fn float(element: Element, bits: u64) -> f64 {
    match element {
        F8E4m3 | F8E5m2 => minifloat(element, bits),
        F16 => f16::from_bits(bits as u16).into(),
        Bf16 => bf16::from_bits(bits as u16).into(),
        F32 => f32::from_bits(bits as u32).into(),
        _ => f64::from_bits(bits),
    }
}

fn float_bits(element: Element, value: f64) -> u64 {
    match element {
        F8E4m3 | F8E5m2 => minifloat_bits(element, value),
        F16 => f16::from_f32(value as f32).to_bits().into(),
        Bf16 => bf16::from_f32(value as f32).to_bits().into(),
        F32 => (value as f32).to_bits().into(),
        _ => value.to_bits(),
    }
}

pub fn random(element: Element, seed: u64, count: usize) -> Vec<u8> {
    let (mut bytes, mut rng) =
        (pattern::bytes(seed, count * element.size()), fastrand::Rng::with_seed(seed));
    if element == Bool {
        bytes.iter_mut().filter(|_| rng.bool()).for_each(|byte| *byte = 0);
    } else if FLOATS.contains(&element) && element.size() > 1 {
        for bytes in bytes.chunks_mut(element.size()) {
            let special = [f64::NAN, f64::INFINITY].get(rng.usize(..200)).copied();
            store(float_bits(element, special.unwrap_or(rng.f64() * 128.0 - 64.0)), bytes);
        }
    }
    bytes
}

/// Gives every NaN the same bits.
pub fn level_nans(element: Element, bytes: &mut [u8]) {
    if FLOATS.contains(&element) {
        let nans = bytes.chunks_mut(element.size()).filter(|it| float(element, load(it)).is_nan());
        nans.for_each(|bytes| bytes.fill(0x7f));
    }
}

/// Combines the ranks' elements in the order of the ranks.
pub fn reduce(element: Element, reduction: Reduction, ranks: &[Vec<u8>]) -> Vec<u8> {
    let (size, mut result) = (element.size(), ranks[0].clone());
    if (element, reduction) == (U32, Sum) {
        // The large cases, which must be quick.
        for other in &ranks[1..] {
            for (sum, term) in result.as_chunks_mut().0.iter_mut().zip(other.as_chunks().0) {
                *sum =
                    u32::from_le_bytes(*sum).wrapping_add(u32::from_le_bytes(*term)).to_le_bytes();
            }
        }
        return result;
    }
    let combine = match element {
        Bool => booleans,
        _ if FLOATS.contains(&element) => floats,
        _ => integers,
    };
    let mut operands = vec![0; ranks.len()];
    for (at, bytes) in result.chunks_mut(size).enumerate() {
        for (operand, rank) in operands.iter_mut().zip(ranks) {
            *operand = load(&rank[at * size..][..size]);
        }
        store(combine(element, reduction, &operands), bytes);
    }
    result
}

fn booleans(_: Element, reduction: Reduction, operands: &[u64]) -> u64 {
    let truths = operands.iter().filter(|&&byte| byte != 0).count();
    u64::from(match reduction {
        Sum | Max | Or => truths > 0,
        Xor => truths % 2 == 1,
        _ => truths == operands.len(),
    })
}

fn integers(element: Element, reduction: Reduction, operands: &[u64]) -> u64 {
    let spare = 128 - 8 * element.size();
    let wrap = |value: i128| match element {
        I8 | I16 | I32 | I64 => value << spare >> spare,
        _ => ((value as u128) << spare >> spare) as i128,
    };
    let values = operands.iter().map(|&bits| wrap(bits.into()));
    let combined = values.reduce(|a, b| match reduction {
        Sum | Average => wrap(a + b),
        Product => wrap(a.wrapping_mul(b)),
        Min => a.min(b),
        Max => a.max(b),
        And => a & b,
        Or => a | b,
        _ => a ^ b,
    });
    (combined.unwrap() / if reduction == Average { operands.len() as i128 } else { 1 }) as u64
}

fn floats(element: Element, reduction: Reduction, operands: &[u64]) -> u64 {
    // One operation in f64, rounded to f32, is that operation in f32.
    let round = |value: f64| if element == F64 { value } else { f64::from(value as f32) };
    let values = operands.iter().enumerate().map(|(rank, &bits)| {
        let value = float(element, bits);
        let ScaledSum(factor) = for_rank(reduction, rank) else { return value };
        float(element, float_bits(element, value * round(factor)))
    });
    let combined = values.reduce(|a, b| match reduction {
        _ if a.is_nan() || b.is_nan() => f64::NAN,
        Product => round(a * b),
        Min => a.min(b),
        Max => a.max(b),
        _ => round(a + b),
    });
    let divisor = if reduction == Average { operands.len() as f64 } else { 1.0 };
    float_bits(element, combined.unwrap() / divisor)
}
