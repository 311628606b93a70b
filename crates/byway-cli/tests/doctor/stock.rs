//! Real Open MPI, UCX, Gloo and TensorPipe under real faults: the library fails, `explain` reads
//! its log, `doctor` finds the same cause, and with the settings of `--env` the library works.

use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use byway_harness::hosts::{Firewall, Hosts, Network};
use byway_harness::seccomp::{self, Call};
use byway_harness::{Job, Rank};
use serde_json::Value;

use crate::common::{byway, finish};
use crate::support::*;

const STOCK: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../testbed/stock");
const SUCCESS: &str = "sum is right";

/// It sometimes garbles its help messages on their way to `mpirun`, so no test waits for one.
const OPEN_MPI_4: &str = "mpirun.openmpi --mca pml ob1 -n 2 ./rank";
const OPEN_MPI_5: &str = "$launchers/openmpi5/bin/mpirun --mca pml ob1 -n 2 ./rank5";
const OVER_UCX: &str = "$launchers/openmpi5/bin/mpirun --mca pml ucx --mca pml_ucx_tls any \
                        --mca pml_ucx_devices any --mca btl self -n 2 ./rank5";

/// Makes a limit on files mean the same wherever the tests were started.
const NO_INHERITED_FILES: &str = r#"for fd in {3..63}; do eval "exec $fd>&-"; done"#;

fn can_run() -> bool {
    if env::var_os("TESTBED_LAUNCHERS").is_none() {
        let reason = "TESTBED_LAUNCHERS is not set; scripts/install-launchers prints its value";
        assert!(env::var_os("CI").is_none(), "{reason}");
        byway_harness::skip(reason);
        return false;
    }
    true
}

fn in_folder(dir: &Path, script: &str) -> Command {
    let mut command = shell(script);
    command.current_dir(dir).env("launchers", env::var_os("TESTBED_LAUNCHERS").unwrap());
    command.env("stock", STOCK).env("TMPDIR", dir).env("OMP_NUM_THREADS", "1");
    command.envs(["OMPI_ALLOW_RUN_AS_ROOT", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM"].map(|it| (it, "1")));
    command.env("OMPI_MCA_rmaps_base_oversubscribe", "1").env("OMPI_MCA_mpi_yield_when_idle", "1");
    command.env("PRTE_MCA_rmaps_default_mapping_policy", ":oversubscribe");
    command
}

/// Runs a script, and says whether it worked and where its log is.
fn attempt(rank: &Rank, name: &str, script: &str) -> (bool, PathBuf) {
    let log = rank.dir().join(format!("{name}-{}.log", rank.index()));
    let file = fs::File::create(&log).unwrap();
    let status =
        in_folder(rank.dir(), script).stdout(file.try_clone().unwrap()).stderr(file).status();
    let text = String::from_utf8_lossy(&fs::read(&log).unwrap()).into_owned();
    eprintln!("--- {script}\n{text}");
    (status.unwrap().success() && text.contains(SUCCESS), log)
}

/// The cause, or `unknown:` and the candidates.
fn explain(logs: &[PathBuf]) -> String {
    let report: Value =
        serde_json::from_str(&finish(byway("explain --json").args(logs), 0).stdout).unwrap();
    let candidates = report["candidates"].as_array().unwrap().iter().flat_map(Value::as_str);
    let candidates = candidates.collect::<Vec<_>>().join(" ");
    match report["cause"].as_str().unwrap() {
        "unknown" => format!("unknown: {candidates}"),
        "none" => "none".into(),
        _ => candidates,
    }
}

fn build_mpi_ranks(rank: &Rank) {
    let script = "cc -c -I$launchers/openmpi5/include $stock/mpi_rank.c; cc -o rank mpi_rank.o -l:libmpi.so.40
                  cc -o rank5 mpi_rank.o -L$launchers/openmpi5/lib -Wl,-rpath,$launchers/openmpi5/lib -lmpi";
    finish(&mut in_folder(rank.dir(), script), 0);
}

#[derive(Debug, PartialEq)]
enum Harm {
    Fails,
    /// It reports the fault, and gets through by a slower way.
    Complains,
}

/// Under `fault`, `job` comes to harm for `cause`, and runs cleanly after `--env library`.
fn assert_cured(rank: &Rank, fault: &str, job: &str, harm: Harm, cause: &str, library: &str) {
    let (worked, log) = attempt(rank, "broken", &format!("{fault}; timeout 60 {job}"));
    assert_eq!(if worked { Harm::Complains } else { Harm::Fails }, harm);
    assert_eq!(explain(&[log]), cause);
    let settings = format!(r#"eval "$($byway doctor --env {library})""#);
    let (worked, log) = attempt(rank, "cured", &format!("{fault}; {settings}; timeout 60 {job}"));
    assert!(worked && fs::read_to_string(&log).unwrap().contains(&format!("answer: {cause}")));
    assert_eq!(explain(&[log]), "none");
}

fn with_mpi(body: impl FnOnce(&Rank)) {
    if can_run() {
        on_a_host(|rank| {
            build_mpi_ranks(rank);
            body(rank);
        });
    }
}

#[test]
fn open_mpi_is_cured_of_a_denied_ptrace() {
    with_mpi(|rank| {
        seccomp::deny(&[Call::ProcessVmReadv, Call::ProcessVmWritev]);
        assert_cured(rank, ":", OPEN_MPI_4, Harm::Complains, "ptrace-denied", "openmpi");
    });
}

#[test]
fn open_mpi_is_cured_of_a_small_dev_shm() {
    with_mpi(|rank| {
        let fault = "mount -t tmpfs -o size=1m tmpfs /dev/shm; export OMPI_MCA_btl=^tcp";
        assert_cured(rank, fault, OPEN_MPI_5, Harm::Fails, "shm-too-small", "openmpi");
    });
}

#[test]
fn open_mpi_is_cured_of_a_low_limit_on_files() {
    with_mpi(|rank| {
        // Each limit stops it at another call, and whether its help text gets out is chance.
        for limit in 18..=26 {
            let script =
                format!("{NO_INHERITED_FILES}; ulimit -Sn {limit}; timeout 60 {OPEN_MPI_5}");
            let (worked, log) = attempt(rank, "broken", &script);
            assert!(!worked);
            assert_eq!(explain(&[log]), "open-file-limit", "with a limit of {limit}");
        }
        let fault = format!("{NO_INHERITED_FILES}; ulimit -Sn 21");
        assert_cured(rank, &fault, OPEN_MPI_5, Harm::Fails, "open-file-limit", "openmpi")
    });
}

#[test]
fn open_mpi_and_ucx_are_cured_of_a_missing_interface() {
    with_mpi(|rank| {
        let fault = "export OMPI_MCA_btl=tcp,self OMPI_MCA_btl_tcp_if_include=eth9";
        assert_cured(rank, fault, OPEN_MPI_5, Harm::Fails, "interface-not-found", "openmpi");
        let fault = "export UCX_TLS=tcp UCX_NET_DEVICES=eth9";
        assert_cured(rank, fault, OVER_UCX, Harm::Fails, "interface-not-found", "ucx");
    });
}

/// Two ranks of PyTorch on two hosts. They are slow to start, so only the full run has them.
fn with_pytorch(body: impl FnOnce(&Rank, &Network)) {
    if byway_harness::only_in_full() && can_run() {
        let job = Job::new(2).on(Hosts::new(2, 1)).env("BYWAY_RENDEZVOUS", "tcp://10.77.0.1:29499");
        let job = job.env("MASTER_ADDR", "10.77.0.1").env("MASTER_PORT", "29500");
        job.run(|rank| body(rank, &Network::of(rank)));
    }
}

fn pytorch(arguments: &str) -> String {
    format!("exec $launchers/torch/bin/python $stock/torch_rank.py {arguments}")
}

/// Runs `script` in both ranks until one fails, and explains both logs.
fn explain_failure(rank: &Rank, script: &str) -> String {
    rank.barrier();
    // The other rank might wait for the one that failed until its own timeout.
    let script = format!(
        "({script}) & job=$!
         until test -e failed; do kill -0 $job 2>/dev/null || break; sleep 0.05; done
         if test -e failed; then sleep 1; disown; kill $job 2>/dev/null; exit 1; fi
         wait $job 2>/dev/null || {{ touch failed; exit 1; }}"
    );
    assert!(!attempt(rank, "broken", &script).0);
    rank.barrier();
    explain(&[0, 1].map(|index| rank.dir().join(format!("broken-{index}.log"))))
}

/// What `--env library` prints, in every rank.
fn settings(rank: &Rank, fault: &str, library: &str) -> String {
    let printed = run(&format!("{fault}; $byway doctor --env {library}")).stdout;
    rank.publish("settings", printed);
    rank.fetch(0, "settings")
}

fn assert_gloo_is_cured(rank: &Rank, fault: &str, cause: &str) {
    assert_eq!(explain_failure(rank, &format!("{fault}; {}", pytorch("gloo"))), cause);
    let script = format!("{fault}; {} {}", settings(rank, fault, "gloo"), pytorch("gloo"));
    let (worked, log) = attempt(rank, "cured", &script);
    assert!(worked);
    assert_eq!(explain(&[log]), "none");
}

#[test]
fn gloo_is_cured_of_a_name_that_leads_to_loopback() {
    with_pytorch(|rank, network| {
        network.write_hosts_file(rank.index(), &format!("127.0.1.1 host-{}\n", rank.index()));
        assert_gloo_is_cured(rank, ":", "hostname-loopback");
    });
}

#[test]
fn gloo_is_cured_of_a_name_that_leads_nowhere() {
    with_pytorch(|rank, network| {
        network.write_hosts_file(rank.index(), "127.0.0.1 localhost\n");
        assert_gloo_is_cured(rank, ":", "hostname-unresolvable");
    });
}

#[test]
fn gloo_is_cured_of_a_bridge() {
    with_pytorch(|rank, network| {
        network.add_bridge(rank.index(), [172, 17, 0, 1].into());
        assert_gloo_is_cured(rank, "export GLOO_SOCKET_IFNAME=docker0", "wrong-interface");
    });
}

#[test]
fn gloo_is_cured_of_nccls_syntax() {
    with_pytorch(|rank, _| {
        assert_gloo_is_cured(rank, "export GLOO_SOCKET_IFNAME=^lo", "interface-not-found");
    });
}

#[test]
fn the_store_is_cured_of_a_port_that_is_taken() {
    with_pytorch(|rank, _| {
        let _holder = TcpListener::bind("0.0.0.0:29500").unwrap();
        assert_gloo_is_cured(rank, ":", "port-in-use");
    });
}

#[test]
fn tensorpipe_is_cured_of_a_name_that_leads_to_loopback() {
    with_pytorch(|rank, network| {
        network.write_hosts_file(rank.index(), &format!("127.0.1.1 host-{}\n", rank.index()));
        let answer = explain_failure(rank, &pytorch("rpc"));
        assert!(answer.contains("hostname-loopback"), "{answer}");
        let file = rank.dir().join(format!("options-{}.py", rank.index()));
        fs::write(&file, settings(rank, ":", "tensorpipe")).unwrap();
        assert!(attempt(rank, "cured", &pytorch(&format!("rpc {}", file.display()))).0);
    });
}

#[test]
fn a_programs_own_mistakes_are_explained() {
    for (mistake, cause) in [
        ("die", "peer-died"),
        ("mismatch", "collective-mismatch"),
        ("few-files", "open-file-limit"),
    ] {
        with_pytorch(|rank, _| {
            assert_eq!(explain_failure(rank, &pytorch(&format!("gloo {mistake}"))), cause);
        });
    }
}

#[test]
fn a_firewall_is_among_the_candidates() {
    with_pytorch(|rank, network| {
        network.raise_firewall(rank.index(), Firewall::Rejects);
        let answer = explain_failure(rank, &pytorch("gloo"));
        assert!(answer.starts_with("unknown") && answer.contains("firewall"), "{answer}");
    });
}
