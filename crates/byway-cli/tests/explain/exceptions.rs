//! Which of a log's exceptions is quoted, and whose it is said to be.

use std::fs;

use serde_json::{Value, json};

use crate::common::{byway, finish};
use crate::samples::sample;
use crate::{answer, explain};

const ECHO: &str = "RuntimeError: [gloo/transport/tcp/pair.cc:553] Connection closed by peer\n";

fn traceback(label: &str, exception: &str) -> String {
    let frame = "  File \"train.py\", line 28, in main";
    let lines = ["Traceback (most recent call last):", frame, "    step()", exception];
    lines.map(|line| format!("{label}{line}\n")).concat()
}

/// The cause, the rank and the lines of the first failure.
fn first_failure(log: &str) -> Value {
    let report: Value = serde_json::from_str(&explain(log.as_bytes(), "--json", 0).stdout).unwrap();
    let lines = report["failures"][0]["evidence"].as_array().unwrap().iter();
    json!([report["cause"], report["rank"], lines.map(|it| &it["text"]).collect::<Vec<_>>()])
}

#[test]
fn the_exception_comes_with_its_rank_and_before_its_echoes() {
    let text = explain(sample_of_a_launcher().as_bytes(), "", 0).stdout;
    let order = [
        "application-error: ",
        "rank 1 raised:\n    line 5: [rank1]: ValueError: label 12 is out of range\n",
        "Follow-on errors:",
        "Connection closed by peer",
    ];
    assert!(order.map(|words| text.find(words).expect(&text)).is_sorted(), "{text}");
    assert!(!text.contains("Traceback"), "{text}");
}

fn sample_of_a_launcher() -> &'static str {
    crate::samples::samples().find(|it| it.1.contains("ChildFailedError")).unwrap().1
}

#[test]
fn without_a_label_the_rank_is_the_one_that_the_launcher_names() {
    let raised = traceback("", "KeyError: 'lr'");
    for log in [
        format!(
            "{raised}Root Cause (first observed failure):\n[0]:\n  host : n2\n  rank : 11 (local_rank: 3)"
        ),
        format!(
            "ProcessRaisedException: \n\n-- Process 11 terminated with the following error:\n{raised}"
        ),
        format!(
            "{raised}The first process to do so was:\n Process name: [[534,1],11]\n Exit code: 1"
        ),
        format!("{raised}srun: error: n2: task 11: Exited with exit code 1"),
        format!("{raised}byway: rank 11 exited with status 1"),
        format!("[2031-01-02 03:04:05 TP11] Scheduler hit an exception: {raised}"),
    ] {
        assert_eq!(
            first_failure(&log),
            json!(["application-error", 11, ["KeyError: 'lr'"]]),
            "{log}"
        );
    }
    assert_eq!(first_failure(&raised)[1], Value::Null);
}

#[test]
fn a_class_of_any_name_is_found_and_a_chain_is_quoted_at_both_ends() {
    let own = traceback("3: ", "data.BadBatch: no labels");
    assert_eq!(
        first_failure(&(own.clone() + ECHO)),
        json!(["application-error", 3, ["3: data.BadBatch: no labels"]])
    );
    let because = "3: The above exception was the direct cause of the following exception:\n";
    assert_eq!(
        first_failure(&(traceback("3: ", "KeyError: 'y'") + because + &own))[2],
        json!(["3: KeyError: 'y'", "3: data.BadBatch: no labels"])
    );
}

#[test]
fn an_exception_that_the_job_survived_gives_way_to_a_later_one() {
    let (caught, last) =
        (traceback("", "OSError: a broken image"), traceback("", "KeyError: 'lr'"));
    let work = "step 1 loss 2.3\n".repeat(3);
    assert_eq!(first_failure(&format!("{caught}{work}{last}"))[2], json!(["KeyError: 'lr'"]));
    assert_eq!(first_failure(&format!("{caught}{last}"))[2], json!(["OSError: a broken image"]));
    let uncaught = traceback("[rank2]: ", "KeyError: 'lr'");
    assert_eq!(first_failure(&format!("{caught}{uncaught}{work}"))[1], 2);
    let restarted = format!("{uncaught}{}{}", work.repeat(40), sample("gpu-hardware-fault"));
    assert_eq!(answer(&explain(restarted.as_bytes(), "--json", 0)), "gpu-hardware-fault");
}

#[test]
fn one_that_may_have_been_caught_hides_no_other_failure() {
    for (label, wanted) in
        [("", "duplicate-gpu application-error"), ("[rank1]: ", "application-error duplicate-gpu")]
    {
        let log = traceback(label, "KeyError: 'lr'") + sample("duplicate-gpu");
        assert_eq!(answer(&explain(log.as_bytes(), "--json", 0)), wanted);
    }
}

#[test]
fn a_timeout_in_another_ranks_log_does_not_come_before_it() {
    let folder = tempfile::tempdir().unwrap();
    let timeout =
        sample("unknown: slow-rank collective-mismatch p2p-silent-failure peer-died firewall");
    fs::write(folder.path().join("0"), timeout).unwrap();
    fs::write(folder.path().join("1"), traceback("", "KeyError: 'lr'")).unwrap();
    let output = finish(byway("explain --json 0 1").current_dir(&folder), 0);
    assert_eq!(answer(&output), "application-error");
}

#[test]
fn an_exception_is_found_across_the_edge_of_a_window() {
    let log = traceback("[rank1]: ", "data.BadBatch: no labels") + ECHO;
    for edge in [252 << 10, 256 << 10] {
        for before in (edge - 160..edge).step_by(16) {
            assert_eq!(
                first_failure(&("\n".repeat(before) + &log + &"\n".repeat(8 << 10))),
                json!(["application-error", 1, ["[rank1]: data.BadBatch: no labels"]]),
                "{before}"
            );
        }
    }
}

#[test]
fn an_exception_cannot_drive_the_terminal() {
    let log = traceback("", "KeyError: \x1b]0;title\x07\u{9b}2J\u{202e}\x08 end");
    let text = explain(log.as_bytes(), "", 0).stdout;
    assert!(text.contains("KeyError: "), "{text}");
    assert!(text.chars().all(|it| it == '\n' || (' '..='~').contains(&it)), "{text:?}");
}

#[test]
fn an_exception_with_a_known_cause_comes_with_its_rank_too() {
    let full = "OSError: [Errno 122] Disk quota exceeded";
    let log = ECHO.to_owned() + &traceback("[rank5]: ", full) + &traceback("[rank6]: ", full);
    assert_eq!(first_failure(&log), json!(["disk-full", 5, [format!("[rank5]: {full}")]]));
}

#[test]
fn what_a_launcher_raises_is_not_the_programs() {
    let raised = traceback("", "ValueError: a complaint that no sign has");
    let launcher = "/env/lib/torch/distributed/run.py";
    assert_eq!(first_failure(&raised.replace("train.py", launcher))[0], "unknown");
    let under_it = raised.replace("  File", &format!("  File \"{launcher}\", line 9\n  File"));
    assert_eq!(first_failure(&under_it)[0], "application-error");
}
