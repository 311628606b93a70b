//! Runs every collective in each of its forms, and checks the results.

use byway::Collective::{self, *};
use byway::{Element, Group, RawBuffer, Reduction};

pub const SUM: Reduction = Reduction::Sum;

fn value(rank: usize, at: usize) -> u32 {
    ((rank << 40 | (at + 1)) as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29) as u32
}

fn values(rank: usize, range: std::ops::Range<usize>) -> Vec<u32> {
    range.map(|at| value(rank, at)).collect()
}

/// Runs a call out of place, in place at an odd address, and without blocking. In place, the input
/// and the output begin at `places`.
#[track_caller]
fn check(
    group: &Group,
    call: Collective,
    input: Vec<u32>,
    expected: Vec<u32>,
    places: Option<[usize; 2]>,
) {
    let mut output = vec![7; expected.len()];
    group.run(call, &input, &mut output).unwrap();
    assert!(output == expected, "{call:?}");
    if let Some([from, to]) = places.map(|places| places.map(|at| 1 + 4 * at)) {
        let mut bytes = vec![9; (from + 4 * input.len()).max(to + 4 * expected.len()) + 1];
        let as_bytes =
            |words: &[u32]| words.iter().flat_map(|word| word.to_ne_bytes()).collect::<Vec<_>>();
        bytes[from..][..4 * input.len()].copy_from_slice(&as_bytes(&input));
        // SAFETY: `bytes` is left alone during the call.
        let mut buffer =
            unsafe { RawBuffer::host(bytes[1..].as_mut_ptr(), bytes.len() - 2) }.of(Element::U32);
        group.run_in_place(call, &mut buffer).unwrap();
        assert!(bytes[to..][..4 * expected.len()] == as_bytes(&expected), "{call:?} in place");
        assert_eq!([bytes[0], bytes[bytes.len() - 1]], [9; 2]);
    }
    let mut request = group.start(call, input, vec![7; expected.len()]);
    assert_eq!(request.wait().unwrap().len, 4 * expected.len());
    assert!(request.into_buffer().1 == expected, "{call:?} without blocking");
}

pub fn check_all(group: &Group, count: usize, uneven: bool) {
    let (own, size, root) = (group.rank(), group.size(), count % group.size());
    let sums = |range: std::ops::Range<usize>| -> Vec<u32> {
        range
            .map(|at| (0..size).fold(0u32, |sum, rank| sum.wrapping_add(value(rank, at))))
            .collect()
    };
    let at_root = |words: Vec<u32>| if own == root { words } else { Vec::new() };
    if !uneven {
        let input = || values(own, 0..count);
        group.barrier().unwrap();
        check(group, Broadcast { root }, at_root(input()), values(root, 0..count), Some([0; 2]));
        check(
            group,
            Reduce { reduction: SUM, root },
            input(),
            at_root(sums(0..count)),
            Some([0; 2]),
        );
        check(group, AllReduce { reduction: SUM }, input(), sums(0..count), Some([0; 2]));
    }
    let between = |from: usize, to: usize| {
        if uneven { value(from, to) as usize % 3 * count / 2 } else { count }
    };
    let list: Vec<_> = (0..size).map(|rank| between(0, rank)).collect();
    let (counts, start, total) =
        (uneven.then_some(&list[..]), list[..own].iter().sum(), list.iter().sum());
    let (block, all) = (
        || values(own, 0..list[own]),
        || (0..size).flat_map(|rank| values(rank, 0..list[rank])).collect(),
    );
    let (mine, rooted) = (start..start + list[own], if own == root { start } else { 0 });
    let private = counts.map(|counts| if own == root { counts } else { &[] });
    check(group, AllGather { counts }, block(), all(), Some([start, 0]));
    check(
        group,
        ReduceScatter { reduction: SUM, counts },
        values(own, 0..total),
        sums(mine.clone()),
        Some([0, start]),
    );
    check(group, Gather { root, counts: private }, block(), at_root(all()), Some([rooted, 0]));
    check(
        group,
        Scatter { root, counts: private },
        at_root(values(own, 0..total)),
        values(root, mine),
        Some([0, rooted]),
    );
    for alike in [false, true] {
        let between = |from: usize, to: usize| {
            if alike { between(from.min(to), from.max(to)) } else { between(from, to) }
        };
        let (sent, got): (Vec<_>, Vec<_>) =
            (0..size).map(|other| (between(own, other), between(other, own))).unzip();
        let from = |rank: usize| {
            let start = (0..own).map(|to| between(rank, to)).sum();
            values(rank, start..start + got[rank])
        };
        let call = AllToAll { counts: uneven.then_some([&sent, &got]) };
        check(
            group,
            call,
            values(own, 0..sent.iter().sum()),
            (0..size).flat_map(from).collect(),
            alike.then_some([0; 2]),
        );
    }
}
