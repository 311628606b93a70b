//! With the feature `nccl`, builds the library that the program is to carry. Cargo cannot depend on a
//! shared library, and neither `cargo install` nor a wheel's builder installs a second one.

use std::env;
use std::path::PathBuf;
use std::process::Command;

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if env::var_os("CARGO_FEATURE_NCCL").is_none() {
        return;
    }
    let variable = |name| env::var(name).expect("cargo sets it");
    let (target, profile) = (variable("TARGET"), variable("PROFILE"));
    let dir = PathBuf::from(variable("OUT_DIR"));
    let status = Command::new(variable("CARGO"))
        .args(["build", "--locked", "--package", "byway-nccl", "--target", &target])
        .args((profile == "release").then_some("--release"))
        .arg("--target-dir")
        .arg(&dir)
        // The outer build holds the lock of any folder that the user has chosen.
        .env("CARGO_BUILD_BUILD_DIR", &dir)
        .env(
            format!("CARGO_PROFILE_{}_STRIP", if profile == "release" { "RELEASE" } else { "DEV" }),
            "true",
        )
        .status();
    assert!(status.expect("starting cargo").success(), "libnccl.so.2 did not build");
    let library = dir.join(target).join(profile).join("libbyway_nccl.so");
    println!("cargo::rustc-env=CARRIED_NCCL={}", library.display());
    println!("cargo::rerun-if-changed=..\ncargo::rerun-if-changed=../../Cargo.lock");
}
