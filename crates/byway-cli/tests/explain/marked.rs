//! Errors that no sign knows, which only their logger's mark shows.

use serde_json::{Value, json};

use crate::{answer, explain};

const WORK: &str = "rank 0 of 2: step 1 loss 2.3\n";

#[test]
fn the_first_error_since_the_last_work_is_quoted() {
    let error = "[solver] ERROR the mesh is inverted at step 4";
    // The second puts the work and the errors into windows of their own.
    for gap in [String::new(), "\n".repeat(300 << 10)] {
        let log = format!("ERROR no cache\n{gap}{WORK}{gap}{error}\n{gap}FATAL giving up\ndone\n");
        let output = explain(log.as_bytes(), "--json", 0);
        assert_eq!(answer(&output), "unknown:");
        let report: Value = serde_json::from_str(&output.stdout).unwrap();
        assert_eq!(report["evidence"], json!([error]));
    }
}

#[test]
fn what_only_looks_like_an_error_is_none() {
    for end in [
        "L2 error: 1.5e-9",
        "TORCH_NCCL_ASYNC_ERROR_HANDLING=1 LOGLEVEL=ERROR",
        "WARNING: no plot was made, error: no display",
        "ERROR no cache\nstep 2 loss 2.2",
        "training complete\nERROR the upload was cut short",
    ] {
        assert_eq!(
            answer(&explain(format!("{WORK}{end}\n").as_bytes(), "--json", 0)),
            "none",
            "{end}"
        );
    }
}

#[test]
fn a_mark_does_not_make_a_file_the_log_of_a_job() {
    explain(b"ERROR the oven is cold", "", 2).assert_said("looks unrelated");
}
