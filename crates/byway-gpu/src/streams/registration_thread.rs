//! The thread that makes the driver calls of direct collectives, any of which may block. It keeps the
//! registration cache, and after a failure it poisons the outputs of a follower.

use std::time::Duration;

use byway_base::clock::Instant;
use byway_base::wait;
use byway_sys::cuda::{self, Event, Stream};

use super::direct::DirectCollectives;
use super::registration::Imports;
use super::sync_page::{CLAIM, DONE, MARK, SyncPage, UNGUARDED, flag};
use super::threads::Threads;
use crate::device::{Device, POISONING};

const TICK: Duration = Duration::from_millis(50);
const SWEEP: Duration = Duration::from_millis(250);

/// `tools` are made beforehand, since that may not be possible once the group has failed.
pub(super) fn run(
    device: &Device,
    threads: &Threads,
    direct: &DirectCollectives,
    tools: (Stream, Event),
) {
    let (page, mut imports, mut swept) = (direct.page(), Imports::default(), Instant::now());
    while !threads.is_closed() {
        if let Some(leader) = page.leader().filter(|_| device.status().get(POISONING) != 0) {
            // A graph can be launched at any time, so this never ends.
            wait::until(TICK, || poison_next(device, page, leader, &tools));
            continue;
        }
        if let Some(changes) =
            direct.pending_imports().filter(|_| imports.update(page, device, Instant::now()))
        {
            direct.set_imported(changes);
        }
        if swept.elapsed() > SWEEP {
            direct.exports().sweep(page, device.context());
            swept = Instant::now();
        }
        std::thread::park_timeout(TICK);
    }
    // Before the imports, whose closing may wait for the program's streams and hold this up.
    drop(tools);
}

/// After a failure, takes the leader's place for one wait of this rank's stream: poisons the output,
/// and then lets the stream go on. Returns whether there was such a wait.
fn poison_next(
    device: &Device,
    page: &SyncPage,
    leader: usize,
    (stream, end): &(Stream, Event),
) -> bool {
    let done = flag(DONE, leader, page.own());
    // In this order, since a stream clears its mark before it lowers the flag.
    if page.flag(done) != 0 || page.flag(page.in_own_slot(MARK)) == 0 {
        return false;
    }
    let [address, len] = [0, 8].map(|word| page.get(page.in_own_slot(UNGUARDED + word)));
    let poison = || -> cuda::Result<bool> {
        // If the proxy stops waiting for this and releases the stream, the step no longer fails, and so
        // writes nothing.
        let mut step = device.spare_step();
        step.abort_flags = [device.status().address(POISONING); 2];
        step.claim = Some(page.address(page.in_own_slot(CLAIM)));
        step.add_poison(address, len as usize);
        // SAFETY: the output is lent until the stream goes on, and after that the step leaves it alone.
        unsafe { device.enqueuer(stream) }.step(&step)?;
        stream.record(end)?;
        Ok(wait::until(Duration::MAX, || {
            device.status().get(POISONING) == 0 || end.is_done() != Ok(false)
        }))
    };
    // A context that takes no more work has no results either.
    let _ = if len > 0 { poison() } else { Ok(true) };
    // Once is enough for all the rounds of a call.
    page.set(page.in_own_slot(UNGUARDED + 8), 0);
    page.set_flag(done, 1);
    true
}
