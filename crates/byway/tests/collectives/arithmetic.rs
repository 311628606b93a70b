//! Every reduction of every type, against plain scalar code.

use std::fmt::Debug;

use byway::Reduction::{self, *};
use byway::{BufferMut, Collective, Element, ErrorKind, RawBuffer, World};
use byway_harness::Job;
use half::{bf16, f16};

use crate::support::*;

const SIZE: usize = 3;
/// Odd, and on both sides of the change of algorithm.
const COUNTS: [usize; 2] = [1031, 20_011];

/// `reference` gets each element's operands in the order of the ranks.
#[track_caller]
fn check<T: Copy + Debug>(
    world: &World,
    reduction: Reduction,
    random: impl Fn(u64) -> T,
    reference: impl Fn([T; SIZE]) -> T,
) where
    Vec<T>: BufferMut,
{
    for count in COUNTS {
        let element = |rank: usize, at: usize| {
            random(fastrand::Rng::with_seed((at * SIZE + rank) as u64).u64(..))
        };
        let mut tensor: Vec<_> = (0..count).map(|at| element(world.rank(), at)).collect();
        world.all_reduce(&mut tensor, reduction).unwrap();
        for (at, found) in tensor.iter().enumerate().filter(|(at, _)| count < 2000 || at % 7 == 0) {
            let operands = std::array::from_fn(|rank| element(rank, at));
            // The printed forms differ exactly when the values do, and NaN equals NaN.
            assert_eq!(
                format!("{found:?}"),
                format!("{:?}", reference(operands)),
                "{reduction:?} of {operands:?}"
            );
        }
    }
}

#[test]
fn integers() {
    Job::new(SIZE).run(|_| {
        let world = join();
        macro_rules! each {
            ($($type:ty)*) => {$(
                let random = |bits| bits as $type;
                check(&world, Sum, random, |[a, b, c]| a.wrapping_add(b).wrapping_add(c));
                check(&world, Product, random, |[a, b, c]| a.wrapping_mul(b).wrapping_mul(c));
                check(&world, Min, random, |[a, b, c]| a.min(b).min(c));
                check(&world, Max, random, |[a, b, c]| a.max(b).max(c));
                check(&world, Average, random, |[a, b, c]| a.wrapping_add(b).wrapping_add(c) / 3);
                check(&world, And, random, |[a, b, c]| a & b & c);
                check(&world, Or, random, |[a, b, c]| a | b | c);
                check(&world, Xor, random, |[a, b, c]| a ^ b ^ c);
            )*};
        }
        each!(u8 i8 u16 i16 u32 i32 u64 i64);
    });
}

#[test]
fn floats() {
    Job::new(SIZE).run(|rank| {
        let world = join();
        let number = |bits: u64| match bits % 200 {
            0 => f64::NAN,
            1 => f64::INFINITY,
            _ => (bits as i64 >> 11) as f64 / 2f64.powi(46),
        };
        macro_rules! each {
            ($($type:ty: $wide:ty, $narrow:expr;)*) => {$(
                let (narrow, wide) = ($narrow, |all: [$type; SIZE]| all.map(<$wide>::from));
                let random = |bits| narrow(number(bits) as $wide);
                let fold = |with: fn($wide, $wide) -> $wide| move |all| narrow(wide(all).into_iter().reduce(with).unwrap());
                check(&world, Sum, random, fold(|a, b| a + b));
                check(&world, Product, random, fold(|a, b| a * b));
                check(&world, Min, random, fold(|a, b| if a.is_nan() || b.is_nan() { a + b } else { a.min(b) }));
                check(&world, Max, random, fold(|a, b| if a.is_nan() || b.is_nan() { a + b } else { a.max(b) }));
                check(&world, Average, random, |all| narrow(wide(all).iter().sum::<$wide>() / 3.0));
                let scaled = |(at, x): (usize, $wide)| <$wide>::from(narrow(x * (0.75 + at as $wide)));
                let reference = |all| narrow(wide(all).into_iter().enumerate().map(scaled).sum());
                check(&world, ScaledSum(0.75 + rank.index() as f64), random, reference);
            )*};
        }
        each!(f64: f64, |x: f64| x; f32: f32, |x: f32| x; f16: f32, f16::from_f32; bf16: f32, bf16::from_f32;);
    });
}

#[test]
fn two_ranks_add_buffers_of_any_length_and_alignment() {
    Job::new(2).run(|_| {
        let (world, number) =
            (join(), |rank: usize, at: usize| (at % 1009 + rank * 7) as f32 / 3.0);
        // The longest are written past the caches, where the output is aligned for that.
        for (count, shift) in
            [1, 33, 16_411, 2_100_001].into_iter().flat_map(|it| [(it, 0), (it, 1)])
        {
            let input: Vec<_> = (0..count).map(|at| number(world.rank(), at)).collect();
            let mut bytes = vec![0u8; 4 * count + 20];
            let start = bytes.as_ptr().align_offset(16) + shift;
            let average = Collective::AllReduce { reduction: Average };
            // SAFETY: the range lies in `bytes`, which is left alone during the call.
            let output = unsafe { RawBuffer::host(bytes[start..].as_mut_ptr(), 4 * count) };
            world.run(average, &input, &mut output.of(Element::F32)).unwrap();
            let expected = (0..count).map(|at| (number(0, at) + number(1, at)) / 2.0);
            let expected = expected.flat_map(f32::to_ne_bytes).chain(std::iter::repeat(0));
            assert!(bytes[start..].iter().zip(expected).all(|(&a, b)| a == b), "{count} + {shift}");
        }
    });
}

/// Of three ranks' values, as bits.
type Truth = fn(u8) -> bool;

#[test]
fn booleans() {
    Job::new(SIZE).run(|rank| {
        let world = join();
        let (any, all, odd) =
            (|bits: u8| bits != 0, |bits: u8| bits == 7, |bits: u8| bits.count_ones() % 2 == 1);
        let cases: [(_, Truth); 7] =
            [(Sum, any), (Max, any), (Or, any), (Product, all), (Min, all), (And, all), (Xor, odd)];
        for (reduction, expected) in cases {
            let mut bytes: Vec<u8> = (0..8).map(|bits| bits & 1 << rank.index()).collect();
            // SAFETY: `bytes` is left alone during the call.
            let mut buffer = unsafe { RawBuffer::host(bytes.as_mut_ptr(), 8) }.of(Element::Bool);
            world.all_reduce(&mut buffer, reduction).unwrap();
            assert!(
                bytes.into_iter().eq((0..8).map(|bits| u8::from(expected(bits)))),
                "{reduction:?}"
            );
        }
    });
}

#[test]
fn a_bad_call_says_why_and_leaves_the_group_usable() {
    Job::new(2).run(|_| {
        let world = join();
        let gather = |counts| Collective::AllGather { counts };
        let failures = [
            (world.all_reduce(&mut [1f32], Xor), "Xor does not apply to f32"),
            (world.all_reduce(&mut [1u128], Sum), "does not apply to untyped bytes"),
            (
                world.run(gather(None), &[1u8; 2], &mut [0u8; 6]),
                "holds 2 u8, but with 2 ranks this call needs 3",
            ),
            (
                world.run(gather(None), &[1f32], &mut [0i32; 2]),
                "holds f32, and the other buffer i32",
            ),
            (world.run_in_place(gather(None), &mut [0u8; 3]), "holds 3 u8"),
            (world.run_in_place(gather(Some(&[1])), &mut [0u8]), "1 counts for 2 ranks"),
            (
                world.run_in_place(gather(Some(&[usize::MAX, 2])), &mut [0u8]),
                "more than any buffer holds",
            ),
        ];
        for (result, words) in failures {
            assert_mentions(&assert_fails(result, ErrorKind::InvalidBuffer), words);
        }
        assert_fails(world.broadcast(&mut [0u8], 2), ErrorKind::NoSuchRank);
        let mut count = [1u8];
        world.all_reduce(&mut count, Sum).unwrap();
        assert_eq!(count, [2]);
    });
}

/// PyTorch's `set_flush_denormal` does this, and byway's threads inherit it.
#[cfg(target_arch = "x86_64")]
#[test]
fn a_thread_that_flushes_denormals_gets_the_same_bits() {
    const FLUSHING: u32 = 0x1f80 | 0x8040;
    Job::new(SIZE).run(|rank| {
        let tiny = std::hint::black_box(f32::from_bits(5));
        let flushes = || (std::hint::black_box(tiny) + tiny).to_bits() == 0;
        if rank.index() > 0 {
            // SAFETY: no arithmetic of this test depends on denormals, but for `flushes`.
            unsafe { std::arch::asm!("ldmxcsr [{}]", in(reg) &FLUSHING) };
        }
        let world = join();
        for (count, (reduction, bits)) in
            [1, COUNTS[0], MIB].into_iter().flat_map(|it| [(it, (Sum, 15)), (it, (Average, 5))])
        {
            let mut numbers = vec![tiny; count];
            world.all_reduce(&mut numbers, reduction).unwrap();
            assert!(numbers.iter().all(|it| it.to_bits() == bits), "{reduction:?} of {count}");
        }
        assert_eq!(flushes(), rank.index() > 0);
    });
}
