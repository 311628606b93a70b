//! The plugin for NCCL between ranks that `rdma` joins.

use byway_harness::nccl_net::{LATEST, prepare, under_traffic};
use byway_harness::wait_until;

use crate::guest::*;
use crate::support::MIB;

#[test]
fn its_traffic_leaves_rdma_and_comes_back() {
    let _mend = Cut::Drop.mended_afterwards(1);
    let outcome = prepare(pair()).run(|rank| {
        let before = bytes_sent(0);
        under_traffic(rank, LATEST, |traffic| {
            assert!(bytes_sent(0) - before > 10 * MIB);
            Cut::Drop.strike(1);
            traffic.flow();
            Cut::Drop.mend(1);
            let goal = bytes_sent(0) + 10 * MIB;
            wait_until("rdma to carry it again", || bytes_sent(0) > goal);
        });
    });
    let warnings = outcome.warnings();
    assert!(warnings.iter().any(|it| it.contains("by `tcp`, not `rdma`")), "{warnings:?}");
}
