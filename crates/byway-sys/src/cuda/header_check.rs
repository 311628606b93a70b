//! Has a C++ compiler compare the table's signatures, layouts and constants with the real `cuda.h`.

use std::mem::offset_of;
use std::path::PathBuf;

use byway_harness::header::{assert_all, c_type};

use super::abi::*;
use super::error::CODE_NAMES;
use super::table::SIGNATURES;

const PRELUDE: &str = "
#include <cstddef>
#include <type_traits>
#include <cuda.h>
using c_char = char;
using c_int = int;
using c_uint = unsigned;
using c_ulonglong = unsigned long long;
using c_void = void;
using usize = size_t;
using AllocFlags = decltype(CUmemAllocationProp::allocFlags);
";

fn include_dir() -> Option<PathBuf> {
    let dir = std::env::var_os("TESTBED_CUDA_INCLUDE");
    if dir.is_none() {
        let reason =
            "TESTBED_CUDA_INCLUDE is not set; scripts/install-cuda-headers prints its value";
        assert!(std::env::var_os("CI").is_none(), "{reason}");
        byway_harness::skip(reason);
    }
    dir.map(PathBuf::from)
}

fn assert_in_header(conditions: &[String]) {
    if let Some(dir) = include_dir() {
        assert_all(PRELUDE, &dir, conditions);
    }
}

#[test]
fn signatures_match() {
    let same = |(name, arguments): &(&str, &[&str])| {
        let arguments: Vec<_> = arguments.iter().map(|argument| c_type(argument)).collect();
        format!("std::is_same_v<decltype({name}), CUresult({})>", arguments.join(", "))
    };
    assert_in_header(&SIGNATURES.iter().map(same).collect::<Vec<_>>());
}

#[test]
fn constants_match() {
    let constants = CONSTANTS.iter().map(|(name, value)| format!("{name} == {value}"));
    let errors = CODE_NAMES.iter().map(|(code, name)| format!("CUDA_ERROR_{name} == {code}"));
    assert_in_header(&constants.chain(errors).collect::<Vec<_>>());
}

#[test]
fn layouts_match() {
    fn size_of_field<T, F>(_: fn(&T) -> &F) -> usize {
        size_of::<F>()
    }

    let mut conditions = Vec::new();
    macro_rules! layouts {
        ($($type:ident { $($field:ident),* })*) => {$(
            let name = stringify!($type);
            conditions.push(format!("sizeof({name}) == {}", size_of::<$type>()));
            conditions.push(format!("alignof({name}) == {}", align_of::<$type>()));
            $(
                let field = stringify!($field).trim_start_matches("r#");
                let size = size_of_field(|whole: &$type| &whole.$field);
                conditions.push(format!("offsetof({name}, {field}) == {}", offset_of!($type, $field)));
                conditions.push(format!("sizeof({name}::{field}) == {size}"));
            )*
        )*};
    }
    layouts! {
        CUresult {}
        CUdevice {}
        CUdeviceptr {}
        CUpointer_attribute {}
        CUmemAllocationGranularity_flags {}
        CUmemGenericAllocationHandle {}
        CUcontext {}
        CUstream {}
        CUevent {}
        CUuuid { bytes }
        CUipcMemHandle { reserved }
        CUDA_MEMCPY2D {
            srcXInBytes, srcY, srcMemoryType, srcHost, srcDevice, srcArray, srcPitch,
            dstXInBytes, dstY, dstMemoryType, dstHost, dstDevice, dstArray, dstPitch, WidthInBytes, Height
        }
        CUmemLocation { r#type, id }
        CUmemAllocationProp { r#type, requestedHandleTypes, location, win32HandleMetaData, allocFlags }
        AllocFlags { compressionType, gpuDirectRDMACapable, usage, reserved }
        CUmemAccessDesc { location, flags }
        CUstreamCaptureMode {}
        CUstreamCaptureStatus {}
        CUstreamBatchMemOpParams { operation }
    }
    macro_rules! operands {
        ($($field:ident)*) => {$(for member in ["waitValue", "writeValue"] {
            let (field, at) = (stringify!($field), offset_of!(CUstreamBatchMemOpParams, $field));
            conditions.push(format!("offsetof(CUstreamBatchMemOpParams, {member}.{field}) == {at}"));
        })*};
    }
    operands!(address value64 flags alias);
    assert_in_header(&conditions);
}
