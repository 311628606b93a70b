//! Exported allocations and their mappings, both keyed by the driver's buffer id.
//!
//! A mapping keeps its memory alive after the owner frees it. So the owner watches what it has
//! exported, and tells the peer to forget what is gone or what there is no room to remember.

use std::sync::Arc;
use std::time::Duration;

use byway_causes::Cause;
use byway_proto::route::{Fault, Verdict};
use byway_sys::cuda::{self, Context, IpcHandle, IpcMapping};
use serde::{Deserialize, Serialize};

use crate::gpu;
use crate::paths::Janitor;
use crate::paths::kit::janitor::Deferred;
use crate::region::Region;

/// The most allocations that one peer keeps mapped.
const CAPACITY: usize = 256;

/// A buffer in an exported allocation.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Export {
    id: u64,
    handle: [[u8; 32]; 2],
    offset: u64,
}

/// Why memory was not exported. Many programs meet it with every message, so it holds no text.
pub(super) enum Unexportable {
    /// Such memory has no legacy handle.
    Kind,
    Call(cuda::Error),
}

impl From<Unexportable> for Fault {
    fn from(why: Unexportable) -> Self {
        let fault = match why {
            Unexportable::Kind => {
                Self::new(Verdict::Failed, "the driver says that the memory cannot be exported")
            }
            Unexportable::Call(error) => gpu::fault(error),
        };
        let cause = fault.cause.unwrap_or(Cause::CudaIpcUnexportable);
        fault.because(cause)
    }
}

struct Exported {
    id: u64,
    base: u64,
    handle: IpcHandle,
    driver: &'static cuda::Driver,
}

/// What the peer may have mapped, least recently used first.
#[derive(Default)]
pub(super) struct Exports(Vec<Exported>);

impl Exports {
    /// Exports the allocation that holds `region`. Calls `forget` with ids that the peer must drop.
    pub(super) fn export(
        &mut self,
        region: Region,
        mut forget: impl FnMut(u64),
    ) -> Result<Export, Unexportable> {
        let (context, allocation) = region
            .gpu()
            .and_then(|context| {
                Some((context, gpu::allocation_at(context.driver(), region.address())?))
            })
            .filter(|(_, allocation)| allocation.legacy_ipc)
            .ok_or(Unexportable::Kind)?;
        let exported = match self.0.iter().rposition(|known| known.id == allocation.id) {
            Some(at) => self.0.remove(at),
            None => {
                let handle = context.export(allocation.base).map_err(Unexportable::Call)?;
                self.sweep(&mut forget);
                if self.0.len() == CAPACITY {
                    forget(self.0.remove(0).id);
                }
                Exported {
                    id: allocation.id,
                    base: allocation.base,
                    handle,
                    driver: context.driver(),
                }
            }
        };
        let export = Export {
            id: exported.id,
            handle: zerocopy::transmute!(exported.handle.0),
            offset: region.address() - exported.base,
        };
        self.0.push(exported);
        Ok(export)
    }

    /// Drops the allocations that have been freed.
    pub(super) fn sweep(&mut self, mut forget: impl FnMut(u64)) {
        self.0.retain(|known| {
            let lives =
                gpu::allocation_at(known.driver, known.base).is_some_and(|now| now.id == known.id);
            if !lives {
                forget(known.id);
            }
            lives
        });
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// Keeps an allocation of the peer's mapped here.
pub(super) type Mapped = Arc<Deferred<IpcMapping>>;

/// The peer's allocations that are mapped here, by id and by the context that mapped them.
pub(super) struct Imports {
    mapped: Vec<(u64, &'static Context, Mapped)>,
    janitor: Janitor,
}

impl Imports {
    pub(super) fn new(janitor: Janitor) -> Self {
        Self { mapped: Vec::new(), janitor }
    }

    /// The first `len` bytes of the peer's buffer, valid while the mapping is kept.
    pub(super) fn map(
        &mut self,
        context: &'static Context,
        export: &Export,
        len: usize,
    ) -> cuda::Result<(Region, Mapped)> {
        let known =
            self.mapped.iter().rfind(|(id, by, _)| *id == export.id && std::ptr::eq(*by, context));
        let mapped = match known {
            Some((.., mapped)) => mapped.clone(),
            None => {
                let mapped = Arc::new(self.janitor.adopt(self.open(context, export)?));
                self.mapped.push((export.id, context, mapped.clone()));
                mapped
            }
        };
        // SAFETY: the caller keeps `mapped` for as long as the region, and only ever hands the
        // region to the driver, which checks it against the mapping.
        let region = unsafe {
            Region::new(mapped.address().wrapping_add(export.offset), len, Some(context))
        };
        Ok((region, mapped))
    }

    fn open(&self, context: &'static Context, export: &Export) -> cuda::Result<IpcMapping> {
        let handle = IpcHandle(zerocopy::transmute!(export.handle));
        context.import(&handle).or_else(|error| {
            if error.code != gpu::ALREADY_MAPPED {
                return Err(error);
            }
            // A freed allocation at the same address is still being closed.
            self.janitor.wait(Duration::from_millis(100));
            context.import(&handle)
        })
    }

    pub(super) fn forget(&mut self, id: u64) {
        self.mapped.retain(|(known, ..)| *known != id);
    }
}
