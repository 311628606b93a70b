//! Calls a connection's movers, and reads `Data` frames to where they want them.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::fence;

use byway_proto::Malformed;
use byway_proto::frame::{Header, Side};
use byway_proto::route::Fault;

use super::Connection;
use super::wire::Hangup;
use crate::paths::{
    Activity, Event, Hold, Job, Landing, Loss, Mover, MoverContext, Path, PathSet, Rails,
};

const NO_MOVER: Malformed = Malformed("it used a path that the pair does not have");

impl Connection {
    /// Calls a mover, if the pair has it.
    #[inline]
    fn call<T>(
        &mut self,
        path: Path,
        call: impl FnOnce(&mut dyn Mover, &mut MoverContext) -> T,
    ) -> Option<T> {
        let mover = self.movers[path as usize].as_deref_mut()?;
        self.active = self.active.with(path);
        Some(call(
            mover,
            &mut MoverContext::new(path, self.rank, &mut self.writer, &mut self.queues),
        ))
    }

    /// The path that a frame names.
    #[inline]
    pub fn path_of(header: &Header) -> Result<Path, Malformed> {
        Path::numbered(header.path()).ok_or(NO_MOVER)
    }

    /// Takes on the receiving half of a move, by a path that the route has.
    pub fn begin_receive(&mut self, path: Path, job: Job) {
        self.call(path, |mover, cx| mover.receive(job, cx))
            .expect("a path is proved only if the pair has it");
    }

    /// Takes on the sending half, with the note that the receiver started it with.
    pub fn begin_send(&mut self, path: Path, job: Job, note: &[u8]) -> Result<(), Malformed> {
        self.call(path, |mover, cx| mover.send(job, note, cx)).ok_or(NO_MOVER)?
    }

    /// A note has come for this rank's `side` of a move.
    pub fn on_note(&mut self, side: Side, header: &Header, note: &[u8]) -> Result<(), Malformed> {
        self.call(Self::path_of(header)?, |mover, cx| mover.note(side, header.move_id(), note, cx))
            .ok_or(NO_MOVER)?
    }

    /// Reads more of the body of a `Data` frame, of which it has `got` some. That of a move which has been
    /// stopped goes nowhere.
    pub fn read_data(&mut self, header: &Header, got: usize) -> Result<usize, Hangup> {
        let (path, id, left) = (Self::path_of(header)?, header.move_id(), header.body_len() - got);
        let Some(at) = self.queues.landings.iter().position(|it| (it.path, it.id) == (path, id))
        else {
            return self.read(&mut [0; 16 << 10][..left.min(16 << 10)]);
        };
        let Landing { offset, mut region, .. } = self.queues.landings[at];
        if header.value().checked_add(got as u64) != Some(offset) || left > region.len() {
            return Err(Malformed("data lies outside its buffer").into());
        }
        let read = self.read(&mut region.bytes_mut()[..left])?;
        self.queues.landings[at] = Landing {
            path,
            id,
            offset: offset + read as u64,
            region: region.part(read, usize::MAX),
        };
        if read == region.len() {
            self.queues.landings.remove(at);
            self.call(path, |mover, cx| mover.data_received(id, cx));
        }
        Ok(read)
    }

    /// Has the movers do a bounded amount of work.
    pub fn poll_movers(&mut self) -> Activity {
        let mut activity = Activity::Idle;
        for path in self.active.iter() {
            match self.call(path, |mover, cx| mover.poll(cx)) {
                None | Some(Activity::Idle) => self.active = self.active.without(path),
                Some(found) => activity = activity.max(found),
            }
        }
        activity
    }

    #[inline]
    pub fn next_event(&mut self) -> Option<Event> {
        self.queues.events.pop_front()
    }

    #[inline]
    pub(crate) fn next_loss(&mut self) -> Option<(Path, Loss)> {
        self.queues.losses.pop_front()
    }

    pub fn movers_want_a_tick(&self) -> bool {
        self.queues.wants_tick.contains(&true)
    }

    /// To be called four times a second while they want it.
    pub fn tick_movers(&mut self) {
        let wants = std::mem::take(&mut self.queues.wants_tick);
        for path in
            (0..wants.len() as u8).filter(|&it| wants[usize::from(it)]).filter_map(Path::numbered)
        {
            self.call(path, |mover, cx| mover.tick(cx));
        }
    }

    /// Lets nothing new touch this rank's buffers of an offered message.
    pub fn stop(&mut self, side: Side, message: u64, paths: PathSet) {
        for path in paths.iter() {
            self.call(path, |mover, cx| mover.stop(side, message, cx));
        }
        match side {
            Side::Sender => self.writer.forget(message),
            Side::Receiver => self.queues.landings.retain(|it| it.id.message != message),
        }
    }

    /// What may still touch them.
    pub fn holds(&mut self, side: Side, message: u64, paths: PathSet, peer_gone: bool) -> Hold {
        let holds =
            |path| Some(self.movers[path as usize].as_mut()?.holds(side, message, peer_gone));
        paths.iter().filter_map(holds).max().unwrap_or(Hold::Nothing)
    }

    /// Forgets stopped moves whose GPU copies never ended.
    pub fn abandon(&mut self, side: Side, message: u64) {
        self.movers.iter_mut().flatten().for_each(|mover| mover.abandon(side, message));
    }

    /// Call this before handing back an offered buffer without the receiver's consent.
    pub fn note_taking_back(&self) {
        if let Some(segments) = &self.segments {
            segments.outbound.took_back().store(1, SeqCst);
        }
    }

    /// Whether bytes just fetched from the peer might have been changed by their owner.
    pub fn may_have_taken_back(&self) -> bool {
        fence(SeqCst);
        self.segments.as_ref().is_none_or(|it| it.inbound.took_back().load(Relaxed) != 0)
    }

    /// Why this rank could not open a path's mover, if it could not.
    pub(crate) fn check_mover(&self, path: Path) -> Result<(), Fault> {
        self.unopened
            .iter()
            .find(|(of, _)| *of == path)
            .map_or(Ok(()), |(_, fault)| Err(fault.clone()))
    }

    /// For a proof, which may give it rails or break them.
    pub(crate) fn with_mover(&mut self, path: Path, call: &mut dyn FnMut(&mut dyn Mover)) {
        self.call(path, |mover, _| call(mover));
        self.has_rails = true;
        self.wake_rails();
    }

    pub(crate) fn rails(&mut self) -> impl Iterator<Item = &mut dyn Rails> {
        let movers = if self.has_rails { &mut self.movers[..] } else { &mut [] };
        movers.iter_mut().flatten().filter_map(|mover| mover.rails())
    }

    pub(crate) fn rails_of(&mut self, path: Path) -> Option<&mut dyn Rails> {
        self.movers[path as usize].as_mut()?.rails()
    }

    /// Has the movers and the wire look for rails that have failed.
    pub(crate) fn wake_rails(&mut self) {
        let railed: PathSet =
            PathSet::all().iter().filter(|&it| self.rails_of(it).is_some()).collect();
        self.active = self.active.iter().chain(railed.iter()).collect();
        self.may_have_bytes = true;
    }
}
