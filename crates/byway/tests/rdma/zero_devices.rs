//! libibverbs on a machine with no RDMA device.

use byway::{Path, Verdict};

use crate::guest::*;
use crate::support::*;

#[test]
fn that_is_no_degradation() {
    let outcome = pair().run(|rank| {
        if rank.index() == 0 {
            shell("for end in 0 1 2 3; do rdma link delete rxe$end; done");
        }
        rank.barrier();
        let world = join();
        assert_moves_by(&world, Path::Tcp);
        let route = host_route(&world);
        assert_eq!((refusal(&route, Path::Rdma).verdict, route.degraded), (Verdict::Absent, false));
        assert_mentions(refusal(&route, Path::Rdma), "finds no device");
    });
    assert_no_warning(&outcome);
}
