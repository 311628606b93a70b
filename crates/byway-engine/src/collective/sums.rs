//! Sums of floats, the commonest reduction, in one sweep that keeps each block in registers.
//!
//! The arithmetic is that of [`arithmetic`](super::arithmetic), in the same order. Operands are only
//! ever copied out, so they may lie in memory that a peer could be changing.

use byway_sys::os::{fence_bypassing_stores, prefetch, store_past_caches};
use half::bf16;
use multiversion::multiversion;

use super::{Element, Reduction};
use byway_transport::memory::Region;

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
    ($type:ty, $wide:ty, $narrow:expr) => {
        impl Float for $type {
            type Wide = $wide;

            #[inline(always)]
            fn widen(self) -> $wide {
                self.into()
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
float!(f32, f32, std::convert::identity);
float!(f64, f64, std::convert::identity);
float!(bf16, f32, bf16::from_f32);

/// The `N` results from byte `at` on.
///
/// # Safety
/// Every operand must be readable that far.
#[inline(always)]
unsafe fn add<T: Float, const N: usize>(sum: &Sum, at: usize) -> [T; N] {
    // SAFETY: the caller's promise, and any bits are a float.
    let load = |operand: *const u8, index: usize| unsafe {
        operand.add(at).cast::<T>().add(index).read_unaligned().widen()
    };
    let mut wide: [T::Wide; N] = std::array::from_fn(|index| load(sum.operands[0], index));
    for &operand in &sum.operands[1..] {
        for (index, wide) in wide.iter_mut().enumerate() {
            *wide = *wide + load(operand, index);
        }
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
