//! Batches with several peers.

use byway::ErrorKind;

use crate::setup::*;
use crate::support::tensor::Place::Gpu;
use crate::support::tensor::Tensor;
use crate::support::*;
use crate::workload::{finish, on};

/// Rank 0 receives from both others. One of those sends only once the other's send has ended, which is
/// too long to end unless rank 0 takes it.
#[test]
fn receives_end_in_whatever_order_the_senders_need() {
    const LEN: usize = 11 * MIB;
    in_each_group(gpu_job(3), &[3], |group, stream| {
        let (own, on) = (group.rank(), on(group, stream));
        let tensors = [0, 1, 2].map(|_| Tensor::blank(Gpu(0), LEN));
        let empty = tensors[0].slice(0..0);
        let others = (0..3).filter(|&other| other != own);
        let greetings = others.fold(on.batch(), |it, to| it.send(empty, to, 0).recv(empty, to, 0));
        greetings.run().unwrap();
        for (first, second) in [(1, 2), (2, 1)] {
            let seed = |rank: usize| (10 * first + rank) as u64;
            finish(group, stream);
            tensors[own].fill(seed(own));
            if own == 0 {
                on.batch().recv(tensors[1].raw(), 1, 5).recv(tensors[2].raw(), 2, 5).run().unwrap();
                finish(group, stream);
                (1..3).for_each(|rank| tensors[rank].check(seed(rank)));
            } else if own == first {
                on.send(tensors[own].raw(), 0, 5).and_then(|()| on.send(empty, second, 6)).unwrap();
            } else {
                on.recv(empty, first, 6).and_then(|()| on.send(tensors[own].raw(), 0, 5)).unwrap();
            }
        }
        finish(group, stream);
    });
}

/// With ten setups, each block of the resident kernel has more than one.
#[test]
fn a_failure_poisons_every_receive_of_a_wide_batch() {
    const LEN: usize = 1031;
    on_each_path(gpu_job(6), |rank, world, stream| {
        let group = all_ranks(world, false);
        let [out, into] = [1, 6].map(|blocks| Tensor::filled(Gpu(0), 7, blocks * LEN));
        let others = || (0..6).filter(|&other| other != rank.index());
        let block = |other: usize| other * LEN..(other + 1) * LEN;
        let swap = || {
            let batch = others().fold(on(&group, stream).batch(), |batch, other| {
                batch.send(out.raw(), other, 0).recv(into.slice(block(other)), other, 0)
            });
            batch.run().unwrap();
        };
        swap();
        finish(&group, stream);
        rank.barrier();
        if rank.index() == 0 {
            swap();
        }
        rank.barrier();
        if rank.index() == 5 {
            group.abort();
        } else if rank.index() == 0 {
            let found = stream.download(into.address(), into.len());
            assert_blames(group.check(), ErrorKind::Aborted, 5);
            assert!(others().all(|other| found[block(other)] == [0xFF; LEN]));
        }
        rank.barrier();
    });
}
