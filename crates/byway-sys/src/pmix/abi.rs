//! The types, constants and functions of `pmix.h` that byway uses.
#![allow(non_camel_case_types, non_snake_case)]

use std::ffi::{CStr, c_char, c_int, c_void};

use libloading::Library;

pub type pmix_status_t = c_int;
pub type pmix_scope_t = u8;
pub type pmix_op_cbfunc_t = extern "C" fn(pmix_status_t, *mut c_void);

pub const PMIX_SUCCESS: pmix_status_t = 0;
pub const PMIX_OPERATION_SUCCEEDED: pmix_status_t = -157;
pub const PMIX_GLOBAL: pmix_scope_t = 3;
pub const PMIX_RANK_WILDCARD: u32 = u32::MAX - 1;
pub const PMIX_BOOL: u16 = 1;
pub const PMIX_BYTE_OBJECT: u16 = 27;
pub const PMIX_COLLECT_DATA: &CStr = c"pmix.collect";
pub const PMIX_IMMEDIATE: &CStr = c"pmix.immediate";

#[repr(C)]
#[derive(Clone, Copy)]
pub struct pmix_proc_t {
    pub nspace: [u8; 256],
    pub rank: u32,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct pmix_byte_object_t {
    pub bytes: *mut u8,
    pub size: usize,
}

#[repr(C)]
pub union Data {
    pub flag: bool,
    pub bo: pmix_byte_object_t,
    /// As large as the largest member.
    pub envar: [usize; 3],
}

#[repr(C)]
pub struct pmix_value_t {
    pub r#type: u16,
    pub data: Data,
}

#[repr(C)]
pub struct pmix_info_t {
    pub key: [u8; 512],
    pub flags: u32,
    pub value: pmix_value_t,
}

impl pmix_info_t {
    pub fn flag(name: &CStr) -> Self {
        Self::new(name, pmix_value_t { r#type: PMIX_BOOL, data: Data { flag: true } })
    }

    fn new(name: &CStr, value: pmix_value_t) -> Self {
        let mut key = [0; 512];
        key[..name.count_bytes()].copy_from_slice(name.to_bytes());
        Self { key, flags: 0, value }
    }
}

macro_rules! table {
    ($($name:ident($($argument:ty),*) -> $result:ty;)*) => {
        pub struct Table {
            $(pub $name: unsafe extern "C" fn($($argument),*) -> $result,)*
        }

        impl Table {
            /// The library is never unloaded: its thread outlives every call.
            pub fn new(library: &'static Library) -> Result<Self, libloading::Error> {
                Ok(Self {$(
                    // SAFETY: the signature is that of `pmix.h`, which a test checks.
                    $name: *unsafe { library.get(stringify!($name).as_bytes()) }?,
                )*})
            }
        }

        #[cfg(test)]
        pub const SIGNATURES: &[(&str, &[&str], &str)] =
            &[$((stringify!($name), &[$(stringify!($argument)),*], stringify!($result))),*];
    };
}

table! {
    PMIx_Init(*mut pmix_proc_t, *mut pmix_info_t, usize) -> pmix_status_t;
    PMIx_Finalize(*const pmix_info_t, usize) -> pmix_status_t;
    PMIx_Put(pmix_scope_t, *const c_char, *mut pmix_value_t) -> pmix_status_t;
    PMIx_Commit() -> pmix_status_t;
    PMIx_Fence_nb(
        *const pmix_proc_t, usize, *const pmix_info_t, usize, pmix_op_cbfunc_t, *mut c_void
    ) -> pmix_status_t;
    PMIx_Get(
        *const pmix_proc_t, *const c_char, *const pmix_info_t, usize, *mut *mut pmix_value_t
    ) -> pmix_status_t;
    PMIx_Error_string(pmix_status_t) -> *const c_char;
}
