//! The library cannot be unloaded, since its threads and its exit handler may outlive its user.

fn main() {
    println!("cargo::rustc-link-arg-cdylib=-Wl,-z,nodelete");
    println!("cargo::rerun-if-changed=build.rs");
}
