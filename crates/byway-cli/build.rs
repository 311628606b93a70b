//! Builds the libraries that the features ask the program to carry. Cargo cannot depend on a
//! shared library, and neither `cargo install` nor a wheel's builder installs a second one.

use std::env;
use std::path::PathBuf;
use std::process::Command;

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let is_wanted = |front: &&str| {
        let feature = front.trim_end_matches("-net").to_uppercase();
        env::var_os(format!("CARGO_FEATURE_{feature}")).is_some()
    };
    let fronts =
        Vec::from_iter(["mpi", "nccl", "nccl-net", "nvshmem"].into_iter().filter(is_wanted));
    if !fronts.is_empty() {
        build(&fronts);
    }
}

fn build(fronts: &[&str]) {
    let variable = |name| env::var(name).expect("cargo sets it");
    let (target, profile) = (variable("TARGET"), variable("PROFILE"));
    let dir = PathBuf::from(variable("OUT_DIR"));
    let status = Command::new(variable("CARGO"))
        .args(["build", "--locked", "--target", &target])
        .args(fronts.iter().map(|front| format!("--package=byway-{front}")))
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
    assert!(status.expect("starting cargo").success(), "the libraries {fronts:?} did not build");
    for front in fronts {
        let file = format!("libbyway_{}.so", front.replace('-', "_"));
        let library = dir.join(&target).join(&profile).join(file);
        println!("cargo::rustc-env=CARRIED_{front}={}", library.display());
    }
    println!("cargo::rerun-if-changed=..\ncargo::rerun-if-changed=../../Cargo.lock");
}
