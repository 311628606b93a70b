//! What follows a failure: the abort flags are set, other ranks' kernels let go of this rank's buffers,
//! and its streams are released, to kernels that poison their outputs.

use std::time::Duration;

use byway_base::clock::Instant;
use byway_base::wait;

use super::Core;
use super::diagnosis::{self, NOTICE};
use super::sync_page::{self, CLAIM, DONE, GONE, READY, flag, slot};
use crate::device::ABORT;

/// How long a kernel that has begun may take, and one of a process that has died.
const GRACE: [Duration; 2] = [Duration::from_secs(5), Duration::from_millis(200)];
/// After a failure, all of that and the streams' own work have this long.
pub(super) const RELEASE_TIME: Duration = Duration::from_secs(15);

/// How far the proxy has got with it.
#[derive(Clone, Copy, Default)]
pub(super) enum Release {
    #[default]
    Healthy,
    /// An abort flag has been set since then, and no reason is known.
    Suspect(Instant),
    Released,
}

impl Release {
    pub(super) fn tick(&mut self, core: &Core, now: Instant) {
        // A world that has closed is no reason to poison what the peers are just finishing.
        let is_idle_and_closed = || core.group().engine().peek().is_closed() && !core.is_busy();
        let Some(error) = core.diagnose().filter(|_| !is_idle_and_closed()) else {
            match *self {
                Self::Healthy if diagnosis::has_abort_flag(&core.device, core.shared_page()) => {
                    *self = Self::Suspect(now)
                }
                Self::Suspect(since) if now - since > NOTICE => {
                    drop(core.fail(diagnosis::unexplained(&core.device, core.local())))
                }
                _ => {}
            }
            return;
        };
        if let Some(fatal) =
            core.options.fatal.filter(|_| core.is_busy() || core.sequences.has_captured())
        {
            fatal(&error);
        }
        core.device.status().set(ABORT, 1);
        core.shared_page().into_iter().for_each(|page| page.set(sync_page::ABORT, 1));
        release_pairs(core);
        if !matches!(std::mem::replace(self, Self::Released), Self::Released) {
            release_direct(core);
        }
    }

    /// Nothing will watch the streams any more.
    pub(super) fn close(mut self, core: &Core) {
        if core.is_busy() {
            self.tick(core, Instant::now());
        }
        // A graph that has been launched but has not begun would still say that this rank is ready.
        if let Some(local) = core.local() {
            let own = local.departures().filter(|it| it.0 == core.group().own());
            own.for_each(|(_, word)| local.page().set(word, GONE));
        }
        core.device.status().set(ABORT, 1);
        release_pairs(core);
        release_direct(core);
    }
}

fn release_pairs(core: &Core) {
    super::doorbells::release(&core.device);
    for (pair, sends, slot) in core.pairs.slots() {
        pair.page().release(pair.awaited(sends, slot));
    }
}

/// It first waits until no other rank's kernel that began before the abort flag can write to this rank's buffers.
fn release_direct(core: &Core) {
    let Some(page) = core.sync_page() else { return };
    for member in page.other_workers() {
        let began = Instant::now();
        let is_dead = || began.elapsed() > GRACE[1] && core.group().check_present(member).is_err();
        wait::until(GRACE[0], || page.get(slot(member) + CLAIM) == 0 || is_dead());
    }
    for kind in [READY, DONE] {
        page.others().for_each(|from| page.release(flag(kind, from, page.own())));
    }
}
