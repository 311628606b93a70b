//! What follows a failure: the verdict is set, other ranks' kernels let go of this rank's buffers, and
//! the streams are released.

use std::io::Write;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use super::Core;
use super::board::{self, Board, CLAIM, DONE, MARK, READY, seat};
use super::pair::Pair;
use super::parley::poll;
use super::track::{self, COLLECTIVES, SPOILING, VERDICT};
use crate::clock::Instant;
use crate::collectives::Signature;
use crate::error::{Error, ErrorKind, Result};

/// How long another rank has to say why it set the verdict.
const NOTICE: Duration = Duration::from_secs(2);
/// How long a kernel that has begun may take, and one of a process that has died.
const GRACE: [Duration; 2] = [Duration::from_secs(5), Duration::from_millis(200)];
/// How long the valet has to spoil an output. A program's `cudaFree` would hold it up for ever.
const SPOIL: Duration = Duration::from_secs(2);
/// After a failure, all of that and the streams' own work have this long.
pub(super) const PATIENCE: Duration = Duration::from_secs(15);

impl Core {
    /// Fails the group on every member. Returns the error that it has, which may be an earlier one.
    pub(crate) fn fail(&self, error: Error) -> Error {
        let mut engine = self.shared.lock();
        engine.fail_group(self.id, error.clone());
        self.summon_steward();
        engine.check_collectives(self.id).err().unwrap_or(error)
    }

    fn has_verdict(&self) -> bool {
        self.desk.get(VERDICT) != 0
            || self.board().is_some_and(|it| it.circle.page.get(board::VERDICT) != 0)
    }

    /// Why the group has failed, if that is known.
    pub(super) fn diagnose(&self) -> Option<Error> {
        let known = self.shared.peek().check_collectives(self.id).err();
        known.or_else(|| {
            self.has_verdict().then(|| self.disagreement())?.map(|error| self.fail(error))
        })
    }

    /// Fails if any kernel of the group has seen a verdict, or is going to.
    pub(crate) fn check(&self) -> Result<()> {
        let mut failure = None;
        let explained = poll(NOTICE, || {
            let failed = self.has_verdict();
            failure = self.diagnose();
            failure.is_some() || !failed
        });
        if !explained {
            failure = Some(self.fail(self.unexplained()));
        }
        failure.map_or(Ok(()), Err)
    }

    /// A verdict has come without a notice. A graph that outlives its group sets one.
    fn unexplained(&self) -> Error {
        let has_left = |board: &Board| {
            board.others().find(|&it| board.circle.page.get(seat(it) + board::LEFT) == board::GONE)
        };
        let text = "another rank of this host has failed the group's streams, and has not said why";
        match self.board().and_then(has_left) {
            Some(member) => dropped(self.roll.members[member].rank),
            None => Error::new(ErrorKind::Aborted, text),
        }
    }

    /// What a kernel has found.
    fn disagreement(&self) -> Option<Error> {
        let track = (0..self.tracks.len()).find(|&it| self.desk.get(track::evidence(it)) != 0)?;
        let [member, words @ ..]: [u64; 7] =
            std::array::from_fn(|at| self.desk.get(track::evidence(track) + 8 * at));
        let [own, peer] = [self.roll.own, member as usize - 1].map(|at| self.roll.members[at].rank);
        let [what, count, len, their_what, their_count, their_len] = words;
        let [ours, theirs] = [[what, count], [their_what, their_count]].map(Signature::of_stamp);
        let text = match (ours, theirs) {
            _ if track != COLLECTIVES => format!(
                "the ranks disagree on a message on a stream: rank {peer} sends {their_len} bytes with tag {their_what}, and rank {own} receives {len} bytes with tag {what}"
            ),
            _ if their_len == board::GONE => return Some(dropped(peer)),
            (Some(ours), Some(theirs)) if ours == theirs => {
                ours.miscount([peer, own], [their_len, len].map(|it| it as usize))
            }
            (Some(ours), Some(theirs)) => format!(
                "the ranks disagree on a collective: rank {own} called {ours}, and rank {peer} called {theirs}"
            ),
            _ => format!(
                "rank {peer} has described its collective in a way that rank {own} cannot read"
            ),
        };
        Some(Error::new(ErrorKind::Mismatch, text).about(peer))
    }

    /// Waits until no kernel that began before the verdict can write to this rank's buffers.
    fn outwait(&self, board: &Board, members: impl Iterator<Item = usize>) {
        for member in members {
            let (began, rank) = (Instant::now(), self.roll.members[member].rank);
            let is_dead = || self.shared.peek().check_present(rank).is_err();
            poll(GRACE[0], || {
                board.circle.page.get(seat(member) + CLAIM) == 0
                    || (began.elapsed() > GRACE[1] && is_dead())
            });
        }
    }

    fn release_pairs(&self) {
        for pair in self.open_pairs().iter() {
            Pair::slots()
                .for_each(|(sends, slot)| pair.circle.page.release(pair.awaited(sends, slot)));
        }
    }

    /// Straight to standard error, since nothing that is queued will be written any more.
    fn end_the_process(&self) -> ! {
        let own = self.roll.members[self.roll.own].rank;
        let why = self.diagnose().map_or_else(String::new, |error| format!("{error}. "));
        let line = format!(
            "byway: {why}The GPU driver is too busy to mark the outputs of rank {own} as failed, so it exits rather than go on with wrong values.\n"
        );
        let _ = std::io::stderr().write_all(line.as_bytes());
        byway_sys::os::exit_now(1)
    }

    /// Once the valet can no longer spoil anything.
    fn release_board(&self, board: &Board) {
        let (page, own) = (&board.circle.page, board.circle.own);
        self.desk.set(SPOILING, 0);
        self.outwait(board, board.leader().map(|_| own).into_iter());
        for kind in [READY, DONE] {
            board.others().for_each(|from| page.release(Board::flag(kind, from, own)));
        }
    }
}

fn dropped(rank: usize) -> Error {
    Error::new(ErrorKind::Aborted, format!("rank {rank} dropped the group")).about(rank)
}

#[derive(Clone, Copy, Default)]
enum Stage {
    #[default]
    Sound,
    /// There has been a verdict since then, and no reason for it.
    Suspect(Instant),
    /// The valet is releasing a follower wait by wait, and was last seen to keep up then.
    Spoiling(Instant),
    Released,
}

/// The steward's part.
#[derive(Default)]
pub(super) struct Release(Stage);

impl Release {
    pub(super) fn tend(&mut self, core: &Core) {
        let (now, failed) = (Instant::now(), core.diagnose().is_some());
        // A world that has closed is no reason to spoil what the peers are just finishing.
        if !failed || (core.shared.peek().is_closed() && !core.is_busy()) {
            match self.0 {
                Stage::Sound if core.has_verdict() => self.0 = Stage::Suspect(now),
                Stage::Suspect(since) if now - since > NOTICE => {
                    drop(core.fail(core.unexplained()))
                }
                _ => {}
            }
            return;
        }
        if let (Some(fatal), Some(error)) = (core.fatal, core.diagnose())
            && (core.is_busy() || core.is_captured.load(SeqCst))
        {
            fatal(&error);
        }
        core.desk.set(VERDICT, 1);
        let Some(board) = core.board() else { return core.release_pairs() };
        let (page, mark) = (&board.circle.page, seat(board.circle.own) + MARK);
        page.set(board::VERDICT, 1);
        core.release_pairs();
        if let Stage::Sound | Stage::Suspect(_) = self.0 {
            core.outwait(board, board.other_workers());
            self.0 = Stage::Spoiling(Instant::now());
            core.desk.set(SPOILING, board.leader().is_some().into());
            core.alert_valet();
        }
        match self.0 {
            Stage::Spoiling(since) if board.leader().is_none() || now - since > SPOIL => {
                if core.guarded && board.leader().is_some() {
                    core.end_the_process();
                }
                core.release_board(board);
                self.0 = Stage::Released;
            }
            Stage::Spoiling(_) if page.is_fresh(mark) || page.flag(mark) == 0 => {
                self.0 = Stage::Spoiling(now)
            }
            _ => {}
        }
    }

    /// Nothing will tend the streams any more.
    pub(super) fn close(mut self, core: &Core) {
        if core.is_busy() {
            self.tend(core);
        }
        core.desk.set(VERDICT, 1);
        core.release_pairs();
        // A graph that has been launched but has not begun would still say that this rank is ready.
        if let Some(board) = core.board() {
            board.circle.page.set(seat(board.circle.own) + board::LEFT, board::GONE);
            core.outwait(board, board.other_workers());
            core.release_board(board);
        }
    }
}
