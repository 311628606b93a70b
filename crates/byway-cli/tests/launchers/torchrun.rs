//! torchrun's other ways to start a job.

use std::process::Stdio;
use std::{env, process};

use crate::cases::{SHORT, assert_fails, builder, exchange};
use crate::launcher::Launcher::Torchrun;

fn restarts() -> usize {
    env::var("TORCHELASTIC_RESTART_COUNT").unwrap().parse().unwrap()
}

/// The store keeps what the killed ranks left: a finished meeting, then one that was under way.
#[test]
fn restarted_ranks_meet_in_the_same_store() {
    Torchrun("--standalone --local-addr=127.0.0.1 --max-restarts=2").run_ranks(3, |rank| {
        assert_eq!(env::var("TORCHELASTIC_USE_AGENT_STORE").unwrap(), "True");
        match (restarts(), rank.index) {
            (1, 2) => {
                assert_fails(builder().timeout(10 * SHORT), "rank 1 did not arrive");
                process::exit(1);
            }
            (1, 1) => rank.await_note(0, "an event that never comes"),
            // Rank 0 is killed in here, with its greeting in the store.
            (1, _) => _ = builder().build(),
            _ => {}
        }
        if restarts() == 2 && rank.index == 0 {
            rank.await_note(1, "saw-the-stale-greeting");
        } else if restarts() == 2 && rank.index == 1 {
            assert_fails(builder().timeout(SHORT), "rank 0 did not arrive");
            rank.note("saw-the-stale-greeting");
        }
        exchange(&builder().build().unwrap(), rank.index, 3);
        if restarts() == 0 {
            rank.note("met");
            (0..3).for_each(|other| rank.await_note(other, "met"));
            process::exit(1);
        }
        assert_eq!(restarts(), 2);
    });
}

#[test]
fn two_agents_share_one_store_and_a_secret_guards_it() {
    Torchrun("--nnodes=2 --master-addr=127.0.1.1 --master-port=29500").run(
        |site| {
            let agents = ["--node-rank=0", "--node-rank=1"].map(|node| {
                let mut agent = site.ranks_with(2, &[node]);
                agent.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
            });
            for output in agents.map(|agent| agent.wait_with_output().unwrap()) {
                site.assert_finished(4, &output);
            }
        },
        |rank| {
            if rank.index == 3 {
                assert_fails(builder().secret("wrong"), "the same BYWAY_SECRET");
            }
            exchange(&builder().secret("right").build().unwrap(), rank.index, 4);
            if rank.index < 2 {
                assert_fails(builder().size(2 + 3 * rank.index), "says that the world has 5 ranks");
            }
        },
    );
}

#[test]
fn an_agent_that_keeps_its_store_to_itself_leaves_the_port_free() {
    Torchrun("--standalone --local-addr=127.0.0.1").run(
        |site| {
            let output = site.ranks(2).env("TORCH_DISABLE_SHARE_RDZV_TCP_STORE", "1").output();
            site.assert_finished(2, &output.unwrap());
        },
        |rank| {
            assert_eq!(env::var("TORCHELASTIC_USE_AGENT_STORE").unwrap(), "False");
            exchange(&builder().build().unwrap(), rank.index, 2);
        },
    );
}
