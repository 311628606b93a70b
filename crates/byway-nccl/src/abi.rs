//! The types and constants of NCCL's interface. A struct that grows with NCCL's versions has only the
//! fields up to the last that is used here.

use std::ffi::{c_char, c_int, c_uint, c_void};
use std::mem::MaybeUninit;

macro_rules! constants {
    ($($name:ident: $type:ty = $value:expr;)*) => {
        $(pub const $name: $type = $value;)*

        #[cfg(test)]
        pub const CONSTANTS: &[(&str, i64)] = &[$((stringify!($name), $name as i64)),*];
    };
}

constants! {
    NCCL_VERSION_CODE: c_int = 23203;
    NCCL_API_MAGIC: c_uint = 0xcafe_beef;
    NCCL_CONFIG_UNDEF_INT: c_int = c_int::MIN;
    NCCL_SPLIT_NOCOLOR: c_int = -1;
    NCCL_SHRINK_DEFAULT: c_int = 0;
    NCCL_SHRINK_ABORT: c_int = 1;
    NCCL_REVOKE_DEFAULT: c_int = 0;
    NCCL_ENCRYPTION_MODE_NONE: c_int = 0;
    NCCL_SUSPEND_MEM: c_int = 1;

    ncclSuccess: ncclResult_t = 0;
    ncclUnhandledCudaError: ncclResult_t = 1;
    ncclSystemError: ncclResult_t = 2;
    ncclInternalError: ncclResult_t = 3;
    ncclInvalidArgument: ncclResult_t = 4;
    ncclInvalidUsage: ncclResult_t = 5;
    ncclRemoteError: ncclResult_t = 6;
    ncclInProgress: ncclResult_t = 7;
    ncclTimeout: ncclResult_t = 8;

    ncclSum: ncclRedOp_t = 0;
    ncclProd: ncclRedOp_t = 1;
    ncclMax: ncclRedOp_t = 2;
    ncclMin: ncclRedOp_t = 3;
    ncclAvg: ncclRedOp_t = 4;
    ncclNumOps: ncclRedOp_t = 5;

    ncclInt8: ncclDataType_t = 0;
    ncclUint8: ncclDataType_t = 1;
    ncclInt32: ncclDataType_t = 2;
    ncclUint32: ncclDataType_t = 3;
    ncclInt64: ncclDataType_t = 4;
    ncclUint64: ncclDataType_t = 5;
    ncclFloat16: ncclDataType_t = 6;
    ncclFloat32: ncclDataType_t = 7;
    ncclFloat64: ncclDataType_t = 8;
    ncclBfloat16: ncclDataType_t = 9;
    ncclFloat8e4m3: ncclDataType_t = 10;
    ncclFloat8e5m2: ncclDataType_t = 11;
    ncclNumTypes: ncclDataType_t = 12;

    ncclScalarDevice: ncclScalarResidence_t = 0;
    ncclScalarHostImmediate: ncclScalarResidence_t = 1;

    ncclStatGpuMemSuspend: ncclCommMemStat_t = 0;
    ncclStatGpuMemSuspended: ncclCommMemStat_t = 1;
    ncclStatGpuMemPersist: ncclCommMemStat_t = 2;
    ncclStatGpuMemTotal: ncclCommMemStat_t = 3;
}

pub const NCCL_UNDEF_FLOAT: f32 = -1.0;
/// What `NCCL_SIM_INFO_INITIALIZER` has in place of [`NCCL_API_MAGIC`].
pub const SIM_INFO_MAGIC: c_uint = 0x7468_5283;

pub type ncclResult_t = c_int;
pub type ncclRedOp_t = c_int;
pub type ncclDataType_t = c_int;
pub type ncclScalarResidence_t = c_int;
pub type ncclCftTeamMode_t = c_int;
pub type ncclCommMemStat_t = c_int;

/// A number that is never given out again, so that a destroyed communicator is known for one.
pub type ncclComm_t = usize;
pub type ncclWindow_t = usize;
pub type ncclParamHandle_t = usize;
pub type cudaStream_t = usize;
pub type cudaEvent_t = usize;
/// A `void *` and a `const void *` that the host does not follow.
pub type Address = usize;
pub type ConstAddress = usize;

/// Where a result goes. It may be null.
pub type Out<'a, T> = Option<&'a mut MaybeUninit<T>>;
/// Pointers whose extent another argument, or a field, gives.
pub type Ptr<T> = *mut T;
pub type ConstPtr<T> = *const T;
pub type Text = *const c_char;
pub type Scalar = *mut c_void;

#[derive(Clone, Copy)]
#[repr(C)]
pub struct ncclUniqueId {
    pub internal: [u8; byway::UniqueId::LEN],
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct ncclTeam_t {
    pub nRanks: c_int,
    pub rank: c_int,
    pub stride: c_int,
}

/// How each of the structs below begins.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Head {
    /// In the program's version of NCCL.
    pub size: usize,
    pub magic: c_uint,
    pub version: c_uint,
}

/// All that a config had before NCCL 2.17.
#[repr(C)]
pub struct OldConfig {
    pub head: Head,
    pub blocking: c_int,
}

#[repr(C)]
pub struct ncclConfig_t {
    pub head: Head,
    pub blocking: c_int,
    _cgaClusterSize: c_int,
    pub minCTAs: c_int,
    pub maxCTAs: c_int,
}

/// A config as far as the name, which came with NCCL 2.27.
#[repr(C)]
pub struct NamedConfig {
    pub config: ncclConfig_t,
    _netName: *const std::ffi::c_char,
    _splitShare: c_int,
    _trafficClass: c_int,
    pub commName: *const std::ffi::c_char,
}

#[repr(C)]
pub struct ncclSimInfo_t {
    pub head: Head,
    pub estimatedTime: f32,
}

#[repr(C)]
pub struct ncclCollConfig_t {
    pub head: Head,
    /// Advice on NCCL's own algorithms.
    _tuning: [u64; 6],
    pub launchCompletionEvent: cudaEvent_t,
}

#[repr(C)]
pub struct ncclEncryptionConfig_t {
    pub head: Head,
    pub mode: c_int,
}

/// Every later field is a capability, which 0 denies.
#[repr(C)]
pub struct ncclCommProperties_t {
    pub head: Head,
    pub rank: c_int,
    pub nRanks: c_int,
    pub cudaDev: c_int,
    pub nvmlDev: c_int,
}

/// Types whose contents are not read here.
macro_rules! opaque {
    ($($name:ident)*) => {$(pub type $name = c_void;)*};
}

opaque!(ncclDevComm_t ncclDevCommRequirements_t ncclWaitSignalDesc_t);
opaque!(ncclLsaBarrierHandle_t ncclGinBarrierHandle_t ncclCftBarrierHandle_t ncclLLA2AHandle_t);

/// A link in the list of what a device communicator is to have. Zeroes ask for nothing.
#[derive(Default)]
#[repr(C)]
pub struct ncclDevResourceRequirements_t([u64; 7]);
