//! Another member's failure, in a call that this rank has yet to reach. The calls before it may still end well,
//! as when a rank leaves after its last collective and a quick one has begun the next.

use byway_base::error::Error;

use crate::group::GroupId;
use crate::messenger::{Messenger, Tell};

/// How many ticks of the keepalive those calls get.
const TICKS: u32 = 2;

pub(super) struct Deferred {
    error: Error,
    /// The first call that is known to have failed somewhere.
    number: u64,
    aborts: bool,
    ticks: u32,
}

impl Deferred {
    pub(super) fn new(error: Error) -> Self {
        Self { error, number: u64::MAX, aborts: false, ticks: 0 }
    }

    pub(super) fn add(&mut self, number: u64, aborts: bool) {
        self.aborts |= aborts;
        self.number = self.number.min(number);
    }

    pub(super) fn is_due_at(&self, call: u64) -> bool {
        call >= self.number
    }

    /// Returns whether its time is up.
    pub(super) fn tick(&mut self) -> bool {
        self.ticks += 1;
        self.ticks >= TICKS
    }

    #[cold]
    pub(super) fn apply(self, messenger: &mut Messenger, id: GroupId) {
        messenger.break_group(id, self.error, self.aborts, Tell::Dialled);
    }
}
