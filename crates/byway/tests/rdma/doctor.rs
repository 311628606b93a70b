//! `byway doctor` names each fault that the guest can have.

use std::process::Command;

use crate::guest::*;

/// The causes of its findings, with `before` as the start of its command line.
#[track_caller]
fn causes(before: &str) -> Vec<String> {
    // Another user may have no way to the build's folder.
    let folder = tempfile::tempdir().unwrap();
    let program = folder.path().join("byway");
    shell(&format!(
        "chmod 755 {0}; cp {1} {0}",
        folder.path().display(),
        byway_harness::program().unwrap().display()
    ));
    let line = format!(
        "export BYWAY_PATHS=rdma NCCL_IB_HCA=rxe0; {before} {} doctor --json",
        program.display()
    );
    let output = Command::new("sh").args(["-c", &line]).current_dir("/").output().unwrap();
    let report: serde_json::Value =
        serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
    let errors =
        report["findings"].as_array().unwrap().iter().filter(|it| it["severity"] == "error");
    errors.map(|finding| finding["cause"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn it_names_the_faults_of_rdma() {
    const NOBODY: &str = "setpriv --reuid 65534 --regid 65534 --clear-groups";
    let _mend = [Cut::Down.mended_afterwards(1), Afterwards("chmod 666 /dev/infiniband/*".into())];
    assert_eq!(causes(""), [""; 0]);
    assert_eq!(causes("NCCL_IB_GID_INDEX=7"), ["roce-gid-index"]);
    assert_eq!(causes(&format!("ulimit -l 64; {NOBODY}")), ["memlock-limit"]);
    assert_eq!(causes(&format!("chmod 600 /dev/infiniband/*; {NOBODY}")), ["rdma-access-denied"]);
    Cut::Down.strike(1);
    assert_eq!(causes("NCCL_IB_HCA=rxe1"), ["rdma-port-down"]);
}
