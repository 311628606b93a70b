//! The kinds of memory, and what the driver says about their pointers.

use std::collections::HashSet;

use byway_harness::pattern;
use byway_sys::cuda::Pointer;

use crate::common::*;

#[test]
fn every_kind_holds_its_bytes_when_sanitized() {
    on_gpu(1).run(|_| {
        let (gpu, len) = (primary(0), 3 * MIB + 5);
        let kinds =
            [gpu.alloc(len), gpu.alloc_pool(len), gpu.alloc_vmm(len), gpu.alloc_managed(len)];
        for (seed, memory) in (0..).zip(kinds) {
            let memory = memory.unwrap();
            let bytes = pattern::bytes(seed, len);
            memory.write(0, &bytes[..77]).unwrap();
            memory.write(77, &bytes[77..]).unwrap();
            pattern::check(seed, &contents(&memory));
            assert_eq!(code(memory.write(len, &[0])), 1);
            assert_eq!(code(memory.read(usize::MAX, &mut [0])), 1);
            assert_eq!(code(memory.read(len, &mut [])), 0);
        }
        assert!(gpu.alloc(0).unwrap().is_empty());
    });
}

#[test]
fn an_interior_pointer_tells_its_allocation() {
    on_gpu(1).run(|_| {
        let (gpu, len) = (primary(0), 4 * MIB);
        let kinds =
            [gpu.alloc(len), gpu.alloc_pool(len), gpu.alloc_vmm(len), gpu.alloc_managed(len)];
        let facts = kinds.map(|memory| {
            let memory = memory.unwrap();
            let found = allocation(memory.address() + len as u64 - 1);
            assert_eq!(found, allocation(memory.address()));
            assert_eq!((found.ordinal, found.base, found.len), (0, memory.address(), len));
            (found.legacy_ipc, found.managed)
        });
        assert_eq!(facts, [(true, false), (false, false), (false, false), (false, true)]);
    });
}

#[test]
fn a_freed_address_comes_back_with_a_new_id() {
    on_gpu(1).run(|_| {
        let _neighbour = primary(0).alloc(1000).unwrap();
        let first = allocation(primary(0).alloc(1000).unwrap().address());
        assert_eq!(first.len, 1000);
        assert_eq!(classify(first.base), Pointer::Unknown);
        let mut ids = HashSet::from([first.id]);
        for _ in 0..10_000 {
            let next = allocation(primary(0).alloc(1000).unwrap().address());
            assert_eq!(next.base, first.base);
            assert!(ids.insert(next.id));
        }
    });
}

#[test]
fn bad_allocations_and_frees_are_refused() {
    on_gpu(1).run(|_| {
        raw::enter_primary(0);
        let (free, total) = primary(0).memory_info().unwrap();
        assert!(0 < free && free <= total);
        let address = raw::alloc(4096);
        let codes = [
            raw::cuMemAlloc_v2(&mut 0, total + MIB),
            raw::cuMemAlloc_v2(&mut 0, 0),
            raw::cuMemFree_v2(address + 512),
            raw::cuMemFree_v2(address),
            raw::cuMemFree_v2(address),
        ];
        assert_eq!(codes, [2, 1, 1, 0, 1]);
    });
}

#[test]
fn the_host_reaches_only_managed_memory() {
    // The kernel reports EFAULT where a load would raise SIGSEGV.
    let readable = |address: u64| {
        let (_reader, writer) = std::io::pipe().unwrap();
        let fd = std::os::fd::AsRawFd::as_raw_fd(&writer);
        // SAFETY: the kernel checks the address.
        unsafe { libc::write(fd, address as *const _, 1) == 1 }
    };
    on_gpu(1).run(|_| {
        let gpu = primary(0);
        for memory in [gpu.alloc(MIB), gpu.alloc_pool(MIB), gpu.alloc_vmm(MIB)] {
            assert!(!readable(memory.unwrap().address()));
        }
        let managed = gpu.alloc_managed(MIB).unwrap();
        // SAFETY: the host may use managed memory while the GPU does not.
        let bytes = unsafe { std::slice::from_raw_parts_mut(managed.address() as *mut u8, MIB) };
        pattern::fill(1, bytes);
        assert!(readable(managed.address()));
        pattern::check(1, &contents_at(gpu, managed.address(), MIB));
    });
}

#[test]
fn a_copy_may_span_the_mappings_of_a_reservation() {
    on_gpu(1).run(|_| {
        raw::enter_primary(0);
        let piece = 2 * MIB;
        let base = raw::output(|base| raw::cuMemAddressReserve(base, 4 * piece, 0, 0, 0));
        let at = |index: usize| base + (index * piece) as u64;
        for index in 0..3 {
            let handle = raw::output(|handle| raw::cuMemCreate(handle, piece, &raw::ON_GPU_0, 0));
            assert_eq!(raw::cuMemMap(at(index), piece, 0, handle, 0), 0);
        }
        assert_eq!(raw::cuMemSetAccess(base, 3 * piece, &raw::GPU_0_READ_WRITE, 1), 0);

        let source = filled(primary(0), 1, 2 * piece);
        copy(primary(0), base + 100, source.address(), source.len()).unwrap();
        pattern::check(1, &contents_at(primary(0), base + 100, source.len()));

        let (first, second) = (allocation(at(0)), allocation(at(1)));
        assert_eq!((second.base, second.len), (base, 4 * piece));
        assert_ne!(first.id, second.id);
        assert_eq!(classify(at(3)), Pointer::Unknown);
        assert_eq!(code(copy(primary(0), at(2), source.address(), source.len())), 1);
    });
}

#[test]
fn pinned_ranges_cannot_overlap() {
    on_gpu(1).run(|_| {
        raw::enter_primary(0);
        let (gpu, start) = (primary(0), pages(4 * 4096));
        let page = |index: usize| start.wrapping_add(index * 4096);
        let pinned = pin(gpu, page(1), 2 * 4096).unwrap();
        assert_eq!(classify(page(0) as u64), Pointer::Unknown);
        assert_eq!(classify(page(2) as u64), Pointer::Host);
        let seen = raw::output(|seen| raw::cuMemHostGetDevicePointer_v2(seen, page(2) as u64, 0));
        assert_eq!(seen, page(2) as u64);

        let codes = [
            code(pin(gpu, page(0), 2 * 4096)),
            code(pin(gpu, page(2), 4096)),
            code(pin(gpu, page(3), 4096)),
            code(pin(gpu, page(0), 0)),
            raw::cuMemHostUnregister(page(0) as u64),
            raw::cuMemHostUnregister(page(2) as u64),
        ];
        assert_eq!(codes, [712, 712, 0, 1, 713, 1]);
        drop(pinned);
        assert_eq!(classify(page(2) as u64), Pointer::Unknown);
    });
}

#[test]
fn a_copy_cannot_leave_its_allocation() {
    on_gpu(1).run(|_| {
        let (gpu, host) = (primary(0), pages(2 * 4096));
        let _pinned = pin(gpu, host, 4096).unwrap();
        let (small, large) = (gpu.alloc(4096).unwrap(), gpu.alloc(2 * 4096).unwrap());
        let codes = [
            code(copy(gpu, small.address(), large.address(), 4097)),
            code(copy(gpu, large.address(), small.address() + 1, 4096)),
            code(copy(gpu, host as u64, large.address(), 4097)),
            code(copy(gpu, small.address(), large.address(), 4096)),
        ];
        assert_eq!(codes, [1, 1, 1, 0]);
    });
}

#[test]
fn a_buffer_of_256_mib_survives_a_copy() {
    on_gpu(1).large().run(|_| {
        let source = filled(primary(0), 1, 256 * MIB);
        pattern::check(1, &contents_at(primary(0), source.address(), source.len()));
    });
}

#[test]
fn a_nic_is_told_where_the_gpu_and_its_pages_are() {
    const NOT_SUPPORTED: i32 = 801;
    let outcome = on_gpu(1).run(|_| {
        let gpu = primary(0);
        let id = gpu.driver().bus_id(0).unwrap();
        assert_eq!(id.split([':', '.']).map(str::len).collect::<Vec<_>>(), [4, 2, 2, 1], "{id}");
        assert!(gpu.dmabuf(id.as_ptr() as u64, 1).is_err());
        for (kind, memory) in [
            ("small", gpu.alloc(5000)),
            ("large", gpu.alloc(3 * MIB + 5)),
            ("VMM", gpu.alloc_vmm(MIB)),
        ] {
            let memory = memory.unwrap();
            let start = memory.address() + 4099;
            match gpu.dmabuf(start, memory.len() - 4099) {
                Ok((_, offset)) => assert_eq!(offset, start % rustix::param::page_size() as u64),
                // Only the open kernel module exports, and VMM memory only if it was made for RDMA.
                Err(error) if error.code == NOT_SUPPORTED || kind == "VMM" => {
                    eprintln!("no dma-buf of {kind} memory: {error}")
                }
                Err(error) => panic!("{kind}: {error}"),
            }
        }
    });
    outcome.stderr(0).lines().for_each(byway_harness::report);
}
