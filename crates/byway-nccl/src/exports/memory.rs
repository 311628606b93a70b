//! Allocation and registration.

use std::collections::BTreeMap;
use std::sync::Mutex;

use byway_base::thread::Locked;
use byway_sys::cuda::{GpuMemory, Pointer};

use crate::abi::*;
use crate::arguments::out;
use crate::comm::{self, Comm};
use crate::entry::export;
use crate::failure::Failure;
use crate::gpu;

static ALLOCATIONS: Mutex<BTreeMap<Address, GpuMemory>> = Mutex::new(BTreeMap::new());

export! {
    fn ncclMemAlloc(start: Out<Address>, len: usize) {
        let start = out(start, "ptr")?.write(0);
        if len > 0 {
            let memory = gpu::current()?.alloc(len)?;
            *start = memory.address() as Address;
            ALLOCATIONS.locked().insert(*start, memory);
        }
        Ok(())
    }

    fn ncclMemFree(start: Address) {
        // Freeing waits for every stream, so the list is let go first.
        let memory = ALLOCATIONS.locked().remove(&start);
        match memory {
            None if start != 0 => Err(Failure::argument(format!(
                "{start:#x} has not come from ncclMemAlloc, or has been freed"
            ))),
            _ => Ok(()),
        }
    }

    // No buffer needs to be prepared.
    fn ncclCommRegister(comm: ncclComm_t, start: Address, len: usize, handle: Out<Address>) {
        let (comm, handle) = (Comm::find(comm)?, out(handle, "handle")?.write(0));
        if len == 0 {
            return Ok(());
        }
        for address in [start, start.saturating_add(len - 1)] {
            if gpu::driver()?.classify(address as u64)? == Pointer::Unknown {
                let text = format!("the buffer of {len} bytes at {start:#x} is not all GPU memory");
                return Err(Failure::argument(text));
            }
        }
        *handle = comm::fresh_handle();
        comm.registrations.locked().insert(*handle);
        Ok(())
    }

    fn ncclCommDeregister(comm: ncclComm_t, handle: Address) {
        match Comm::find(comm)?.registrations.locked().remove(&handle) || handle == 0 {
            true => Ok(()),
            false => Err(Failure::usage(format!("{handle:#x} is no registration of this communicator"))),
        }
    }
}
