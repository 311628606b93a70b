//! The functions that fail whatever their arguments. A program that imports one still loads.
//!
//! They declare no parameters, since they read none, and in C the caller takes its own away.

use crate::entry::export;
use crate::failure::Failure;

macro_rules! refuse {
    ($($failure:expr => $($name:ident)*;)*) => {
        export! { $($(fn $name() { Err($failure) })*)* }
    };
}

refuse! {
    Failure::argument("the window is null or unknown: without symmetric memory, every window is null") =>
        ncclGetLsaDevicePointer ncclGetLsaMultimemDevicePointer ncclGetMultimemDevicePointer
        ncclGetPeerDevicePointer ncclGetCftDeviceLeInfo ncclGetMultimemDeviceLeInfo ncclGetPeerDeviceLeInfo;
    Failure::argument("the handle is of no parameter that has this type") =>
        ncclParamGetI8 ncclParamGetI16 ncclParamGetI32 ncclParamGetI64
        ncclParamGetU8 ncclParamGetU16 ncclParamGetU32 ncclParamGetU64;
}
