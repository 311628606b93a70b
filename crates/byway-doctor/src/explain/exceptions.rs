//! Follows the exceptions of a log, and keeps the one that most likely ended the job.

use super::sighting::Sighting;

/// A job that prints this many signs of work after a traceback has caught the exception. Fewer may
/// come from other ranks, or from a buffer that is flushed at the exit.
const WENT_ON: u64 = 5;
/// After one that nobody caught, this many show that the job was started again.
const RESTARTED: u64 = 200;

/// Whose an exception is.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Origin {
    Program,
    /// A sign says what it means.
    Known,
    /// It has a library's words or a launcher's frame, and no sign.
    Library,
}

/// The first exception of the program's own, or of a library, as far as a log has been read.
#[derive(Clone)]
pub(super) struct Exception {
    pub first: Sighting,
    /// The last of those that were raised because of it.
    pub last: Option<Sighting>,
    pub traits: Traits,
    /// How many signs of work have followed it.
    work: u64,
}

/// What the line of an exception shows.
#[derive(Clone, Copy)]
pub(super) struct Traits {
    pub origin: Origin,
    pub rank: Option<u32>,
    pub is_uncaught: bool,
    pub has_frames: bool,
}

impl Exception {
    pub(super) fn was_survived(&self) -> bool {
        self.work
            >= match self.traits {
                Traits { is_uncaught: true, .. } => RESTARTED,
                Traits { has_frames: true, .. } => WENT_ON,
                _ => 1,
            }
    }

    /// Whether one with `traits` is likelier to have ended the job.
    pub(super) fn yields_to(&self, traits: Traits) -> bool {
        let order = |it: Traits| (it.origin == Origin::Program, it.is_uncaught, it.has_frames);
        self.was_survived() || order(traits) > order(self.traits)
    }
}

/// How the next exception stands to the last.
#[derive(Clone, Copy, Default, PartialEq)]
enum Next {
    #[default]
    Separate,
    Chained,
    Ignored,
}

/// The exceptions of one log.
#[derive(Default)]
pub(super) struct Exceptions {
    kept: Option<Exception>,
    /// The rank of the last exception, and whether its chain began with the one that is kept.
    previous: Option<(Option<u32>, bool)>,
    next: Next,
}

impl Exceptions {
    pub(super) fn note_work(&mut self) {
        self.kept.iter_mut().for_each(|kept| kept.work += 1);
    }

    pub(super) fn note_finish(&mut self) {
        self.kept.iter_mut().for_each(|kept| kept.work += WENT_ON);
    }

    pub(super) fn note_chain(&mut self) {
        self.next = Next::Chained;
    }

    pub(super) fn note_ignoring(&mut self) {
        self.next = Next::Ignored;
    }

    pub(super) fn note(&mut self, traits: Traits, sighting: impl FnOnce() -> Sighting) {
        let same_rank = self.previous.filter(|&(rank, _)| rank == traits.rank);
        let is_of_kept = match (std::mem::take(&mut self.next), same_rank) {
            (Next::Ignored, _) => false,
            (Next::Chained, Some((_, is_of_kept))) => {
                if let Some(kept) = self.kept.as_mut().filter(|_| is_of_kept) {
                    kept.last = (traits.origin == Origin::Program).then(sighting);
                }
                is_of_kept
            }
            _ => {
                let is_better = traits.origin != Origin::Known
                    && self.kept.as_ref().is_none_or(|kept| kept.yields_to(traits));
                if is_better {
                    self.kept = Some(Exception { first: sighting(), last: None, traits, work: 0 });
                }
                is_better
            }
        };
        self.previous = Some((traits.rank, is_of_kept));
    }

    pub(super) fn into_likeliest(self) -> Option<Exception> {
        self.kept
    }
}
