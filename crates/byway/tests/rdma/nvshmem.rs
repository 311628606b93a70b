//! NVSHMEM's interface between ranks that only `rdma` joins.

use byway_harness::nvshmem;

use crate::guest::*;

#[test]
fn the_interface_goes_by_rdma() {
    let scenes = ["words", "signals", "barriers", "collectives", "transfers:300003"];
    nvshmem::prepare(pair(), Some("")).run(|_| {
        let before = bytes_sent(0);
        assert_eq!(nvshmem::play(&scenes), Some(0));
        // Each of twelve callers and kinds of memory puts the longest transfer.
        assert!(bytes_sent(0) - before > 12 * 300_003);
    });
}

#[test]
fn contended_atomics_count_once_when_the_link_is_cut() {
    let _mend = Cut::Drop.mended_afterwards(1);
    let outcome = nvshmem::prepare(pair(), Some("")).run(|rank| {
        nvshmem::contend_under(rank, &[&|| Cut::Drop.strike(1), &|| Cut::Drop.mend(1)]);
    });
    let warnings = outcome.warnings();
    assert!(warnings.iter().any(|it| it.contains("by `tcp`, not `rdma`")), "{warnings:?}");
}
