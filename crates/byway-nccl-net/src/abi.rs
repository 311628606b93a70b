//! The types and constants of NCCL's interfaces for network and environment plugins.

use std::ffi::{c_char, c_int, c_ulong, c_void};

pub type ncclResult_t = c_int;
pub const ncclSuccess: ncclResult_t = 0;
pub const ncclSystemError: ncclResult_t = 2;
pub const ncclInternalError: ncclResult_t = 3;
pub const ncclInvalidUsage: ncclResult_t = 5;
pub const ncclRemoteError: ncclResult_t = 6;

pub const NCCL_NET_HANDLE_MAXSIZE: usize = 128;
pub const NCCL_NET_MAX_REQUESTS: usize = 32;
pub const NCCL_NET_OPTIONAL_RECV_COMPLETION: usize = 1;
pub const NCCL_NET_ID_UNDEF: i16 = -1;
pub const NCCL_PTR_HOST: c_int = 1;
pub const NCCL_LOG_WARN: c_int = 2;
pub const NCCL_LOG_INFO: c_int = 3;
pub const NCCL_INIT: c_ulong = 0x1;
pub const NCCL_NET: c_ulong = 0x10;

/// A pointer that is not looked into here, or that the plugin has made.
pub type Opaque = *mut c_void;
pub type Logger = unsafe extern "C" fn(c_int, c_ulong, *const c_char, c_int, *const c_char, ...);
/// A function that the plugin does not offer.
pub type Absent = Option<unsafe extern "C" fn()>;

/// What every version's properties begin with.
#[repr(C)]
pub struct Identity {
    pub name: *const c_char,
    pub pciPath: *const c_char,
    pub guid: u64,
    pub ptrSupport: c_int,
    pub regIsGlobal: c_int,
}

/// What they all go on with.
#[repr(C)]
pub struct Abilities {
    pub speed: c_int,
    pub port: c_int,
    pub latency: f32,
    pub maxComms: c_int,
    pub maxRecvs: c_int,
    pub netDeviceType: c_int,
    pub netDeviceVersion: c_int,
}

#[repr(C)]
pub struct Properties8 {
    pub identity: Identity,
    pub abilities: Abilities,
}

/// Those of versions 9 and 10.
#[repr(C)]
pub struct Properties9<const DEVS: usize = 4> {
    pub identity: Identity,
    pub forceFlush: c_int,
    pub abilities: Abilities,
    pub ndevs: c_int,
    pub devs: [c_int; DEVS],
    pub maxP2pBytes: usize,
    pub maxCollBytes: usize,
}

#[repr(C)]
pub struct Properties11 {
    pub earlier: Properties9,
    pub maxMultiRequestSize: c_int,
}

#[repr(C)]
pub struct Properties12 {
    pub earlier: Properties9<8>,
    pub maxMultiRequestSize: c_int,
    pub railId: i16,
    pub planeId: i16,
}

/// `ncclNet_v8_t` and its successors. The parameters are the functions whose signatures have changed, and a version
/// reads as much of the table as it knows.
#[repr(C)]
pub struct Net<Init, Properties, Listen, Connect, Send, Receive> {
    pub name: &'static c_char,
    pub init: Init,
    pub devices: unsafe extern "C" fn(*mut c_int) -> ncclResult_t,
    pub getProperties: unsafe extern "C" fn(c_int, *mut Properties) -> ncclResult_t,
    pub listen: Listen,
    pub connect: Connect,
    pub accept: unsafe extern "C" fn(Opaque, *mut Opaque, Opaque) -> ncclResult_t,
    pub regMr: unsafe extern "C" fn(Opaque, Opaque, usize, c_int, *mut Opaque) -> ncclResult_t,
    pub regMrDmaBuf: Absent,
    pub deregMr: unsafe extern "C" fn(Opaque, Opaque) -> ncclResult_t,
    pub isend: Send,
    pub irecv: Receive,
    pub iflush:
        unsafe extern "C" fn(Opaque, c_int, Opaque, Opaque, Opaque, *mut Opaque) -> ncclResult_t,
    pub test: unsafe extern "C" fn(Opaque, *mut c_int, *mut c_int) -> ncclResult_t,
    pub closeSend: unsafe extern "C" fn(Opaque) -> ncclResult_t,
    pub closeRecv: unsafe extern "C" fn(Opaque) -> ncclResult_t,
    pub closeListen: unsafe extern "C" fn(Opaque) -> ncclResult_t,
    pub getDeviceMr: Absent,
    pub irecvConsumed: Absent,
    pub makeVDevice: Absent,
    pub finalize: extern "C" fn(Opaque) -> ncclResult_t,
    pub setNetAttr: Absent,
}

#[repr(C)]
pub struct ncclEnv_v1_t {
    pub name: &'static c_char,
    pub init: extern "C" fn(u8, u8, u8, *const c_char) -> ncclResult_t,
    pub finalize: extern "C" fn() -> ncclResult_t,
    pub getEnv: unsafe extern "C" fn(*const c_char) -> *const c_char,
}

// SAFETY: a C string has at least one character.
pub const NAME: &c_char = unsafe { &*c"byway".as_ptr() };
