//! A context, and making it current for the length of a call.

use std::sync::atomic::{AtomicBool, Ordering};

use super::abi::*;
use super::driver::Driver;
use super::error::Result;
use super::table::Table;

/// Set once a copy is stuck. Calls that synchronise wait for other contexts too, so it is global.
static WEDGED: AtomicBool = AtomicBool::new(false);

/// A CUDA context on one GPU. Equal contexts are the same object.
#[derive(Debug)]
pub struct Context {
    driver: &'static Driver,
    handle: CUcontext,
    /// 0 where the driver has no `cuCtxGetId`.
    id: u64,
    ordinal: usize,
}

impl Context {
    pub(super) fn new(driver: &'static Driver, handle: CUcontext, id: u64, ordinal: usize) -> Self {
        Self { driver, handle, id, ordinal }
    }

    /// The device, as this process numbers them.
    pub fn ordinal(&self) -> usize {
        self.ordinal
    }

    /// The driver that the context belongs to.
    pub fn driver(&self) -> &'static Driver {
        self.driver
    }

    /// The device's free and total memory, in bytes.
    pub fn memory_info(&self) -> Result<(usize, usize)> {
        let (mut free, mut total) = (0, 0);
        // SAFETY: both are valid for the write.
        self.enter(|cuda| unsafe { cuda.cuMemGetInfo_v2(&mut free, &mut total) })?;
        Ok((free, total))
    }

    /// Lets this context reach `other`'s memory directly. Contexts on one device already can.
    pub fn enable_peer(&self, other: &Context) -> Result<()> {
        if self.ordinal == other.ordinal {
            return Ok(());
        }
        // SAFETY: the handle came from the driver.
        match self.enter(|cuda| unsafe { cuda.cuCtxEnablePeerAccess(other.handle, 0) }) {
            Err(error) if error.code == CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED => Ok(()),
            result => result,
        }
    }

    /// Waits for all of the context's work.
    pub fn synchronize(&self) -> Result<()> {
        // SAFETY: it has no arguments.
        self.enter(|cuda| unsafe { cuda.cuCtxSynchronize() })
    }

    /// Whether this context's atomics on the memory of the GPU with this UUID exclude that GPU's own.
    /// Over PCIe they do not. Of a GPU that this process cannot see it is not known.
    pub fn has_atomics_with(&self, uuid: [u8; 16]) -> Result<bool> {
        let driver = self.driver;
        let found = (0..driver.device_count()?).find(|&it| driver.uuid(it) == Ok(uuid));
        let Some(peer) = found.filter(|&it| it != self.ordinal) else { return Ok(found.is_some()) };
        let (from, to, mut has) = (driver.device(self.ordinal)?, driver.device(peer)?, 0);
        let attribute = CU_DEVICE_P2P_ATTRIBUTE_NATIVE_ATOMIC_SUPPORTED;
        // SAFETY: `has` is valid for the write.
        unsafe { driver.table.cuDeviceGetP2PAttribute(&mut has, attribute, from, to) }?;
        Ok(has != 0)
    }

    /// Records that a copy is stuck. Freeing, closing and unregistering would wait for it for ever,
    /// so from now on every such `Drop` in the process leaks instead.
    pub fn wedge(&self) {
        WEDGED.store(true, Ordering::Relaxed);
    }

    /// Whether [`Context::wedge`] was called on any context of the process.
    pub fn is_wedged(&self) -> bool {
        WEDGED.load(Ordering::Relaxed)
    }

    /// Runs `work` with this context current, so that the default streams are its own.
    pub fn while_current<T>(&self, work: impl FnOnce() -> T) -> Result<T> {
        self.make_current(|_| Ok(work()))
    }

    /// Runs `calls` with this context current, and without spoiling a graph that is being captured.
    pub(super) fn enter<T>(&self, calls: impl FnOnce(&Table) -> Result<T>) -> Result<T> {
        let mut mode = CU_STREAM_CAPTURE_MODE_RELAXED;
        // SAFETY: `mode` is valid for the read and the write.
        let mut swap = || unsafe { self.driver.table.cuThreadExchangeStreamCaptureMode(&mut mode) };
        let swapped = swap();
        let result = self.make_current(calls);
        swapped.map_or(Ok(()), |()| swap()).and(result)
    }

    fn make_current<T>(&self, calls: impl FnOnce(&Table) -> Result<T>) -> Result<T> {
        let cuda = &self.driver.table;
        if self.driver.current()? == self.handle {
            return calls(cuda);
        }
        // SAFETY: the handle came from the driver.
        unsafe { cuda.cuCtxPushCurrent_v2(self.handle) }?;
        let result = calls(cuda);
        let mut popped = CUcontext::default();
        // SAFETY: `popped` is valid for the write.
        let restored = unsafe { cuda.cuCtxPopCurrent_v2(&mut popped) };
        result.and_then(|value| restored.map(|()| value))
    }

    /// The body of a `Drop` that may synchronise.
    pub(super) fn release(&self, calls: impl FnOnce(&Table) -> Result<()>) {
        if !self.is_wedged() {
            // It fails when the context is broken or gone, and the resource goes with the context.
            let _ = self.enter(calls);
        }
    }
}

impl PartialEq for Context {
    fn eq(&self, other: &Self) -> bool {
        (self.handle, self.id, self.ordinal) == (other.handle, other.id, other.ordinal)
    }
}

impl Eq for Context {}
