//! Links that change bytes. Each rank checks every byte that it reads, whatever the test.

use std::cell::RefCell;
use std::rc::Rc;

use byway_proto::multipath::{Cut, Multipath};
use fastrand::Rng;

use crate::Pair;
use crate::network::Connection;
use crate::rank::LIMITS;

impl Pair {
    fn checksum_errors(&self) -> usize {
        self.ranks.iter().map(|rank| rank.checksum_errors).sum()
    }

    fn flip(&self, cable: usize, side: usize, ahead: usize) {
        self.cables[cable].connection.iter().for_each(|it| it.borrow_mut().flip(side, ahead));
    }
}

#[test]
fn a_byte_changed_at_any_offset_is_found_once_and_sent_again() {
    for rates in [&[90][..], &[90, 90]] {
        let new = || Pair::new(7, rates, [3000, 1500]);
        let mut healthy = new();
        healthy.run_until("the end of both streams", Pair::is_done);
        assert_eq!(healthy.checksum_errors(), 0);
        let (mut heads, mut blocks) = (0, 0);
        for side in 0..2 {
            for offset in 0..healthy.connections[0].1.borrow().carried(side) {
                let mut pair = new();
                pair.flip(0, side, offset);
                pair.run_until("the end of both streams", Pair::is_done);
                pair.run_until("rest", |pair| pair.ranks.iter().all(|it| !it.stream.needs_ticks()));
                assert_eq!(pair.checksum_errors(), 1, "offset {offset} from side {side}");
                let is_cut = pair.ranks[1 - side].cuts == [Cut::Corrupted];
                assert_eq!(pair.ranks[1 - side].checksum_errors, usize::from(is_cut));
                *(if is_cut { &mut heads } else { &mut blocks }) += 1;
            }
        }
        assert!(heads > 500 && blocks > 500, "{heads} {blocks}");
    }
}

#[test]
fn the_only_link_is_used_for_as_long_as_some_bytes_get_through() {
    let mut pair = Pair::new(3, &[600], [100_000; 2]);
    while !pair.is_done() {
        pair.flip(0, pair.rng.clone().usize(..2), pair.rng.clone().usize(..600));
        (0..3).for_each(|_| pair.step());
        assert!(pair.ranks.iter().all(|rank| !rank.stream.is_hopeless()));
    }
    assert!(pair.checksum_errors() > 100);
}

/// A buffer that its lender can write to while it is being sent.
struct Changing(Rc<RefCell<bool>>);

impl AsRef<[u8]> for Changing {
    fn as_ref(&self) -> &[u8] {
        if *self.0.borrow() { &[2; 150] } else { &[1; 150] }
    }
}

/// Sends 150 bytes over a link that takes few at a time, with `meddle` between the steps. Returns the
/// two ends, and what was read.
fn send_while(
    mut meddle: impl FnMut(&mut Connection, &mut bool),
) -> ([Multipath<crate::network::End, Changing>; 2], Vec<u8>) {
    let ((connection, ends), state) = (Connection::open(60, 40, Rng::with_seed(1)), Rc::default());
    let mut streams = ends.map(|end| {
        let mut stream = Multipath::new(LIMITS);
        stream.attach(1, end);
        stream
    });
    assert!(streams[0].lend(&[], Changing(Rc::clone(&state)), 0));
    let (mut read, mut into) = (Vec::new(), [0; 200]);
    for _ in 0..5000 {
        meddle(&mut connection.borrow_mut(), &mut state.borrow_mut());
        connection.borrow_mut().step();
        assert_eq!(streams[0].read(&mut into), Ok(0));
        let got = streams[1].read(&mut into).unwrap();
        read.extend(&into[..got]);
        streams.iter_mut().for_each(|stream| _ = stream.push());
    }
    (streams, read)
}

#[test]
fn a_buffer_that_its_program_changes_arrives_and_no_link_is_blamed() {
    let (mut streams, read) = send_while(|_, changed| *changed = true);
    assert_eq!(read, [2; 150]);
    assert!(
        streams.iter_mut().all(|it| it.take_checksum_error().is_none() && it.take_cut().is_none())
    );
}

#[test]
fn bytes_that_never_arrive_unchanged_end_the_stream() {
    let (streams, read) = send_while(|connection, _| connection.replace_runs_of(1));
    assert!(read.is_empty() && streams[1].is_hopeless());
}
