//! The *valet*: the thread that makes a board's driver calls, any of which may block.

use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use byway_sys::cuda::{self, Event, Stream};

use super::Core;
use super::board::{Board, CLAIM, DONE, MARK, UNGUARDED, seat};
use super::exposure::{self, Imports};
use super::parley::poll;
use super::track::{SPARE, SPOILING};
use crate::kernels::Enqueuer;

const TICK: Duration = Duration::from_millis(50);
const SWEEP: Duration = Duration::from_millis(250);

/// `tools` are made beforehand, since that may not be possible once the group has failed.
pub(super) fn run(core: &Core, board: &Board, tools: (Stream, Event)) {
    let (mut imports, mut swept) = (Imports::new(board), Instant::now());
    while !core.is_closed.load(SeqCst) {
        if let Some(leader) = board.leader().filter(|_| core.desk.get(SPOILING) != 0) {
            // A graph can be launched at any time, so this never ends.
            poll(TICK, || stand_in(core, board, leader, &tools));
            continue;
        }
        let changes = exposure::changes(board);
        if board.works() && changes != core.served.load(SeqCst) && imports.serve(board, core) {
            core.served.store(changes, SeqCst);
        }
        if swept.elapsed() > SWEEP {
            board.exports.sweep(board, core.context);
            swept = Instant::now();
        }
        std::thread::park_timeout(TICK);
    }
    // Before the imports, whose closing may wait for the program's streams and hold this up.
    drop(tools);
}

/// After a failure, takes the leader's place for one wait of this rank's stream: spoils the output,
/// and then lets the stream go on. Returns whether there was such a wait.
fn stand_in(core: &Core, board: &Board, leader: usize, (stream, end): &(Stream, Event)) -> bool {
    let (page, own) = (&board.circle.page, board.circle.own);
    let done = Board::flag(DONE, leader, own);
    // In this order, since a stream clears its mark before it lowers the flag.
    if page.flag(done) != 0 || page.flag(seat(own) + MARK) == 0 {
        return false;
    }
    let [address, len] = [0, 8].map(|word| page.get(seat(own) + UNGUARDED + word));
    let spoil = || -> cuda::Result<bool> {
        // If the steward tires of waiting and releases the stream, this step no longer fails, and so
        // writes nothing.
        let mut step = core.step(SPARE);
        step.verdicts = [core.desk.address(SPOILING); 2];
        step.claim = Some(page.address(seat(own) + CLAIM));
        step.add_spoil(address, len as usize);
        // SAFETY: the output is lent until the stream goes on, and after that the step leaves it alone.
        unsafe { Enqueuer::new(stream, &core.kernels) }.step(&step)?;
        stream.record(end)?;
        Ok(poll(Duration::MAX, || core.desk.get(SPOILING) == 0 || end.is_done() != Ok(false)))
    };
    // A context that takes no more work has no results either.
    let _ = if len > 0 { spoil() } else { Ok(true) };
    // Once is enough for all the rounds of a call.
    page.set(seat(own) + UNGUARDED + 8, 0);
    page.set_flag(done, 1);
    true
}
