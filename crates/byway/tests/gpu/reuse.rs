//! Buffers come and go, and what byway remembers about them neither misleads it nor piles up.

use byway::Path;
use byway_harness::{standin, usage, wait_until};

use crate::support::tensor::{Place::Gpu, Tensor};
use crate::support::*;

/// The most mappings that byway keeps of one peer's buffers.
const CACHED: usize = 256;

#[test]
fn a_new_buffer_at_an_old_address_is_not_mistaken_for_the_old_one() {
    gpu_job(2).run(|rank| {
        let (world, peer) = (join(), 1 - rank.index());
        let (mut addresses, mut reused) = (Vec::new(), 0);
        for round in 0..12 {
            // The length picks the pattern, so an old buffer's bytes would show.
            let tensors = [(); 2].map(|()| Tensor::blank(Gpu(0), LARGE + round));
            let [out, into] = &tensors;
            assert_eq!(exchange_between(&world, peer, out, into), [Path::CudaIpc; 2]);
            reused += usize::from(tensors.iter().all(|t| addresses.contains(&t.address())));
            addresses.extend(tensors.iter().map(Tensor::address));
        }
        assert!(reused > 0, "the driver never reused an address");
    });
}

#[test]
fn thousands_of_fresh_buffers_leave_nothing_behind_when_alone() {
    gpu_job(2).run(|rank| {
        let (world, peer) = (join(), 1 - rank.index());
        let mappings = || (!standin::real_gpu()).then(|| standin::counters().open_ipc_mappings);
        let free = || gpu(0).memory_info().unwrap().0;
        // A real driver packs smaller allocations into one mapping, which would hide a leak.
        let len = if standin::real_gpu() { 2 * MIB } else { 32 * KIB };
        let one_buffer = |round: u64| {
            let memory = gpu(0).alloc(len).unwrap();
            // SAFETY: the range is inside `memory`, which outlives the call.
            let mut buffer = unsafe { byway::RawBuffer::gpu(memory.address(), 8) };
            let mut word = round.to_le_bytes();
            let status = if round as usize % 2 == rank.index() {
                memory.write(0, &word).unwrap();
                world.send(&buffer, peer, 1)
            } else {
                let status = world.recv(&mut buffer, peer, 1);
                memory.read(0, &mut word).unwrap();
                status
            };
            assert_eq!((status.unwrap().path, word), (Some(Path::CudaIpc), round.to_le_bytes()));
        };

        (0..2).for_each(one_buffer);
        rank.barrier();
        let (free_before, mappings_before) = (free(), mappings());
        let descriptors = usage::descriptors().len();
        rank.barrier();
        let mut resident = 0;
        for round in 0..if byway_harness::full() { 10_000 } else { 3000 } {
            one_buffer(round);
            assert!(mappings() <= mappings_before.map(|before| before + CACHED));
            if round == 1000 {
                resident = usage::resident_bytes();
            }
        }

        wait_until("mappings to close", || mappings() <= mappings_before);
        wait_until("GPU memory to come back", || free() + 16 * MIB >= free_before);
        wait_until("descriptors to close", || usage::descriptors().len() <= descriptors + 4);
        let grown = usage::resident_bytes().saturating_sub(resident);
        assert!(grown < 4 * MIB, "host memory grew by {grown} bytes");
        rank.barrier();
    });
}
