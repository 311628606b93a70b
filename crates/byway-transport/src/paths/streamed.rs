//! The mover of a wire: parts go as `Data` frames, read from one user's buffer and into the other's.

use byway_proto::Malformed;
use byway_proto::frame::{MoveId, Side};

use super::{Job, Mover, MoverContext, Origin};

/// The moves that are arriving.
#[derive(Default)]
pub(crate) struct Streamed(Vec<MoveId>);

impl Mover for Streamed {
    fn receive(&mut self, job: Job, cx: &mut MoverContext) {
        cx.receive_data(job.id, 0, job.region);
        cx.start(&job, &());
        self.0.push(job.id);
    }

    fn send(&mut self, job: Job, _note: &[u8], cx: &mut MoverContext) -> Result<(), Malformed> {
        if job.region.gpu().is_some() {
            return Err(Malformed("it asked for GPU memory over a host path"));
        }
        cx.send_data(job.id, 0, job.region);
        Ok(())
    }

    fn data_received(&mut self, id: MoveId, cx: &mut MoverContext) {
        self.0.extract_if(.., |it| *it == id).for_each(|id| cx.landed(id, Origin::Handed));
    }

    fn stop(&mut self, side: Side, message: u64, _cx: &mut MoverContext) {
        self.0.retain(|id| side == Side::Sender || id.message != message);
    }
}
