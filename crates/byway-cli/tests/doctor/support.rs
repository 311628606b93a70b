//! Machines that a test may break, and ways to read the findings.

use std::env;
use std::process::Command;

use byway_harness::hosts::Hosts;
use byway_harness::{Job, Rank};
use serde_json::Value;

use crate::common::{Output, finish, program};

/// Runs `body` on a healthy test host whose mounts and network are its own, outside any job.
pub fn on_a_host(body: impl FnOnce(&Rank)) {
    let job = Job::new(1).on(Hosts::new(1, 1));
    job.env_remove("RANK").env_remove("WORLD_SIZE").env_remove("BYWAY_RENDEZVOUS").run(body);
}

/// A shell in which `$byway` is the program. It sees no GPU, and has the usual limits.
pub fn shell(script: &str) -> Command {
    let mut command = Command::new("bash");
    command.arg("-ec").arg(script).env("byway", program()).env("CUDA_VISIBLE_DEVICES", "");
    command.env("PATH", format!("{}:/usr/sbin:/sbin", env::var("PATH").unwrap()));
    command
}

#[track_caller]
pub fn run(script: &str) -> Output {
    finish(&mut shell(script), 0)
}

/// Each finding as `severity cause`.
#[track_caller]
pub fn findings(output: &Output) -> Vec<String> {
    let name =
        |it: &Value| ["severity", "cause"].map(|field| it[field].as_str().unwrap()).join(" ");
    output.list("findings").iter().map(name).collect()
}

/// The findings that are errors. The machine that runs the tests may have earned milder ones.
#[track_caller]
pub fn errors(output: &Output) -> Vec<Value> {
    output.list("findings").into_iter().filter(|it| it["severity"] == "error").collect()
}

/// There is this finding, and it has observed these words.
#[track_caller]
pub fn assert_found(output: &Output, finding: &str, words: &str) {
    let at = findings(output).iter().position(|found| found == finding);
    let all = output.list("findings");
    let evidence =
        all[at.unwrap_or_else(|| panic!("no {finding} in {all:#?}"))]["evidence"].as_str();
    assert!(evidence.unwrap().contains(words), "no {words:?} in {evidence:?}");
}

/// Likewise, and there is no other.
#[track_caller]
pub fn assert_only(output: &Output, finding: &str, words: &str) {
    assert_found(output, finding, words);
    assert_eq!(findings(output), [finding], "{:#?}", output.list("findings"));
}

/// The proved paths by name, since a proof's timing may change their order.
pub fn paths(pair: &Value) -> Vec<&str> {
    let mut names: Vec<_> =
        pair["paths"].as_array().unwrap().iter().flat_map(Value::as_str).collect();
    names.sort_unstable();
    names
}

/// The refusals of paths that were tried, or that the user excluded.
pub fn refusals(pair: &Value) -> Vec<Value> {
    pair["refused"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|it| it["verdict"] != "absent")
        .cloned()
        .collect()
}

#[track_caller]
pub fn assert_every_path_is_timed(pair: &Value) {
    let timings = pair["timings"].as_array().unwrap();
    assert_eq!(timings.iter().map(|it| it["path"].clone()).collect::<Value>(), pair["paths"]);
    assert!(timings.iter().all(|it| it["best_us"].as_f64().unwrap() > 0.0), "{pair}");
}
