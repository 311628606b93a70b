//! What keeps `rdma` from being proved, for real.

use byway::{ErrorKind, Path, Verdict, World};
use byway_harness::{Isolation, Job, Rank};
use rustix::process::{Resource, Rlimit, setrlimit};

use crate::failover::await_return;
use crate::guest::*;
use crate::support::tensor::Place::Host;
use crate::support::*;
use crate::wrapper::{self, wrapped};

/// After `prepare`, the pair must fall back to `tcp`, and say why once.
fn falls_back(job: Job, prepare: impl FnOnce(&Rank), cause: &str, evidence: &str) {
    let outcome = job.run(|rank| {
        prepare(rank);
        let world = join();
        assert_moves_by(&world, Path::Tcp);
        assert_degraded(&host_route(&world), Path::Rdma, Some(cause), evidence);
    });
    assert_one_warning(&outcome, cause);
}

fn is_down_at_the_start(cut: Cut, cause: &str, evidence: &str) {
    let _mend = cut.mended_afterwards(1);
    let outcome = pair().run(|rank| {
        if rank.index() == 0 {
            cut.strike(1);
        }
        rank.barrier();
        let world = join();
        assert_moves_by(&world, Path::Tcp);
        assert_degraded(&host_route(&world), Path::Rdma, Some(cause), evidence);
        rank.barrier();
        if rank.index() == 0 {
            cut.mend(1);
        }
        await_return(&world);
        assert_moves_by(&world, Path::Rdma);
    });
    assert_one_warning(&outcome, cause);
}

#[test]
fn a_port_that_is_down_at_the_start_is_taken_up_later() {
    is_down_at_the_start(Cut::Down, "rdma-port-down", ":1 is down");
}

#[test]
fn active_ports_that_cannot_reach_each_other_are_taken_up_later() {
    is_down_at_the_start(Cut::Drop, "rdma-path-unreachable", "rxe");
}

#[test]
fn a_gid_index_with_no_address() {
    falls_back(
        pair().env("NCCL_IB_GID_INDEX", "7"),
        |_| {},
        "roce-gid-index",
        "is 7, where rxe0:1 has no address",
    );
}

#[test]
fn a_gid_index_of_another_kind_than_the_peers() {
    let job = pair().rank_env(0, "NCCL_IB_GID_INDEX", "0").rank_env(1, "NCCL_IB_GID_INDEX", "1");
    falls_back(job, |_| {}, "roce-gid-index", "no kind of address in common");
}

#[test]
fn the_right_gid_index_is_used() {
    assert_no_warning(
        &pair().env("NCCL_IB_GID_INDEX", "1").run(|_| assert_moves_by(&join(), Path::Rdma)),
    );
}

#[test]
fn a_sites_marks_reach_the_device() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "NCCL_IB_TC=0x6a\nNCCL_IB_SL=9\n").unwrap();
    let job = wrapped(pair()).env("NCCL_CONF_FILE", file.path()).env("NCCL_IB_SL", "3");
    assert_no_warning(&job.env("NCCL_IB_PKEY", "1").run(|_| {
        assert_moves_by(&join(), Path::Rdma);
        assert_eq!(["partition", "level", "class"].map(wrapper::get), [1, 3, 106]);
    }));
}

#[test]
fn a_service_level_that_does_not_exist() {
    falls_back(pair().env("NCCL_IB_SL", "16"), |_| {}, "bad-config-override", "from 0 to 15");
}

fn limit_locked_memory(rank: &Rank, bytes: usize) {
    let limit = Some(bytes as u64);
    setrlimit(Resource::Memlock, Rlimit { current: limit, maximum: limit }).unwrap();
    become_nobody(rank);
}

#[test]
fn locked_memory_of_64_kib() {
    falls_back(
        pair(),
        |rank| limit_locked_memory(rank, 64 * KIB),
        "memlock-limit",
        "limited to 64 KiB",
    );
}

#[test]
fn a_message_may_be_far_larger_than_the_locked_memory() {
    let outcome = pair().run(|rank| {
        limit_locked_memory(rank, 2 * MIB);
        assert_eq!(exchange(&join(), 1 - rank.index(), Host, 2 * LARGE), [Path::Rdma; 2]);
    });
    assert_no_warning(&outcome);
}

#[test]
fn a_device_that_this_user_may_not_open() {
    let _mend = Afterwards("chmod 666 /dev/infiniband/*".into());
    let lock_out = |rank: &Rank| {
        shell("chmod 600 /dev/infiniband/*");
        become_nobody(rank);
    };
    falls_back(pair(), lock_out, "rdma-access-denied", "rxe0");
}

#[test]
fn no_libibverbs_on_one_rank() {
    let hide = |rank: &Rank| {
        if rank.index() == 1 {
            shell("mount --bind /dev/null /usr/lib/*/libibverbs.so.1");
        }
    };
    falls_back(pair().isolate(Isolation::OwnDevShm), hide, "rdma-access-denied", "libibverbs.so.1");
}

#[test]
fn a_list_of_devices_that_fits_none_is_the_users_choice() {
    let outcome = pair().rank_env(1, "NCCL_IB_HCA", "mlx5").run(|_| {
        let world = join();
        assert_moves_by(&world, Path::Tcp);
        let route = host_route(&world);
        assert_eq!(refusal(&route, Path::Rdma).verdict, Verdict::Excluded);
        assert_mentions(refusal(&route, Path::Rdma), "allows no port of rxe0");
    });
    assert_no_warning(&outcome);
}

#[test]
fn strict_mode_makes_a_refusal_an_error() {
    pair().env("NCCL_IB_GID_INDEX", "three").env("BYWAY_STRICT", "1").run(|_| {
        assert_mentions(&assert_fails(World::from_env(), ErrorKind::Degraded), "roce-gid-index");
    });
}
