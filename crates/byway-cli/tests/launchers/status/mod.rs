//! `byway status`. Every job is on test hosts, where it is the only one that can be seen.

mod exits;
mod host;
mod programs;
mod streams;

use std::process::Command;
use std::time::Duration;

use byway_harness::{program, wait_for};
use serde_json::Value;

fn status(options: &[&str]) -> String {
    let output = Command::new(program().unwrap()).arg("status").args(options).output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

fn jobs() -> Vec<Value> {
    let answer: Value = serde_json::from_str(&status(&["--json"])).unwrap();
    assert_eq!(answer["schema"], 1);
    answer["jobs"].as_array().unwrap().clone()
}

/// The one job that there is.
fn job() -> Value {
    let mut jobs = jobs();
    assert!(jobs.len() == 1, "{jobs:#?}");
    jobs.remove(0)
}

/// Such as `absent [2]`.
fn verdict(job: &Value) -> String {
    let findings = job["findings"].as_array().unwrap().iter();
    Vec::from_iter(findings.map(|it| format!("{} {}", it["kind"].as_str().unwrap(), it["ranks"])))
        .join("; ")
}

/// Asks until `is_final` accepts the verdict.
fn job_once(is_final: impl Fn(&str) -> bool) -> Value {
    wait_for("a finding", || {
        std::thread::sleep(Duration::from_millis(400));
        Some(job()).filter(|job| is_final(&verdict(job)))
    })
}

/// The first findings that come are these, and have these words. Returns the job.
#[track_caller]
fn assert_finds(expected: &str, words: &[&str]) -> Value {
    let job = job_once(|verdict| !verdict.is_empty());
    assert_eq!(verdict(&job), expected, "{job:#}");
    assert_says(&job["findings"].to_string(), words);
    job
}

#[track_caller]
fn assert_says(text: &str, words: &[&str]) {
    words.iter().for_each(|word| assert!(text.contains(word), "no {word:?} in {text}"));
}
