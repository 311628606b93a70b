//! Has a C++ compiler compare the table's signatures, layouts and constants with the real `verbs.h`.

use std::mem::offset_of;

use byway_harness::header::{assert_all, c_type};

use super::abi::*;
use super::table::SIGNATURES;

const HEADER: &str = "/usr/include/infiniband/verbs.h";
const PRELUDE: &str = "
#include <cstddef>
#include <type_traits>
#include <infiniband/verbs.h>
using c_int = int;
using c_uint = unsigned;
using c_void = void;
using usize = size_t;
using u8 = uint8_t;
using u64 = uint64_t;
using std::is_same_v;
";

#[test]
fn the_table_matches_the_header() {
    if !std::path::Path::new(HEADER).exists() {
        let reason = format!("there is no {HEADER}; scripts/install-rdma-tools installs it");
        assert!(std::env::var_os("CI").is_none(), "{reason}");
        return byway_harness::skip(&reason);
    }
    let mut all = Vec::new();
    for &(name, arguments, result) in SIGNATURES {
        let arguments: Vec<_> = arguments.iter().map(|argument| c_type(argument)).collect();
        // The header hides the layout of the one, and gives the other an enum of the same size.
        let arguments = arguments.join(", ").replace("ibv_port_attr", "_compat_ibv_port_attr");
        let result = match result {
            "()" => "void".into(),
            "c_uint" => "ibv_fork_status".into(),
            _ => c_type(result),
        };
        all.push(format!("is_same_v<decltype({name}), {result}({arguments})>"));
    }
    all.extend(CONSTANTS.iter().map(|(name, value)| format!("{name} == {value}")));
    all.extend(
        STATUSES.iter().enumerate().map(|(value, name)| format!("IBV_WC_{name} == {value}")),
    );
    for &(name, size, fields) in LAYOUTS {
        all.extend(size.map(|size| format!("sizeof({name}) == {size}")));
        for (field, offset, size) in fields.iter().filter(|(field, ..)| !field.starts_with('_')) {
            all.push(format!("offsetof({name}, {field}) == {offset}"));
            all.push(format!("sizeof((({name}*)0)->{field}) == {size}"));
        }
    }
    all.extend([
        format!("sizeof(ibv_port_attr) <= {}", size_of::<ibv_port_attr>()),
        format!(
            "offsetof(ibv_async_event, element.port_num) == {}",
            offset_of!(ibv_async_event, _port)
        ),
        format!(
            "offsetof(ibv_send_wr, wr.rdma.remote_addr) == {}",
            offset_of!(ibv_send_wr, _remote_addr)
        ),
        format!("offsetof(ibv_send_wr, wr.rdma.rkey) == {}", offset_of!(ibv_send_wr, _rkey)),
    ]);
    assert_all(PRELUDE, "/usr/include".as_ref(), &all);
}
