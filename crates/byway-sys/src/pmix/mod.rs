//! A client of the launcher's PMIx server, through a libpmix that is loaded at run time.
//!
//! libpmix counts `PMIx_Init` against `PMIx_Finalize`, which is how an MPI in the same process
//! shares it. All users of [`Client`] together hold one such reference.

mod abi;
#[cfg(test)]
mod header_check;
mod locate;

use std::ffi::{CStr, c_void};
use std::ptr;
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError, Weak};
use std::time::Duration;

use abi::*;
use libloading::Library;
use libloading::os::unix::{self, RTLD_GLOBAL, RTLD_NOW};

/// What went wrong in libpmix.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// No copy of the library loads. The text says why, for each one tried.
    #[error("libpmix cannot be loaded ({0})")]
    NoLibrary(String),
    /// A call failed.
    #[error("{call} returned {status} ({text})")]
    Call {
        /// The function's name.
        call: &'static str,
        /// What it returned.
        status: i32,
        /// libpmix's name for that.
        text: String,
    },
    /// A key holds something other than bytes.
    #[error("PMIx_Get returned a value of type {0}, not bytes")]
    Type(u16),
}

/// This process's connection to the server. A forked child must neither use nor drop it.
pub struct Client {
    table: &'static Table,
    own: pmix_proc_t,
}

/// Also keeps `PMIx_Init` and `PMIx_Finalize` from running at once.
fn current() -> MutexGuard<'static, Weak<Client>> {
    static CURRENT: Mutex<Weak<Client>> = Mutex::new(Weak::new());
    CURRENT.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Shares the process's connection, or makes it. A failure is not remembered.
pub fn client() -> Result<Arc<Client>, Error> {
    static TABLE: OnceLock<Table> = OnceLock::new();
    let mut current = current();
    if let Some(client) = current.upgrade() {
        return Ok(client);
    }
    let table = match TABLE.get() {
        Some(table) => table,
        None => load().map(|table| TABLE.get_or_init(|| table))?,
    };
    let mut own = pmix_proc_t { nspace: [0; 256], rank: 0 };
    // SAFETY: `own` is writable, and there are no directives.
    let init = || unsafe { (table.PMIx_Init)(&mut own, ptr::null_mut(), 0) };
    // Or `byway status` would take libpmix's thread for one of the program's.
    table.check("PMIx_Init", crate::os::naming_threads(c"byway-pmix", init))?;
    let client = Arc::new(Client { table, own });
    *current = Arc::downgrade(&client);
    Ok(client)
}

impl Drop for Client {
    fn drop(&mut self) {
        let _turn = current();
        // SAFETY: this answers the `PMIx_Init` that made the client.
        unsafe { (self.table.PMIx_Finalize)(ptr::null(), 0) };
    }
}

fn load() -> Result<Table, Error> {
    let mut reasons = Vec::new();
    for path in locate::candidates() {
        // SAFETY: libpmix's initialisers ask nothing of the caller. Its symbols are made global
        // because some builds' plug-ins expect to find them there.
        let library = unsafe { unix::Library::open(Some(path), RTLD_NOW | RTLD_GLOBAL) };
        match library.and_then(|it| Table::new(Box::leak(Box::new(Library::from(it))))) {
            Ok(table) => return Ok(table),
            Err(error) => reasons.push(error.to_string()),
        }
    }
    Err(Error::NoLibrary(reasons.join("; ")))
}

impl Client {
    /// This process's rank in its job.
    pub fn rank(&self) -> usize {
        self.own.rank as usize
    }

    /// Stores `value` under `key` for the other ranks.
    pub fn put(&self, key: &CStr, value: &[u8]) -> Result<(), Error> {
        let bo = pmix_byte_object_t { bytes: value.as_ptr().cast_mut(), size: value.len() };
        let mut value = pmix_value_t { r#type: PMIX_BYTE_OBJECT, data: Data { bo } };
        // SAFETY: the call copies the key and the bytes, and changes neither.
        let status = unsafe { (self.table.PMIx_Put)(PMIX_GLOBAL, key.as_ptr(), &mut value) };
        self.table.check("PMIx_Put", status)?;
        // SAFETY: the library is initialised.
        self.table.check("PMIx_Commit", unsafe { (self.table.PMIx_Commit)() })
    }

    /// Enters a barrier of the whole job, which also spreads what the ranks have put.
    pub fn fence(self: &Arc<Self>) -> Fence {
        let (done, outcome) = mpsc::channel();
        let call = Box::into_raw(Box::new(FenceCall {
            job: pmix_proc_t { rank: PMIX_RANK_WILDCARD, ..self.own },
            collect: pmix_info_t::flag(PMIX_COLLECT_DATA),
            done,
        }));
        // SAFETY: the arguments live until `fenced` frees them.
        let status = unsafe {
            let (job, collect) = (&raw const (*call).job, &raw const (*call).collect);
            (self.table.PMIx_Fence_nb)(job, 1, collect, 1, fenced, call.cast())
        };
        if status != PMIX_SUCCESS {
            // The library calls back only after it has returned success.
            fenced(status, call.cast());
        }
        Fence { client: self.clone(), outcome }
    }

    /// What `rank` put under `key` before a fence that has ended.
    pub fn get(&self, rank: usize, key: &CStr) -> Result<Vec<u8>, Error> {
        self.get_with(rank, key, Some(pmix_info_t::flag(PMIX_IMMEDIATE)))
    }

    /// Asks `rank`'s server for `key`, with no fence. It may wait for ever: after a `PMIX_TIMEOUT`,
    /// versions before 3.2 read freed memory, and later ones have no timer for other nodes' ranks.
    pub fn fetch(&self, rank: usize, key: &CStr) -> Result<Vec<u8>, Error> {
        self.get_with(rank, key, None)
    }

    fn get_with(
        &self,
        rank: usize,
        key: &CStr,
        how: Option<pmix_info_t>,
    ) -> Result<Vec<u8>, Error> {
        let peer = pmix_proc_t { rank: rank as u32, ..self.own };
        let mut value = ptr::null_mut();
        let (how, count) = how.as_ref().map_or((ptr::null(), 0), |it| (ptr::from_ref(it), 1));
        // SAFETY: every pointer is valid for the call.
        let status = unsafe { (self.table.PMIx_Get)(&peer, key.as_ptr(), how, count, &mut value) };
        self.table.check("PMIx_Get", status)?;
        // SAFETY: on success the value and its bytes come from `malloc` and are the caller's.
        // The union is read as its type says.
        unsafe {
            let kind = value.as_ref().map_or(0, |value| value.r#type);
            if kind != PMIX_BYTE_OBJECT {
                return Err(Error::Type(kind));
            }
            let pmix_byte_object_t { bytes, size } = (*value).data.bo;
            let copy = ptr::slice_from_raw_parts(bytes, size).as_ref().unwrap_or_default().to_vec();
            libc::free(bytes.cast());
            libc::free(value.cast());
            Ok(copy)
        }
    }
}

impl Table {
    fn check(&self, call: &'static str, status: pmix_status_t) -> Result<(), Error> {
        if matches!(status, PMIX_SUCCESS | PMIX_OPERATION_SUCCEEDED) {
            return Ok(());
        }
        // SAFETY: the result is a static string for any status.
        let text = unsafe { CStr::from_ptr((self.PMIx_Error_string)(status)) };
        Err(Error::Call { call, status, text: text.to_string_lossy().into_owned() })
    }
}

struct FenceCall {
    job: pmix_proc_t,
    collect: pmix_info_t,
    done: Sender<pmix_status_t>,
}

extern "C" fn fenced(status: pmix_status_t, call: *mut c_void) {
    // SAFETY: this is the box that `fence` gave up, and it comes back once.
    let call = unsafe { Box::from_raw(call.cast::<FenceCall>()) };
    call.done.send(status).ok();
}

/// A barrier that this rank has entered, and cannot leave.
pub struct Fence {
    client: Arc<Client>,
    outcome: Receiver<pmix_status_t>,
}

impl Fence {
    /// How the barrier ended, the first time that it has. `None` if it goes on.
    pub fn wait(&self, patience: Duration) -> Option<Result<(), Error>> {
        let status = self.outcome.recv_timeout(patience).ok()?;
        Some(self.client.table.check("PMIx_Fence_nb", status))
    }
}
