//! Sums of floats, the commonest reduction, in one sweep that keeps each block in registers.
//!
//! The arithmetic is that of [`arithmetic`](super::arithmetic), in the same order. Operands are only
//! ever copied out, so they may lie in memory that a peer could be changing.

use std::convert::identity;

use byway_sys::os::{fence_bypassing_stores, prefetch, store_past_caches};
use byway_transport::memory::Region;
use half::bf16;
use multiversion::multiversion;

use super::{Element, Reduction};

/// The elements that are worked on at a time.
const BLOCK: usize = 32;
const LINE: usize = 64;
/// How far ahead operands are fetched. The CPU's own prefetcher stops at the end of each page.
const AHEAD: usize = 1536;

/// One sum to make.
pub struct Sum<'a> {
    /// Where each operand begins. They are as long as `into`, and are it or apart from it.
    pub operands: &'a [*const u8],
    pub into: Region,
    /// For an average, the number of ranks.
    pub divisor: Option<usize>,
    /// Where bytes begin that are to be fetched meanwhile, as many as `into` has.
    pub next: Option<*const u8>,
    /// Nothing will read the result soon, and it would only push other things out of the caches.
    pub bypasses: bool,
}

trait Float: Copy {
    type Wide: Copy + Default + std::ops::Add<Output = Self::Wide>;
    fn widen(self) -> Self::Wide;
    fn narrow(wide: Self::Wide) -> Self;
    fn divide(wide: Self::Wide, ranks: usize) -> Self::Wide;
}

macro_rules! float {
    ($type:ty, $wide:ty, $widen:expr, $narrow:expr) => {
        impl Float for $type {
            type Wide = $wide;

            #[inline(always)]
            fn widen(self) -> $wide {
                $widen(self)
            }

            #[inline(always)]
            fn narrow(wide: $wide) -> Self {
                $narrow(wide)
            }

            #[inline(always)]
            fn divide(wide: $wide, ranks: usize) -> $wide {
                wide / ranks as $wide
            }
        }
    };
}
float!(f32, f32, identity, identity);
float!(f64, f64, identity, identity);
// `to_f32` would also make a NaN quiet, which the narrowing does anyway.
float!(bf16, f32, |it: bf16| f32::from_bits(u32::from(it.to_bits()) << 16), bf16::from_f32);

/// The `N` results from byte `at` on.
///
/// # Safety
/// Every operand must be readable that far.
#[inline(always)]
unsafe fn add<T: Float, const N: usize>(sum: &Sum, at: usize) -> [T; N] {
    // Loaded one element at a time, the sums of `bf16` would not stay in registers.
    // SAFETY: the caller's promise, and any bits are a float.
    let load = |operand: *const u8| unsafe { operand.add(at).cast::<[T; N]>().read_unaligned() };
    let first = load(sum.operands[0]);
    let mut wide: [T::Wide; N] = std::array::from_fn(|index| first[index].widen());
    for &operand in &sum.operands[1..] {
        let block = load(operand);
        wide = std::array::from_fn(|index| wide[index] + block[index].widen());
    }
    if let Some(ranks) = sum.divisor {
        wide.iter_mut().for_each(|wide| *wide = T::divide(*wide, ranks));
    }
    std::array::from_fn(|index| T::narrow(wide[index]))
}

/// # Safety
/// As for [`Adder`].
#[multiversion(targets("x86_64+avx512f+avx512bw+avx512vl+avx512dq", "x86_64+avx2"))]
unsafe fn sum_as<T: Float>(sum: &Sum) {
    let (mut into, step) = (sum.into, BLOCK * size_of::<T>());
    let (len, into) = (into.len(), into.bytes_mut().as_mut_ptr());
    let (whole, bypasses) = (len - len % step, sum.bypasses && into.addr().is_multiple_of(16));
    for at in (0..whole).step_by(step) {
        let fetch = |start: *const u8, offset: usize| {
            (0..step / LINE).for_each(|line| prefetch(start.wrapping_add(offset + line * LINE)));
        };
        // Past an operand's end a peer may be writing, and would have to take the lines back.
        if at + AHEAD < whole {
            sum.operands.iter().for_each(|&operand| fetch(operand, at + AHEAD));
        }
        sum.next.into_iter().for_each(|next| fetch(next, at));
        // SAFETY: the block lies within the operands and `into`, which is aligned if it bypasses.
        unsafe {
            let block = add::<T, BLOCK>(sum, at);
            if bypasses {
                store_past_caches(block.as_ptr().cast(), into.add(at), step);
            } else {
                into.add(at).cast::<[T; BLOCK]>().write_unaligned(block);
            }
        }
    }
    if bypasses {
        fence_bypassing_stores();
    }
    for at in (whole..len).step_by(size_of::<T>()) {
        // SAFETY: likewise, since the length is a whole number of elements.
        unsafe { into.add(at).cast::<[T; 1]>().write_unaligned(add::<T, 1>(sum, at)) };
    }
}

/// Makes a sum. Its operands must be readable, and `into` must hold a whole number of elements.
pub type Adder = unsafe fn(&Sum);

/// The function for a reduction, if it is a sum that this module has one for.
#[inline]
pub fn adder(element: Element, reduction: Reduction) -> Option<Adder> {
    match reduction {
        Reduction::Sum | Reduction::Average | Reduction::ScaledSum(_) => match element {
            Element::F32 => Some(sum_as::<f32>),
            Element::F64 => Some(sum_as::<f64>),
            Element::Bf16 => Some(sum_as::<bf16>),
            _ => None,
        },
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_bf16_is_summed_as_in_f32() {
        // The last is left over after the whole blocks.
        let all = Vec::from_iter((0..=u16::MAX).chain([0x7f81]).map(bf16::from_bits));
        for other in [bf16::NEG_ZERO, bf16::ONE, bf16::MIN_POSITIVE_SUBNORMAL, bf16::MAX] {
            let (others, mut sums) = (vec![other; all.len()], vec![bf16::ZERO; all.len()]);
            let operands = &[all.as_ptr().cast(), others.as_ptr().cast()];
            // SAFETY: the three vectors are equally long, and outlive the sum.
            unsafe {
                let into = Region::new(sums.as_mut_ptr() as u64, size_of_val(&sums[..]), None);
                sum_as::<bf16>(&Sum { operands, into, divisor: None, next: None, bypasses: false });
            }
            for (it, sum) in all.iter().zip(sums) {
                let expected = bf16::from_f32(it.to_f32() + other.to_f32());
                assert_eq!(sum.to_bits(), expected.to_bits(), "{it} + {other}");
            }
        }
    }
}
