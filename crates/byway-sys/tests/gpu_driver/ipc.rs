//! Legacy IPC. Rank 0 exports and rank 1 imports.

use byway_harness::pattern;
use byway_sys::cuda::{IpcHandle, Pointer};

use crate::common::*;

#[test]
fn only_live_plain_memory_exports() {
    on_gpu(1).run(|_| {
        let gpu = primary(0);
        for memory in [gpu.alloc_pool(MIB), gpu.alloc_vmm(MIB), gpu.alloc_managed(MIB)] {
            assert_eq!(code(gpu.export(memory.unwrap().address())), 1);
        }
        let freed = gpu.alloc(MIB).unwrap().address();
        let error = gpu.export(freed).unwrap_err();
        assert_eq!(error.to_string(), "cuIpcGetMemHandle returned 1 (invalid value)");
    });
}

#[test]
fn a_handle_is_stable_and_does_not_open_at_home() {
    on_gpu(1).run(|_| {
        let (gpu, memory) = (primary(0), primary(0).alloc(MIB).unwrap());
        let handle = gpu.export(memory.address()).unwrap();
        assert_eq!(gpu.export(memory.address()).unwrap(), handle);
        assert_eq!(code(gpu.import(&handle)), 201);
        assert_eq!(code(gpu.import(&IpcHandle([0; 64]))), 1);
    });
}

#[test]
fn an_interior_pointer_shares_the_whole_allocation_when_sanitized() {
    on_gpu(2).run(|rank| {
        let gpu = primary(0);
        if rank.index() == 0 {
            let _neighbour = gpu.alloc(5000).unwrap();
            let memory = filled(gpu, 1, 5000);
            publish_handle(rank, "handle", gpu.export(memory.address() + 1024).unwrap());
            rank.barrier();
            pattern::check(2, &contents(&memory));
        } else {
            let mapping = gpu.import(&fetch_handle(rank, 0, "handle")).unwrap();
            pattern::check(1, &contents_at(gpu, mapping.address(), 5000));
            copy(gpu, mapping.address(), filled(gpu, 2, 5000).address(), 5000).unwrap();
            drop(mapping);
            rank.barrier();
        }
    });
}

#[test]
fn repeated_opens_share_one_mapping() {
    on_gpu(2).run(|rank| {
        let (gpu, own) = (primary(0), filled(primary(0), 1, 4 * MIB));
        if rank.index() == 0 {
            publish_handle(rank, "handle", gpu.export(own.address()).unwrap());
        } else {
            let handle = fetch_handle(rank, 0, "handle");
            let (first, second) = (gpu.import(&handle).unwrap(), gpu.import(&handle).unwrap());
            let address = first.address();
            assert_eq!(second.address(), address);
            drop(first);
            pattern::check(1, &contents_at(gpu, address, 4 * MIB));
            assert_eq!(allocation(address + 1).base, address);
            assert_eq!(code(gpu.export(address)), 1);
            drop(second);
            assert_eq!(classify(address), Pointer::Unknown);
        }
        rank.barrier();
    });
}

#[test]
fn a_mapping_outlives_the_free_and_the_exporter() {
    on_gpu(2).run(|rank| {
        let (gpu, len) = (primary(0), 4 * MIB);
        if rank.index() == 0 {
            let old = filled(gpu, 1, len);
            let address = old.address();
            publish_handle(rank, "old", gpu.export(address).unwrap());
            rank.barrier();
            drop(old);
            let new = filled(gpu, 2, len);
            assert_eq!(new.address(), address);
            publish_handle(rank, "new", gpu.export(address).unwrap());
            rank.barrier();
            std::mem::forget(new);
        } else {
            let old = gpu.import(&fetch_handle(rank, 0, "old")).unwrap();
            rank.barrier();
            let new = gpu.import(&fetch_handle(rank, 0, "new")).unwrap();
            rank.barrier();
            rank.wait_for_end(0);
            pattern::check(1, &contents_at(gpu, old.address(), len));
            pattern::check(2, &contents_at(gpu, new.address(), len));
        }
    });
}

#[test]
fn a_small_allocation_is_known_by_its_place_in_a_slab() {
    on_gpu(2).run(|rank| {
        let gpu = primary(0);
        if rank.index() == 0 {
            let _keeps_the_slab = gpu.alloc(4096).unwrap();
            let addresses = [(1, 4096), (2, 4096), (3, 8192)].map(|(seed, len)| {
                let memory = filled(gpu, seed, len);
                publish_handle(rank, &seed.to_string(), gpu.export(memory.address()).unwrap());
                rank.barrier();
                memory.address()
            });
            assert_eq!(addresses, [addresses[0]; 3]);
        } else {
            let first = fetch_handle(rank, 0, "1");
            let mapping = gpu.import(&first).unwrap();
            rank.barrier();

            assert_eq!(fetch_handle(rank, 0, "2"), first);
            pattern::check(2, &contents_at(gpu, mapping.address(), 4096));
            rank.barrier();

            let longer = fetch_handle(rank, 0, "3");
            assert_eq!(code(gpu.import(&longer)), 208);
            drop(mapping);
            pattern::check(3, &contents_at(gpu, gpu.import(&longer).unwrap().address(), 8192));
            rank.barrier();
        }
    });
}

#[test]
fn a_handle_opens_in_one_context_per_gpu() {
    on_gpu(2).run(|rank| {
        let (gpu, own) = (primary(0), primary(0).alloc(4 * MIB).unwrap());
        if rank.index() == 0 {
            publish_handle(rank, "handle", gpu.export(own.address()).unwrap());
        } else {
            let handle = fetch_handle(rank, 0, "handle");
            let _mapping = gpu.import(&handle).unwrap();
            raw::create_context();
            let second = gpu.driver().context_of(&allocation(raw::alloc(8))).unwrap();
            assert_eq!(code(second.import(&handle)), 400);
        }
        rank.barrier();
    });
}

#[test]
fn a_stale_handle_does_not_open() {
    on_gpu(2).run(|rank| {
        let gpu = primary(0);
        if rank.index() == 0 {
            let [freed, kept] = [(); 2].map(|()| gpu.alloc(4 * MIB).unwrap());
            let handles = [&freed, &kept].map(|memory| gpu.export(memory.address()).unwrap());
            drop(freed);
            publish_handle(rank, "freed", handles[0]);
            publish_handle(rank, "kept", handles[1]);
            rank.barrier();
            std::mem::forget(kept);
        } else {
            let after_free = code(gpu.import(&fetch_handle(rank, 0, "freed")));
            rank.barrier();
            rank.wait_for_end(0);
            let after_exit = code(gpu.import(&fetch_handle(rank, 0, "kept")));
            assert_eq!((after_free, after_exit), (1, 400));
        }
    });
}
