//! The numbers of the wrapper of libibverbs, in a rank that has it preloaded.

use std::ffi::{CString, c_char};
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::SeqCst;

use byway_harness::Job;

pub fn wrapped(job: Job) -> Job {
    job.env("LD_PRELOAD", std::env::var_os("TESTBED_VERBS_WRAPPER").expect("run scripts/test-rdma"))
}

fn number(name: &str) -> &'static AtomicI64 {
    let name = CString::new(name).unwrap();
    // SAFETY: the wrapper defines the function with this type, and its numbers last for ever.
    unsafe {
        let find = libc::dlsym(libc::RTLD_DEFAULT, c"testbed_verbs_number".as_ptr());
        let find: Option<extern "C" fn(*const c_char) -> &'static AtomicI64> =
            std::mem::transmute(find);
        find.expect("the wrapper is preloaded")(name.as_ptr())
    }
}

pub fn get(name: &str) -> usize {
    number(name).load(SeqCst) as usize
}

pub fn set(name: &str, value: usize) {
    number(name).store(value as i64, SeqCst);
}

/// Lets `after` more calls of a function succeed, and fails the rest. An `errno` of 0 ends that.
pub fn fail(call: &str, after: usize, errno: i32) {
    set(&format!("{call} after"), get(call) + after);
    set(&format!("{call} errno"), errno as usize);
}
