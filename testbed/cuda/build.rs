//! Compiles the library's kernels for the host.

const KERNELS: &str = "../../crates/byway-gpu/src/kernels";

fn main() {
    println!("cargo::rerun-if-changed=src/kernels.cpp");
    println!("cargo::rerun-if-changed=src/heap_standin.h");
    println!("cargo::rerun-if-changed={KERNELS}");
    cc::Build::new()
        .cpp(true)
        .cpp_link_stdlib(None)
        .std("c++17")
        .opt_level(2)
        .flags(["-ffp-contract=off", "-fno-strict-aliasing", "-fno-exceptions", "-fno-rtti"])
        .extra_warnings(false)
        .flag("-Wno-unknown-pragmas")
        .include(KERNELS)
        .file("src/kernels.cpp")
        .compile("kernels");
}
