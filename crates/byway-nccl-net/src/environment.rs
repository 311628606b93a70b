//! The environment plugin, through which NCCL reads its variables from 2.28.7 on. It changes only those that choose the
//! interface of NCCL's bootstrap.

use std::ffi::{CStr, CString, c_char};
use std::sync::LazyLock;

use byway::front;
use byway_sys::nccl_conf::variable;

use crate::abi::{NAME, ncclEnv_v1_t, ncclResult_t, ncclSuccess};
use crate::{bootstrap, network};

#[unsafe(no_mangle)]
pub static ncclEnvPlugin_v1: ncclEnv_v1_t = ncclEnv_v1_t { name: NAME, init, finalize, getEnv };

extern "C" fn init(_major: u8, _minor: u8, _patch: u8, _suffix: *const c_char) -> ncclResult_t {
    ncclSuccess
}

extern "C" fn finalize() -> ncclResult_t {
    ncclSuccess
}

/// The values of `NCCL_SOCKET_IFNAME` and `NCCL_SOCKET_FAMILY`, unless the user's stand.
static CHOICE: LazyLock<Option<(CString, Option<&CStr>)>> = LazyLock::new(|| {
    let given = variable("NCCL_SOCKET_IFNAME");
    let is_given = given.as_ref().is_some_and(|it| front::check_interfaces(it).is_none());
    if is_given || variable("NCCL_COMM_ID").is_some() {
        return None;
    }
    let given_family = variable("NCCL_SOCKET_FAMILY");
    let Some(interface) = bootstrap::proved_interface(given_family.as_deref()) else {
        // NCCL takes an empty list for none, and so goes on where the user's names no interface.
        return given.map(|_| (CString::default(), None));
    };
    let family = if interface.ip().is_ipv4() { c"AF_INET" } else { c"AF_INET6" };
    let family = given_family.is_none().then_some(family);
    Some((CString::new(format!("={}", interface.name)).ok()?, family))
});

unsafe extern "C" fn getEnv(name: *const c_char) -> *const c_char {
    // SAFETY: NCCL passes a C string.
    let chosen = match unsafe { CStr::from_ptr(name) }.to_bytes() {
        b"NCCL_SOCKET_IFNAME" => CHOICE.as_ref().map(|it| &*it.0),
        b"NCCL_SOCKET_FAMILY" => CHOICE.as_ref().and_then(|it| it.1),
        // It names one of NCCL's own devices, and NCCL fails if the plugin has no such one.
        b"NCCL_OOB_NET_IFNAME" => network::is_open().then_some(c""),
        _ => None,
    };
    // SAFETY: NCCL would make the same call.
    chosen.map_or_else(|| unsafe { libc::getenv(name) }.cast_const(), CStr::as_ptr)
}
