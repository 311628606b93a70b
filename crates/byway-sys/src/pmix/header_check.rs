//! Has a C++ compiler compare the table's signatures, layouts and constants with the real `pmix.h`.

use std::mem::offset_of;
use std::path::PathBuf;

use byway_harness::header::{assert_all, c_type};

use super::abi::*;

const PRELUDE: &str = "
#include <cstddef>
#include <string_view>
#include <type_traits>
#include <pmix.h>
using c_char = char;
using c_void = void;
using usize = size_t;
using std::is_same_v, std::string_view;
";

#[test]
fn the_table_matches_the_header() {
    let Some(launchers) = std::env::var_os("TESTBED_LAUNCHERS").map(PathBuf::from) else {
        let reason = "TESTBED_LAUNCHERS is not set; scripts/install-launchers prints its value";
        assert!(std::env::var_os("CI").is_none(), "{reason}");
        return byway_harness::skip(reason);
    };
    let mut all = Vec::new();
    for (name, arguments, result) in SIGNATURES {
        let arguments: Vec<_> = arguments.iter().map(|argument| c_type(argument)).collect();
        let signature = format!("{}({})", c_type(result), arguments.join(", "));
        all.push(format!("is_same_v<decltype({name}), {signature}>"));
    }
    macro_rules! layouts {
        ($($type:ident { $($field:ident),* })*) => {$(
            let name = stringify!($type);
            all.push(format!("sizeof({name}) == {}", size_of::<$type>()));
            all.push(format!("alignof({name}) == {}", align_of::<$type>()));
            $(
                let field = stringify!($field).trim_start_matches("r#");
                all.push(format!("offsetof({name}, {field}) == {}", offset_of!($type, $field)));
            )*
        )*};
    }
    layouts! {
        pmix_status_t {} pmix_scope_t {}
        pmix_proc_t { nspace, rank }
        pmix_byte_object_t { bytes, size }
        pmix_value_t { r#type, data }
        pmix_info_t { key, flags, value }
    }
    macro_rules! constants {
        ($($number:ident)*; $($text:ident)*) => {
            $(all.push(format!("({}) == {}", stringify!($number), $number));)*
            $(all.push(format!("string_view({}) == {:?}", stringify!($text), $text));)*
        };
    }
    constants! {
        PMIX_SUCCESS PMIX_OPERATION_SUCCEEDED PMIX_GLOBAL PMIX_RANK_WILDCARD
        PMIX_BOOL PMIX_BYTE_OBJECT;
        PMIX_COLLECT_DATA PMIX_IMMEDIATE
    }
    all.push("is_same_v<pmix_op_cbfunc_t, void (*)(int, void*)>".into());
    all.push("is_same_v<decltype(pmix_value_t::type), uint16_t>".into());

    assert_all(PRELUDE, &launchers.join("pmix-include"), &all);
}
