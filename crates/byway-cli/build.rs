//! Builds the libraries that the features ask the program to carry. Cargo cannot depend on a
//! shared library, and neither `cargo install` nor a wheel's builder installs a second one.

use std::env;
use std::path::PathBuf;
use std::process::Command;

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let is_wanted =
        |it: &&str| env::var_os(format!("CARGO_FEATURE_{}", it.to_uppercase())).is_some();
    ["mpi", "nccl", "nvshmem"].into_iter().filter(is_wanted).for_each(build);
}

fn build(front: &str) {
    let variable = |name| env::var(name).expect("cargo sets it");
    let (target, profile) = (variable("TARGET"), variable("PROFILE"));
    let dir = PathBuf::from(variable("OUT_DIR"));
    let status = Command::new(variable("CARGO"))
        .args(["build", "--locked", "--package", &format!("byway-{front}"), "--target", &target])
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
    assert!(status.expect("starting cargo").success(), "byway-{front} did not build");
    let library = dir.join(target).join(profile).join(format!("libbyway_{front}.so"));
    println!("cargo::rustc-env=CARRIED_{front}={}", library.display());
    println!("cargo::rerun-if-changed=..\ncargo::rerun-if-changed=../../Cargo.lock");
}
