//! The one device that NCCL is shown. byway spreads its traffic over the real ones.

use std::ffi::c_int;
use std::fs;
use std::path::{Path, PathBuf};

use crate::abi::*;

/// The longest message, as on NCCL's own sockets.
pub const LONGEST: usize = 1 << 30;
/// In Mbit/s. NCCL assumes the same of an interface that does not say.
const USUAL_SPEED: c_int = 10_000;

fn entries(folder: impl AsRef<Path>) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|it| it.path())
}

fn first_number(file: PathBuf) -> Option<f64> {
    let text = fs::read_to_string(file).ok()?;
    text.split_whitespace().next()?.parse().ok().filter(|&it| it > 0.0)
}

/// That of all NICs together. NCCL chooses its algorithms and channels by it.
fn speed() -> c_int {
    let nics = entries("/sys/class/net").filter(|it| it.join("device").exists());
    let ethernet: f64 = nics.filter_map(|it| first_number(it.join("speed"))).sum();
    let ports = entries("/sys/class/infiniband").flat_map(|it| entries(it.join("ports")));
    let active =
        ports.filter(|it| fs::read(it.join("state")).is_ok_and(|it| it.starts_with(b"4:")));
    let rdma: f64 = active.filter_map(|it| first_number(it.join("rate"))).sum();
    Some(ethernet.max(rdma * 1000.0) as c_int).filter(|&it| it > 0).unwrap_or(USUAL_SPEED)
}

impl<const DEVS: usize> From<Properties8> for Properties9<DEVS> {
    fn from(Properties8 { identity, abilities }: Properties8) -> Self {
        let (devs, maxP2pBytes, maxCollBytes) = ([0; DEVS], LONGEST, LONGEST);
        Self { identity, forceFlush: 0, abilities, ndevs: 1, devs, maxP2pBytes, maxCollBytes }
    }
}

impl From<Properties8> for Properties11 {
    fn from(first: Properties8) -> Self {
        Self { earlier: first.into(), maxMultiRequestSize: 1 }
    }
}

impl From<Properties8> for Properties12 {
    fn from(first: Properties8) -> Self {
        let (railId, planeId) = (NCCL_NET_ID_UNDEF, NCCL_NET_ID_UNDEF);
        Self { earlier: first.into(), maxMultiRequestSize: 1, railId, planeId }
    }
}

pub unsafe extern "C" fn count(out: *mut c_int) -> ncclResult_t {
    // SAFETY: it is the caller's to be written.
    unsafe { out.write(1) };
    ncclSuccess
}

pub unsafe extern "C" fn describe<P: From<Properties8>>(_: c_int, out: *mut P) -> ncclResult_t {
    static SPEED: std::sync::LazyLock<c_int> = std::sync::LazyLock::new(speed);
    let identity = Identity {
        name: c"byway".as_ptr(),
        pciPath: std::ptr::null(),
        guid: 0,
        ptrSupport: NCCL_PTR_HOST,
        regIsGlobal: 0,
    };
    let abilities = Abilities {
        speed: *SPEED,
        port: 0,
        latency: 0.0,
        maxComms: 1 << 16,
        maxRecvs: 1,
        netDeviceType: 0,
        netDeviceVersion: 0,
    };
    // SAFETY: it is the caller's to be written.
    unsafe { out.write(Properties8 { identity, abilities }.into()) };
    ncclSuccess
}
