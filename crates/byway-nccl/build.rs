//! Under NCCL's name, the library stands in for NCCL wherever a program or another library asks for
//! that. It cannot be unloaded, since its threads may outlive the last communicator.

fn main() {
    println!("cargo::rustc-link-arg-cdylib=-Wl,-soname,libnccl.so.2,-z,nodelete");
    println!("cargo::rerun-if-changed=build.rs");
}
