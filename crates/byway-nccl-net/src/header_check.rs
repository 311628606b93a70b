//! Has a C++ compiler compare the layouts and constants with NCCL's headers. NVIDIA's packages lack those for plugins,
//! so it needs NCCL's source. The program in `testbed/nccl-net` has its own declarations, which are compared as well.

use std::env;
use std::io::Write;
use std::mem::offset_of;
use std::process::{Command, Stdio};

use crate::abi::*;

fn conditions() -> Vec<String> {
    let mut all = Vec::new();
    macro_rules! constants {
        ($($name:ident)*) => {$(all.push(format!("{} == {}", stringify!($name), $name));)*};
    }
    constants!(ncclSuccess ncclSystemError ncclInternalError ncclInvalidUsage ncclRemoteError);
    constants!(NCCL_NET_HANDLE_MAXSIZE NCCL_NET_MAX_REQUESTS NCCL_NET_OPTIONAL_RECV_COMPLETION);
    constants!(NCCL_NET_ID_UNDEF NCCL_PTR_HOST NCCL_LOG_WARN NCCL_LOG_INFO NCCL_INIT NCCL_NET);
    macro_rules! offsets {
        ($theirs:expr, $type:ty, $($($outer:ident.)* / $field:ident)*) => {$(all.push(format!(
            "offsetof({}, {}) == {}", $theirs, stringify!($field), offset_of!($type, $($outer.)* $field)
        ));)*};
    }
    macro_rules! properties {
        ($version:literal, $type:ty, $(($($outer:ident.)*))?, $($more:tt)*) => {
            let theirs = format!("ncclNetProperties_v{}_t", $version);
            all.push(format!("sizeof({theirs}) == {}", size_of::<$type>()));
            offsets!(theirs, $type, $($($outer.)* identity./name $($outer.)* identity./pciPath
                $($outer.)* identity./guid $($outer.)* identity./ptrSupport $($outer.)* identity./regIsGlobal
                $($outer.)* abilities./speed $($outer.)* abilities./port $($outer.)* abilities./latency
                $($outer.)* abilities./maxComms $($outer.)* abilities./maxRecvs
                $($outer.)* abilities./netDeviceType $($outer.)* abilities./netDeviceVersion)? $($more)*);
        };
    }
    properties!(8, Properties8, (),);
    properties!(9, Properties9, (), /forceFlush /maxP2pBytes /maxCollBytes);
    properties!(10, Properties9, (), /forceFlush /maxP2pBytes /maxCollBytes);
    properties!(11, Properties11, (earlier.), earlier./maxP2pBytes /maxMultiRequestSize);
    properties!(12, Properties12, (earlier.), earlier./maxP2pBytes /maxMultiRequestSize /railId /planeId);

    type Table = Net<Absent, (), Absent, Absent, Absent, Absent>;
    for version in 8..=12 {
        let theirs = format!("ncclNet_v{version}_t");
        all.push(format!("sizeof({theirs}) <= {}", size_of::<Table>()));
        offsets!(theirs, Table, /name /init /devices /getProperties /listen /connect /accept /regMr
            /regMrDmaBuf /deregMr /isend /irecv /iflush /test /closeSend /closeRecv /closeListen
            /getDeviceMr /irecvConsumed);
        if version >= 11 {
            offsets!(theirs, Table, /makeVDevice /finalize /setNetAttr);
            all.push(format!("offsetof({theirs}, finalize) == offsetof(table_v11, finalize)"));
        }
        for function in ["init", "listen", "connect", "isend", "irecv"] {
            let ours = format!("decltype(table_v{version}::{function})");
            all.push(format!("alike(decltype({theirs}::{function}){{}}, {ours}{{}})"));
        }
    }
    offsets!("ncclEnv_v1_t", ncclEnv_v1_t, /name /init /finalize /getEnv);
    all
}

/// Functions are alike if they have pointers in the same places, and the same types in the others.
const PRELUDE: &str = r#"
#include <cstddef>
#include <type_traits>
#include "nccl_net.h"
#include "env/env_v1.h"
#include "tables.h"
template <class T> using Plain = std::conditional_t<std::is_pointer_v<T>, void *, T>;
template <class R, class S, class... A, class... B> constexpr bool alike(R (*)(A...), S (*)(B...)) {
    return std::is_same_v<void(Plain<A>...), void(Plain<B>...)>;
}
"#;

#[test]
fn the_interface_is_nccls() {
    let names = ["TESTBED_NCCL_SOURCE", "TESTBED_NCCL_INCLUDE", "TESTBED_CUDA_INCLUDE"];
    let [Ok(source), Ok(nccl), Ok(cuda)] = names.map(env::var) else {
        return byway_harness::skip(
            "it needs TESTBED_NCCL_SOURCE, a checkout of NCCL 2.30 or later",
        );
    };
    let testbed = concat!(env!("CARGO_MANIFEST_DIR"), "/../../testbed");
    let folders = [format!("{testbed}/nccl-net"), format!("{testbed}/nccl/runtime"), nccl, cuda];
    let theirs = ["", "/plugin"].map(|it| format!("{source}/src/include{it}"));
    let asserts = conditions().into_iter().map(|it| format!("static_assert({it});\n"));
    let false_one = "static_assert(alike(decltype(ncclNet_v8_t::isend){}, decltype(table_v9::isend){}), \"as it should\");";
    let code = [PRELUDE, &asserts.collect::<String>(), false_one].concat();

    let mut command = Command::new("c++");
    command.args(["-std=c++17", "-DNCCL_OS_LINUX", "-fsyntax-only", "-w", "-xc++", "-"]);
    command.args(folders.iter().chain(&theirs).map(|it| format!("-I{it}"))).env("LC_ALL", "C");
    let compiler = command.stdin(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    compiler.stdin.as_ref().unwrap().write_all(code.as_bytes()).unwrap();
    let said = String::from_utf8(compiler.wait_with_output().unwrap().stderr).unwrap();
    let errors = Vec::from_iter(said.lines().filter(|line| line.contains("error:")));
    assert!(matches!(errors[..], [only] if only.contains("as it should")), "{said}");
}
