//! The bytes of one call, for the counters.

use byway_engine::GroupHandle;
use byway_proto::frame::Side;
use byway_transport::paths::Path;
use smallvec::SmallVec;

/// The member, the path, whether they are sent, and how many.
#[derive(Default)]
pub(super) struct Traffic(SmallVec<[(usize, Path, bool, usize); 8]>);

impl Traffic {
    pub(super) fn add(&mut self, member: usize, path: Path, sent: bool, len: usize) {
        match self.0.iter_mut().find(|it| (it.0, it.1, it.2) == (member, path, sent)) {
            Some(known) => known.3 += len,
            None => self.0.push((member, path, sent, len)),
        }
    }

    pub(super) fn count(self, group: &GroupHandle) {
        let mut engine = group.engine().peek();
        for (member, path, sent, len) in self.0 {
            engine.pair(group.rank_of(member)).count(
                path,
                if sent { Side::Sender } else { Side::Receiver },
                len,
            );
        }
    }
}
