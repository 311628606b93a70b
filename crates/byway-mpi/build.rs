//! Under MPICH's name, the library stands in wherever a program or another library asks for that. It cannot
//! be unloaded, since its threads may outlive its user.

fn main() {
    println!("cargo::rustc-link-arg-cdylib=-Wl,-soname,libmpi.so.12,-z,nodelete");
    println!("cargo::rerun-if-changed=build.rs");
}
