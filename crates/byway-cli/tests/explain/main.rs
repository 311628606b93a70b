//! `byway explain` on logs as people have them. `doctor`'s tests give it real libraries' logs.

#[path = "../common/mod.rs"]
mod common;
mod exceptions;
mod forms;
mod manual;
mod marked;
mod samples;

use std::fs;

use common::{Output, byway, finish};
use serde_json::Value;

fn explain(log: &[u8], options: &str, status: i32) -> Output {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, log).unwrap();
    finish(byway(&format!("explain {options}")).arg(file.path()), status)
}

/// `none`, the causes, or `unknown:` and the candidates.
fn answer(output: &Output) -> String {
    let report: Value = serde_json::from_str(&output.stdout).unwrap();
    let candidates = output.list("candidates");
    let candidates = candidates.iter().flat_map(Value::as_str).collect::<Vec<_>>().join(" ");
    match report["cause"].as_str().unwrap() {
        "unknown" => format!("unknown: {candidates}").trim_end().into(),
        "none" => format!("none{candidates}"),
        _ => candidates,
    }
}
