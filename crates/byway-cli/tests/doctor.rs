//! `byway doctor` on healthy machines, under real faults and on scripted GPUs.

mod common;

use byway_harness::Job;
use byway_harness::seccomp::{self, Call};
use common::{byway, byway_on_standin, columns, finish, program};
use serde_json::{Value, json};

/// The proved paths by name, since a proof's timing may change their order.
fn paths(pair: &Value) -> Vec<&str> {
    let paths = pair["paths"].as_array().unwrap().iter();
    let mut names: Vec<_> = paths.map(|path| path.as_str().unwrap()).collect();
    names.sort_unstable();
    names
}

#[test]
fn a_machine_without_a_gpu_is_healthy() {
    let output = finish(&mut byway("doctor -n 3 --json"), 0);
    let pairs = output.list("pairs");
    let expected = [[0, 1], [0, 2], [1, 2]].map(|ranks| json!([ranks, "host", [null, null], []]));
    assert_eq!(columns(&pairs, &["ranks", "memory", "devices", "refused"]), json!(expected));
    assert!(pairs.iter().all(|pair| paths(pair) == ["cma", "shm", "tcp"]));
    assert!(output.list("findings").is_empty());

    let table = finish(&mut byway("doctor"), 0).stdout;
    let row: Vec<_> = table.lines().nth(1).unwrap().split_whitespace().collect();
    assert_eq!(row[..3], ["0-1", "host", "ok"]);
    assert!(table.contains("2 of 2 ranks have no usable GPU"), "{table}");
    assert!(table.ends_with("Every route is healthy.\n"), "{table}");
}

#[test]
fn under_a_launcher_it_joins_the_job() {
    let output = finish(byway("run -n 4").arg(program()).args(["doctor", "--json"]), 0);
    assert_eq!(output.list("pairs").len(), 6);
}

#[test]
fn an_excluded_path_is_listed_but_is_no_finding() {
    let output = finish(byway("doctor --json").env("BYWAY_PATHS", "^cma"), 0);
    let refused = output.list("pairs")[0]["refused"].as_array().unwrap().clone();
    assert_eq!(
        columns(&refused, &["path", "verdict", "cause"]),
        json!([["cma", "excluded", null]])
    );
    assert!(output.list("findings").is_empty());
}

#[test]
fn a_denied_system_call_is_one_finding_even_in_strict_mode() {
    Job::new(1).run(|_| {
        seccomp::deny(&[Call::ProcessVmReadv]);
        let output = finish(byway("doctor -n 3 --json").env("BYWAY_STRICT", "1"), 1);
        assert!(output.list("pairs").iter().all(|pair| paths(pair) == ["shm", "tcp"]));
        let findings = output.list("findings");
        let expected = json!([["ptrace-denied", [[0, 1], [0, 2], [1, 2]]]]);
        assert_eq!(columns(&findings, &["cause", "pairs"]), expected);
        assert!(findings[0]["evidence"].as_str().unwrap().contains("process_vm_readv"));
        assert_eq!(output.stderr, "");

        let table = finish(&mut byway("doctor"), 1).stdout;
        for words in ["DEGRADED", "cma failed: ", "\nptrace-denied: ", "fix (needs root): "] {
            assert!(table.contains(words), "{table}");
        }
    });
}

#[test]
fn a_pair_with_no_path_is_reported() {
    Job::new(1).run(|_| {
        seccomp::deny(&[Call::MemfdCreate]);
        let output = finish(byway("doctor --json").env("BYWAY_PATHS", "shm"), 1);
        let pairs = columns(&output.list("pairs"), &["ranks", "paths", "degraded"]);
        assert_eq!(pairs, json!([[[0, 1], [], true]]));
        assert_eq!(output.list("findings").len(), 1);
    });
}

#[test]
fn only_the_gpus_without_peer_access_are_staged() {
    let output = finish(&mut byway_on_standin("gpus=4;peers=0-2,1-3", "doctor -n 4 --json"), 1);
    let mut pairs = output.list("pairs");
    pairs.retain(|pair| pair["memory"] == "gpu");
    assert_eq!(pairs.len(), 6);
    for pair in &pairs {
        assert!(pair["devices"][0].as_str().unwrap().starts_with("GPU-"));
        assert_ne!(pair["devices"][0], pair["devices"][1]);
        let refused = pair["refused"].as_array().unwrap();
        if [json!([0, 2]), json!([1, 3])].contains(&pair["ranks"]) {
            assert_eq!((paths(pair), refused.len()), (vec!["cuda-ipc", "staged"], 0));
        } else {
            assert_eq!(paths(pair), ["staged"]);
            assert_eq!(columns(refused, &["path", "cause"]), json!([["cuda-ipc", "p2p-refused"]]));
            assert!(refused[0]["evidence"].as_str().unwrap().contains("217"));
        }
    }
    let findings = output.list("findings");
    let expected = json!([["p2p-refused", [[0, 1], [0, 3], [1, 2], [2, 3]]]]);
    assert_eq!(columns(&findings, &["cause", "pairs"]), expected);
    let fix = &findings[0]["fixes"][0];
    assert!(fix["text"].is_string() && fix["needs_root"].is_boolean());
}

#[test]
fn a_driver_that_cannot_start_is_a_finding() {
    let output = finish(&mut byway_on_standin("init-fails=802", "doctor --json"), 1);
    assert_eq!(columns(&output.list("findings"), &["cause"]), json!([["fabric-manager"]]));
}

#[test]
fn a_doctor_that_cannot_run_does_not_look_like_a_finding() {
    finish(&mut byway("doctor -n 1"), 2).assert_said("at least 2 ranks");
    finish(byway("doctor").env("BYWAY_STRIKT", "1"), 2).assert_said("did you mean BYWAY_STRICT?");
}
