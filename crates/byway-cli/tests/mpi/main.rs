//! `libmpi.so.12`, through the scenes in `testbed/mpi`. Those on GPUs are in `gpu_mpi`.

mod abi;
#[path = "../common/mod.rs"]
mod common;
mod failures;
mod paths;

#[track_caller]
fn assert_says(text: &str, words: &str) {
    assert!(text.contains(words), "no {words:?} in:\n{text}");
}
