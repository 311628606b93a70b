//! NCCL, loaded at run time. byway does not need it, and `byway bench` times it.

#![allow(non_snake_case, reason = "NCCL's names")]

use std::ffi::{CStr, OsStr, c_char, c_int, c_void};
use std::path::PathBuf;

use libloading::Library;

use crate::cuda::{Context, Stream};
use crate::os::library_of;

const SUM: c_int = 0;
const INTERNAL_ERROR: c_int = 3;

/// An `ncclUniqueId`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct UniqueId(pub [u8; 128]);

/// An `ncclDataType_t`.
#[derive(Clone, Copy)]
#[repr(C)]
pub enum DataType {
    /// `ncclFloat32`.
    Float32 = 7,
    /// `ncclBfloat16`.
    Bfloat16 = 9,
}

/// A call on device addresses. Reductions are sums.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "each is NCCL's function of that name")]
pub enum Call {
    AllReduce { from: u64, to: u64 },
    Reduce { from: u64, to: u64, root: usize },
    Broadcast { buffer: u64, root: usize },
    AllGather { from: u64, to: u64 },
    ReduceScatter { from: u64, to: u64 },
    Send { from: u64, peer: usize },
    Recv { to: u64, peer: usize },
}

macro_rules! table {
    ($($name:ident($($type:ty),*) -> $result:ty;)*) => {
        struct Table {
            $($name: unsafe extern "C" fn($($type),*) -> $result,)*
        }

        impl Table {
            fn resolve(library: &'static Library) -> Result<Self, libloading::Error> {
                Ok(Self {$(
                    // SAFETY: the type has the layout of nccl.h's, and the library is never unloaded.
                    $name: *unsafe { library.get(stringify!($name).as_bytes()) }?,
                )*})
            }
        }
    };
}

// A communicator and a stream are each a `usize`, and a device address is a `u64`.
table! {
    ncclGetVersion(&mut c_int) -> c_int;
    ncclGetErrorString(c_int) -> *const c_char;
    ncclGetLastError(usize) -> *const c_char;
    ncclGetUniqueId(&mut UniqueId) -> c_int;
    ncclCommInitRank(&mut usize, c_int, UniqueId, c_int) -> c_int;
    ncclCommDestroy(usize) -> c_int;
    ncclGroupStart() -> c_int;
    ncclGroupEnd() -> c_int;
    ncclAllReduce(u64, u64, usize, DataType, c_int, usize, usize) -> c_int;
    ncclReduce(u64, u64, usize, DataType, c_int, c_int, usize, usize) -> c_int;
    ncclBroadcast(u64, u64, usize, DataType, c_int, usize, usize) -> c_int;
    ncclAllGather(u64, u64, usize, DataType, usize, usize) -> c_int;
    ncclReduceScatter(u64, u64, usize, DataType, c_int, usize, usize) -> c_int;
    ncclSend(u64, usize, DataType, c_int, usize, usize) -> c_int;
    ncclRecv(u64, usize, DataType, c_int, usize, usize) -> c_int;
}

/// A library with the interface of NCCL 2.13 or later.
pub struct Nccl(Table);

/// One rank's `ncclComm_t`. Dropping it leaks it, since after a failure NCCL could wait for ever.
pub struct Communicator {
    nccl: &'static Nccl,
    context: &'static Context,
    handle: usize,
}

impl Nccl {
    /// Loads a path, or a name that the loader searches for, for the rest of the process's life.
    pub fn open(file: &OsStr) -> Result<&'static Self, String> {
        // SAFETY: NCCL's initialisers have no preconditions.
        let library = unsafe { Library::new(file) }.map_err(|error| error.to_string())?;
        let table = Table::resolve(Box::leak(Box::new(library)));
        Ok(Box::leak(Box::new(Self(table.map_err(|error| error.to_string())?))))
    }

    /// The file that was loaded.
    pub fn path(&self) -> Option<PathBuf> {
        // SAFETY: the library is never unloaded.
        let file = unsafe { library_of(self.0.ncclGetVersion as *const c_void) }?;
        std::path::absolute(file).ok()
    }

    /// Such as `2.32.3`.
    pub fn version(&self) -> Result<String, String> {
        let mut code = 0;
        // SAFETY: the call has no preconditions.
        self.check("ncclGetVersion", unsafe { (self.0.ncclGetVersion)(&mut code) })?;
        Ok(format!("{}.{}.{}", code / 10000, code / 100 % 100, code % 100))
    }

    /// Whether it is byway's own `libnccl.so.2`, which gives NCCL's version but words errors its own way.
    pub fn is_byway(&self) -> bool {
        self.describe(INTERNAL_ERROR).contains("byway")
    }

    /// Starts a bootstrap root in this process.
    pub fn unique_id(&self) -> Result<UniqueId, String> {
        let mut id = UniqueId([0; 128]);
        // SAFETY: the call has no preconditions.
        self.check("ncclGetUniqueId", unsafe { (self.0.ncclGetUniqueId)(&mut id) })?;
        Ok(id)
    }

    /// Returns when all `size` ranks have called it. `context` is a GPU's primary one.
    pub fn join(
        &'static self,
        context: &'static Context,
        id: UniqueId,
        size: usize,
        rank: usize,
    ) -> Result<Communicator, String> {
        let mut handle = 0;
        // SAFETY: NCCL checks the id and the numbers.
        let init = || unsafe { (self.0.ncclCommInitRank)(&mut handle, size as _, id, rank as _) };
        let code = context.while_current(init).map_err(|error| error.to_string())?;
        self.check("ncclCommInitRank", code)?;
        Ok(Communicator { nccl: self, context, handle })
    }

    fn describe(&self, code: c_int) -> String {
        // SAFETY: it gives a C string for any code.
        unsafe { CStr::from_ptr((self.0.ncclGetErrorString)(code)) }.to_string_lossy().into()
    }

    fn check(&self, function: &str, code: c_int) -> Result<(), String> {
        if code == 0 {
            return Ok(());
        }
        // SAFETY: it needs no communicator, and gives a C string.
        let last = unsafe { CStr::from_ptr((self.0.ncclGetLastError)(0)) }.to_string_lossy();
        let text = format!("{function} returned {code}, {}: {last}", self.describe(code));
        Err(text.trim_end_matches([':', ' ', '\n']).into())
    }
}

impl Communicator {
    /// Enqueues calls of `count` elements, as a group if there are several.
    ///
    /// # Safety
    /// The stream is of the communicator's context. Each buffer is as long as its call needs, and is
    /// lent until the stream has run the call. After an error that may be never.
    pub unsafe fn enqueue(
        &self,
        stream: &Stream,
        calls: &[Call],
        count: usize,
        kind: DataType,
    ) -> Result<(), String> {
        // SAFETY: the caller's promise.
        let one = |&call: &Call| unsafe { self.call(stream.raw(), call, count, kind) };
        let all = || match calls {
            [call] => one(call),
            _ => {
                // SAFETY: the call has no preconditions.
                self.nccl.check("ncclGroupStart", unsafe { (self.nccl.0.ncclGroupStart)() })?;
                let called = calls.iter().try_for_each(one);
                // SAFETY: it enqueues the calls, for which the caller vouches.
                called.and(self.nccl.check("ncclGroupEnd", unsafe { (self.nccl.0.ncclGroupEnd)() }))
            }
        };
        self.context.while_current(all).map_err(|error| error.to_string())?
    }

    /// # Safety
    /// As for [`enqueue`](Self::enqueue).
    unsafe fn call(
        &self,
        stream: usize,
        call: Call,
        count: usize,
        kind: DataType,
    ) -> Result<(), String> {
        macro_rules! call {
            ($name:ident($($argument:expr),*)) => {
                // SAFETY: the communicator is live, and the caller vouches for the rest.
                self.nccl.check(stringify!($name), unsafe {
                    (self.nccl.0.$name)($($argument,)* self.handle, stream)
                })
            };
        }
        match call {
            Call::AllReduce { from, to } => call!(ncclAllReduce(from, to, count, kind, SUM)),
            Call::Reduce { from, to, root } => {
                call!(ncclReduce(from, to, count, kind, SUM, root as _))
            }
            Call::Broadcast { buffer, root } => {
                call!(ncclBroadcast(buffer, buffer, count, kind, root as _))
            }
            Call::AllGather { from, to } => call!(ncclAllGather(from, to, count, kind)),
            Call::ReduceScatter { from, to } => {
                call!(ncclReduceScatter(from, to, count, kind, SUM))
            }
            Call::Send { from, peer } => call!(ncclSend(from, count, kind, peer as _)),
            Call::Recv { to, peer } => call!(ncclRecv(to, count, kind, peer as _)),
        }
    }

    /// It waits until every graph that has captured a call is destroyed, and frees GPU memory.
    pub fn destroy(self) -> Result<(), String> {
        // SAFETY: the communicator is live, and is not used again.
        let destroy = || unsafe { (self.nccl.0.ncclCommDestroy)(self.handle) };
        let code = self.context.while_current(destroy).map_err(|error| error.to_string())?;
        self.nccl.check("ncclCommDestroy", code)
    }
}
