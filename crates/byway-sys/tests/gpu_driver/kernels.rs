//! Kernels, and batches of waits and writes.

use byway_harness::cuda::{self as user, Affine, Flag, Kernel, Stream};
use byway_harness::{pattern, wait_until};

use crate::common::*;

const WAIT_32: u64 = 1;
const WRITE_32: u64 = 2;
const WAIT_64: u64 = 4;
const WRITE_64: u64 = 5;

/// `CUstreamBatchMemOpParams`, as words.
fn operation(kind: u64, address: u64, value: u64, flags: u64) -> [u64; 6] {
    [kind, address, value, flags, 0, 0]
}

fn batch(stream: &Stream, operations: &[[u64; 6]]) -> i32 {
    raw::cuStreamBatchMemOp_v2(stream.handle(), operations.len() as u32, operations.as_ptr(), 0)
}

#[test]
fn a_kernel_reaches_every_kind_of_memory_when_sanitized() {
    on_gpu(1).run(|_| {
        const COUNT: usize = 100_003;
        user::enter(0);
        let (gpu, kernel, stream) = (primary(0), Kernel::load(), Stream::non_blocking());
        let (len, from) = (4 * COUNT, filled(gpu, 1, 4 * COUNT));
        let affine = |word: &[u8; 4]| u32::from_ne_bytes(*word).wrapping_mul(3).wrapping_add(7);
        let expected: Vec<u8> = pattern::bytes(1, len)
            .as_chunks()
            .0
            .iter()
            .map(affine)
            .flat_map(u32::to_ne_bytes)
            .collect();
        let kinds =
            [gpu.alloc(len), gpu.alloc_pool(len), gpu.alloc_vmm(len), gpu.alloc_managed(len)];
        let addresses = kinds.iter().map(|memory| memory.as_ref().unwrap().address());
        for to in addresses.chain([user::alloc_host(len)]) {
            let from = from.address();
            kernel.launch(&stream, Affine { to, from, count: COUNT, factor: 3, term: 7 });
            stream.synchronize();
            assert!(stream.download(to, len) == expected);
        }
    });
}

#[test]
fn a_kernel_takes_its_parameter_at_launch_and_its_data_when_it_runs() {
    on_gpu(1).run(|_| {
        user::enter(0);
        let (kernel, stream, flag) = (Kernel::load(), Stream::non_blocking(), Flag::lowered());
        let word = Word::new(primary(0));
        stream.park(flag);
        (1..=3).for_each(|term| kernel.launch(&stream, Affine::add(word.address(), 1, term)));
        linger();
        assert_eq!(word.get(), 0);
        word.set(100);
        flag.raise();
        stream.synchronize();
        assert_eq!(word.get(), 106);
    });
}

#[test]
fn a_batch_runs_in_order_and_either_half_releases_a_wide_wait() {
    on_gpu(1).run(|_| {
        user::enter(0);
        let (stream, other, gpu) = (Stream::non_blocking(), Stream::non_blocking(), primary(0));
        let [flag, before, after] = [(); 3].map(|()| Word::new(gpu));
        for (round, half) in [(1, 0), (2, 4)] {
            let operations = [
                operation(WRITE_32, before.address(), round.into(), 0),
                operation(WAIT_64, flag.address(), 1, 0),
                operation(WRITE_64, flag.address(), 0, 0),
                operation(WAIT_32, before.address(), round.into(), 1),
                operation(WRITE_32, after.address(), round.into(), 0),
            ];
            assert_eq!(batch(&stream, &operations), 0);
            wait_until("the first write", || before.get() == round);
            linger();
            assert_eq!(after.get(), round - 1);
            assert_eq!(batch(&other, &[operation(WRITE_32, flag.address() + half, 1, 0)]), 0);
            stream.synchronize();
            assert_eq!(after.get(), round);
            assert_eq!(stream.download(flag.address(), 8), [0; 8]);
        }
    });
}

#[test]
fn a_batch_holds_255_aligned_operations() {
    on_gpu(1).run(|_| {
        user::enter(0);
        let (stream, word) = (Stream::non_blocking(), Word::new(primary(0)));
        let writes: Vec<_> = (1..=257).map(|n| operation(WRITE_32, word.address(), n, 0)).collect();
        assert_eq!((batch(&stream, &writes), batch(&stream, &writes[..255])), (1, 0));
        assert_eq!(batch(&stream, &[operation(WRITE_64, word.address() + 4, 0, 0)]), 1);
        stream.synchronize();
        assert_eq!(word.get(), 255);
    });
}
