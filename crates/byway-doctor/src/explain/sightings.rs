//! What the logs of a job have shown so far.

use super::exceptions::Exception;
use super::sighting::Sighting;
use super::timeouts::Timeouts;
use super::wording::WORDINGS;

pub(super) struct Sightings {
    /// By the number of the wording.
    pub all: Vec<Option<Sighting>>,
    /// The bytes read so far, of all logs.
    pub read: u64,
    pub timeouts: Timeouts,
    exception: Option<Exception>,
    marked: Option<Sighting>,
    went_on: bool,
}

impl Sighting {
    /// Whether it comes before `other` in one log. The order of two logs says nothing of time.
    pub(super) fn precedes(&self, other: &Self) -> bool {
        self.quote.file == other.quote.file && self.place < other.place
    }

    /// Whether `other` is in its line, or later in its log.
    pub(super) fn reaches(&self, other: &Self) -> bool {
        self.quoted.contains(&other.place) || self.precedes(other)
    }
}

impl Default for Sightings {
    fn default() -> Self {
        Self {
            all: vec![None; WORDINGS.all.len()],
            read: 0,
            timeouts: Timeouts::default(),
            exception: None,
            marked: None,
            went_on: false,
        }
    }
}

impl Sightings {
    /// Where one of the catalogue's wordings is.
    pub(super) fn of(&self, wording: &str) -> Option<&Sighting> {
        self.all[WORDINGS.number(wording)].as_ref()
    }

    /// The exception without a sign that most likely ended the job.
    pub(super) fn exception(&self) -> Option<&Exception> {
        self.exception.as_ref()
    }

    /// The first line that is marked as an error, and that no work follows in its log.
    pub(super) fn marked(&self) -> Option<&Sighting> {
        self.marked.as_ref()
    }

    /// Whether some log shows the job at work, or at its end.
    pub(super) fn went_on(&self) -> bool {
        self.went_on
    }

    pub(super) fn end_log(
        &mut self,
        exception: Option<Exception>,
        marked: Option<Sighting>,
        went_on: bool,
    ) {
        let is_likelier = |new: &Exception| {
            self.exception
                .as_ref()
                .is_none_or(|old| !new.was_survived() && old.yields_to(new.traits))
        };
        self.exception = exception.filter(is_likelier).or(self.exception.take());
        self.marked = self.marked.take().or(marked);
        self.went_on |= went_on;
    }
}
