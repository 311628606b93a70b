//! Legacy IPC: one process's `cuMemAlloc` memory mapped in another.

use super::abi::*;
use super::context::Context;
use super::error::Result;

/// Names a whole allocation to other processes on this host. A small allocation that replaces one
/// of the same size can have the same handle.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct IpcHandle(pub [u8; 64]);

/// Another process's allocation, mapped until this is dropped. Closing waits for every stream.
#[derive(Debug)]
pub struct IpcMapping {
    context: &'static Context,
    address: u64,
}

impl Context {
    /// Exports the allocation at `base`. Pool, VMM, managed and freed memory give error 1.
    pub fn export(&self, base: u64) -> Result<IpcHandle> {
        let mut handle = CUipcMemHandle { reserved: [0; 64] };
        // SAFETY: `handle` is valid for the write, and the driver checks the address.
        self.enter(|cuda| unsafe { cuda.cuIpcGetMemHandle(&mut handle, base) })?;
        Ok(IpcHandle(handle.reserved))
    }

    /// Maps another process's allocation, enabling peer access if it is on another GPU.
    ///
    /// Error 208 means that an open mapping of a freed allocation overlaps this one: close that
    /// first. Opening one handle twice gives one address, which lasts until both are dropped.
    pub fn import(&'static self, handle: &IpcHandle) -> Result<IpcMapping> {
        let handle = CUipcMemHandle { reserved: handle.0 };
        let mut address = 0;
        // SAFETY: `address` is valid for the write, and the driver checks the handle.
        self.enter(|cuda| unsafe {
            cuda.cuIpcOpenMemHandle_v2(&mut address, handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS)
        })?;
        Ok(IpcMapping { context: self, address })
    }
}

impl IpcMapping {
    /// Where the allocation's first byte is in this process.
    pub fn address(&self) -> u64 {
        self.address
    }
}

impl Drop for IpcMapping {
    fn drop(&mut self) {
        // SAFETY: this gives up the one reference that `import` took.
        self.context.release(|cuda| unsafe { cuda.cuIpcCloseMemHandle(self.address) });
    }
}
