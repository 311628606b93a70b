//! Python programs that know nothing of byway, with planted faults and without, on two hosts.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use byway_harness::hosts::{Family, Hosts};
use byway_harness::{Job, Rank, only_in_full, standin, wait_until};

use super::*;
use crate::launcher::{are_installed, installed, share_python_caches};
use crate::pytorch::{MAIN, checkout, link_module};

/// How long a healthy job is watched. It is twice what the slowest finding takes.
const WATCHED: Duration = Duration::from_secs(14);
/// As the last of a case's words: the cycle is certain, so a rank prints it unasked.
const WARNED: &str = "`byway status` shows more";

/// What this rank's program has written to stderr.
pub fn said(rank: &Rank) -> String {
    fs::read_to_string(log(rank, rank.index())).unwrap()
}

fn log(rank: &Rank, index: usize) -> PathBuf {
    rank.dir().join(format!("said-{index}"))
}

/// `command` is a file of `python/tests/stuck` and its arguments. Returns once the program is warm.
pub fn start(rank: &Rank, python: &Path, command: &str) -> Child {
    link_module();
    let (folder, address) = (checkout().join("python/tests/stuck"), Family::V4.address(0, 0));
    let (file, arguments) = command.split_once(' ').unwrap();
    let built = program().unwrap().with_file_name("");
    let needs_backend = ["data_parallel.py", "pipeline.py"].contains(&file);
    let mut python = share_python_caches(&mut Command::new("setpriv"))
        .args(["--pdeathsig", "KILL"])
        .arg(python)
        .args(if needs_backend { &["-c", MAIN] } else { &[][..] })
        .arg(folder.join(file))
        .args(arguments.split(' '))
        .current_dir(rank.dir())
        .env("PYTHONPATH", std::env::join_paths([checkout().join("python"), folder]).unwrap())
        .env("LD_LIBRARY_PATH", std::env::join_paths([standin::library_dir(), built]).unwrap())
        .envs([("OMP_NUM_THREADS", "1"), ("MASTER_PORT", "29501")])
        .env("MASTER_ADDR", address.to_string())
        .envs((file == "leaving.py").then(|| ("NCCL_COMM_ID", format!("{address}:29502"))))
        .stdout(Stdio::piped())
        .stderr(File::create(log(rank, rank.index())).unwrap())
        .spawn()
        .unwrap();
    let is_warm =
        BufReader::new(python.stdout.as_mut().unwrap()).lines().any(|it| it.unwrap() == "warm");
    assert!(is_warm, "{}", said(rank));
    python
}

/// With no verdict the job is healthy.
fn run(command: &str, expected: &str, words: &[&str]) {
    let job = Job::new(3).on(Hosts::new(2, 1)).deadline(Duration::from_secs(600));
    // Among other tests' ranks, any of these could be steadily last.
    let job =
        if expected.is_empty() || expected.starts_with("straggler") { job.alone() } else { job };
    job.run(|rank| {
        let mut python = start(rank, &installed("torch/bin/python"), command);
        let said = || said(rank);
        rank.barrier();
        if rank.index() == 0 && expected.is_empty() {
            let began = Instant::now();
            while began.elapsed() < WATCHED {
                let job = super::job();
                assert_eq!(verdict(&job), "", "{job:#}");
                std::thread::sleep(Duration::from_millis(500));
            }
        } else if rank.index() == 0 {
            let (words, is_warned) =
                words.strip_suffix(&[WARNED]).map_or((words, false), |it| (it, true));
            assert_finds(expected, words);
            if is_warned {
                let has_warned = |it| fs::read_to_string(log(rank, it)).unwrap().contains(WARNED);
                wait_until("the warning", || (0..3).any(has_warned));
                // From a minute on, any cycle is warned of.
                assert!(super::job()["ranks"][1]["seconds"].as_f64().unwrap() < 60.0);
            }
            eprint!("{}", status(&[]));
        }
        rank.barrier();
        assert!(python.try_wait().unwrap().is_none(), "{}", said());
        assert!(!expected.is_empty() || !said().contains("byway: rank"), "{}", said());
        rank.barrier();
        python.kill().and_then(|()| python.wait()).unwrap();
    });
}

macro_rules! cases {
    ($is_run:expr; $($name:ident: $command:literal $(=> $verdict:literal $(, $words:expr)*)?;)*) => {$(
        #[test]
        fn $name() {
            if are_installed() && $is_run {
                run($command, concat!($($verdict)?), &[$($($words),*)?]);
            }
        }
    )*};
}

cases! {
    true;
    ddp_loader: "data_parallel.py ddp loader 2" => "absent [2]", "group `default_pg`", "queue.py", "in load_batch";
    mpi_native: "with_mpi.py plain native 1" => "absent [1]", "group `rows`", "native code that holds Python's GIL";
    nccl_order: "with_nccl.py plain order 1" => "cycle [0,1,2]", "group `tp`", "group `dp`", "with_nccl.py";
}

cases! {
    only_in_full();
    ddp_native: "data_parallel.py ddp native 1" => "absent [1]", "native code";
    ddp_stopped: "data_parallel.py ddp stop 2" => "absent [2]", "rank 2 is stopped";
    ddp_slow: "data_parallel.py ddp slow 1" => "straggler [1]", "group `default_pg`";
    ddp_branch: "data_parallel.py ddp branch 0" => "cycle [0,1,2]", "barrier", "group `metrics`";
    ddp_order: "data_parallel.py ddp order 2" => "cycle [0,1,2]", "group `metrics`", "group `control`", WARNED;
    fsdp_loader: "data_parallel.py fsdp loader 0" => "absent [0]", "all-gather", "queue.py";
    fsdp_loop: "data_parallel.py fsdp loop 1" => "absent [1]", "load_batch (planted.py";
    fsdp_stopped: "data_parallel.py fsdp stop 1" => "absent [1]", "does not answer";
    fsdp_slow: "data_parallel.py fsdp slow 2" => "straggler [2]";
    pipeline_first_stage: "pipeline.py gpipe loader 0" => "absent [0]", "queue.py";
    pipeline_middle_stage: "pipeline.py 1f1b loop 1" => "absent [1]", "load_batch";
    pipeline_last_stage: "pipeline.py gpipe stop 2" => "absent [2]", "stopped";
    pipeline_slow: "pipeline.py gpipe slow 1" => "straggler [1]", "exchange messages";
    mpi_two_loaders: "with_mpi.py plain loader 1,2" => "absent [1,2]", "each of ranks 1-2 is in wait";
    mpi_loader_beside_a_listener: "with_mpi.py listener loader 1" => "absent [1]", "another thread";
    mpi_slow: "with_mpi.py plain slow 0" => "straggler [0]", "group `rows`";
    mpi_order: "with_mpi.py plain order 1" => "cycle [0,1,2]", "group `rows`", "group `columns`", WARNED;
    mpi_receive: "with_mpi.py plain receive 1" => "cycle [1,2]", "a receive from rank 2 with tag 5", WARNED;
    mpi_tag: "with_mpi.py halo tag 2" => "cycle [1,2]", "with tag 2";
    nvshmem_loader: "with_nvshmem.py host loader 1" => "absent [1]", "barrier", "queue.py";
    nvshmem_loader_on_a_stream: "with_nvshmem.py stream loader 2" => "absent [2]", "on a stream", "queue.py";
    nccl_loader: "with_nccl.py plain loader 2" => "absent [2]", "group `tp`", "queue.py";

    healthy_ddp: "data_parallel.py ddp none -";
    healthy_ddp_with_jitter: "data_parallel.py ddp jitter 0,1,2";
    healthy_ddp_with_checkpoints: "data_parallel.py ddp checkpoint 0";
    healthy_ddp_that_accumulates: "data_parallel.py accumulate none -";
    healthy_fsdp: "data_parallel.py fsdp none -";
    healthy_fsdp_with_jitter: "data_parallel.py fsdp jitter 0,1,2";
    healthy_gpipe: "pipeline.py gpipe none -";
    healthy_1f1b: "pipeline.py 1f1b jitter 0,1,2";
    healthy_pipeline_that_shares_its_loss: "pipeline.py loss none -";
    healthy_pipeline_of_long_stages: "pipeline.py long none -";
    healthy_halo: "with_mpi.py halo jitter 0,1,2";
    healthy_listener: "with_mpi.py listener none -";
    healthy_early_receive: "with_mpi.py preposted checkpoint 1";
    healthy_idle_manager: "with_mpi.py idle none -";
    healthy_long_task: "with_mpi.py task none -";
    healthy_nccl: "with_nccl.py plain none -";
}
