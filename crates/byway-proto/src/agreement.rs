//! How some ranks tell each other their ids for a new group, without a collective.
//!
//! Each member sends its id to the first, which answers with all of them or with why it cannot. Attempts that failed
//! may have left messages behind. So a member's latest id counts, one that stops waiting withdraws its id, and a member
//! takes only an answer that repeats its own.

use serde::{Deserialize, Serialize};

/// In place of an id: the member has stopped waiting, or was never heard.
pub const ABSENT: u32 = u32::MAX;

/// What the first member tells the others. `E` is an error.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Answer<E> {
    ids: Vec<u32>,
    failure: Option<E>,
}

impl<E> Answer<E> {
    /// The places of the members that are to be told.
    pub fn addressees(&self) -> impl Iterator<Item = usize> {
        (1..self.ids.len()).filter(|&place| self.ids[place] != ABSENT)
    }

    /// Whether it is for this attempt of the member at `place` among `size`, and not for an earlier one.
    pub fn is_for(&self, place: usize, size: usize, id: u32) -> bool {
        self.ids.len() == size && self.ids[place] == id
    }

    /// Every member's id, or why there is no group.
    pub fn into_result(self) -> Result<Vec<u32>, E> {
        self.failure.map_or(Ok(self.ids), Err)
    }
}

/// The first member's side.
pub struct Leader<E> {
    size: usize,
    answer: Answer<E>,
}

impl<E> Leader<E> {
    /// `id` is its own.
    pub fn new(size: usize, id: u32) -> Self {
        Self { size, answer: Answer { ids: vec![id], failure: None } }
    }

    /// The place of the member whose next message it needs. `None` once it has its answer.
    pub fn awaited(&self) -> Option<usize> {
        Some(self.answer.ids.len()).filter(|&place| place < self.size)
    }

    /// That member has sent this, and `has_more` if another of its messages has come too.
    pub fn on_id(&mut self, id: u32, has_more: bool) {
        self.answer.ids.extend((id != ABSENT && !has_more).then_some(id));
    }

    /// That member is dead or late.
    pub fn on_silence(&mut self, error: E) {
        self.answer.failure.get_or_insert(error);
        self.answer.ids.push(ABSENT);
    }

    /// It is whole once nobody is awaited.
    pub fn into_answer(self) -> Answer<E> {
        self.answer
    }
}
