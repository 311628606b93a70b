//! What stands between C and each function: an error goes to its handler, and no panic gets past.

use std::ffi::c_int;
use std::panic::{AssertUnwindSafe, catch_unwind};

use byway::front;
use byway_base::text::{describe_panic, printable};
use byway_mpi_core::{Class, Error, Result};

use crate::abi::*;
use crate::objects::annotations::Annotated;
use crate::objects::comm::started_world;
use crate::objects::{codes, request};

/// Exports `$name` as a jump to a function, which so gets the same arguments whatever they are.
macro_rules! alias {
    ($name:expr, $function:ident) => {
        #[unsafe(export_name = $name)]
        #[unsafe(naked)]
        extern "C" fn alias() {
            #[cfg(target_arch = "x86_64")]
            std::arch::naked_asm!("jmp {}", sym $function);
            #[cfg(target_arch = "aarch64")]
            std::arch::naked_asm!("b {}", sym $function);
        }
    };
}
pub(crate) use alias;

/// What a call's errors are raised on.
pub trait Owner: Copy {
    /// Its handler, and its handle. `None` if it is not valid.
    fn handler(self) -> Option<(Errhandler, u32)>;
}

impl<H: Annotated> Owner for H {
    fn handler(self) -> Option<(Errhandler, u32)> {
        Some((self.annotations().ok()?.handler(), self.bits()))
    }
}

/// A call that frees one.
impl<H: Annotated> Owner for Out<H> {
    fn handler(self) -> Option<(Errhandler, u32)> {
        self.get().ok()?.handler()
    }
}

/// A call that names no communicator and no window.
impl Owner for () {
    fn handler(self) -> Option<(Errhandler, u32)> {
        None
    }
}

#[inline(always)]
pub fn enter(function: &str, owner: impl Owner, body: impl FnOnce() -> Result) -> c_int {
    let outcome = catch_unwind(AssertUnwindSafe(|| {
        body().map(|()| started_world().into_iter().for_each(|it| it.look_after_freed()))
    }));
    match outcome.unwrap_or_else(|panic| Err(Class::Intern.because(describe_panic(panic)))) {
        Ok(()) => MPI_SUCCESS,
        Err(error) => fail(function, owner, error),
    }
}

#[cold]
#[inline(never)]
fn fail(function: &str, owner: impl Owner, error: Error) -> c_int {
    if let Some(status) = started_world().and_then(|it| it.await_end_of_job(&error)) {
        flush();
        byway_sys::os::exit_now(status);
    }
    let code = codes::record(function, &error);
    let blamed = request::take_blamed().and_then(|it| Some((it.handler_of_requests()?, it.bits())));
    raise(blamed.or(owner.handler()), code);
    code
}

/// Calls a handler. Without one, MPI 3 says the world's and MPI 4 `MPI_COMM_SELF`'s, so either will do.
pub fn raise(handler: Option<(Errhandler, u32)>, code: c_int) {
    let own = || MPI_COMM_SELF.handler().filter(|it| it.0 != MPI_ERRORS_ARE_FATAL);
    let (handler, object) =
        handler.or_else(own).or(MPI_COMM_WORLD.handler()).expect("the world is valid");
    if !handler.call(object, code) {
        let text = codes::text_of(code).unwrap_or_else(|_| format!("error {code}").into());
        abort(
            &format!("stops: {}", String::from_utf8_lossy(&text)),
            codes::class_of(code).unwrap_or(1),
        );
    }
}

/// Says what this rank does, as a line of byway's.
pub fn say(what: &str) {
    let who =
        started_world().map_or("this process".into(), |it| format!("rank {}", it.all().rank()));
    front::to_stderr(format_args!("{who} {}", printable(what)));
}

fn flush() {
    // SAFETY: null stands for all of the program's streams.
    unsafe { libc::fflush(std::ptr::null_mut()) };
}

/// Says why the process ends. Its status is never 0, so that the launcher ends the job.
fn announce_exit(what: &str, status: c_int) -> c_int {
    flush();
    say(what);
    if status & 0xff == 0 { 1 } else { status & 0xff }
}

fn abort(what: &str, status: c_int) -> ! {
    byway_sys::os::exit_now(announce_exit(what, status))
}

/// The other ranks exit too, whatever their error handlers, where a call of theirs would fail.
pub fn abort_job(what: &str, status: c_int) -> ! {
    let status = announce_exit(what, status);
    started_world().into_iter().for_each(|it| it.end_job(status));
    byway_sys::os::exit_now(status)
}
