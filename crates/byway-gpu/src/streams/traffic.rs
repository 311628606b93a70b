//! The bytes of one call, for the counters.

use byway_engine::GroupHandle;
use byway_engine::collective::Signature;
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

    /// Without a `collective`, they are the program's messages.
    pub(super) fn count(self, group: &GroupHandle, collective: Option<&Signature>) {
        let mut engine = group.engine().peek();
        collective.into_iter().for_each(|call| engine.note_stream_collective(group.id(), call));
        for (member, path, sent, len) in self.0 {
            let (rank, side) =
                (group.index_of(member), if sent { Side::Sender } else { Side::Receiver });
            engine.pair(rank).count(path, side, len);
            if collective.is_none() {
                engine.note_stream_message(rank, side);
            }
        }
    }
}
