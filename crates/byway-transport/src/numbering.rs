//! The numbers by which users know the ranks.
//!
//! The transport and the engine know a rank by its index in the table of addresses, which never changes and is
//! never used again. In a world that was started whole, that is also the number which is shown. Once a
//! membership has been formed from handles, each process has indices of its own, and what is shown is the place
//! in that membership, on which all agree. An endpoint that admits strangers is its only member, and each process
//! is shown by the number that it has given itself.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, OnceLock};

use byway_base::thread::Locked;

/// Its clones are the same numbering.
#[derive(Clone, Default)]
pub struct Numbering(Arc<OnceLock<Mutex<Membership>>>);

struct Membership {
    /// By place.
    indices: Arc<[usize]>,
    places: HashMap<usize, usize>,
    admits_strangers: bool,
}

impl Numbering {
    /// The number for errors, routes and reports. One that has been left out gets a number past the members'.
    pub fn shown(&self, index: usize) -> usize {
        let Some(membership) = self.0.get().map(Locked::locked) else { return index };
        membership.places.get(&index).copied().unwrap_or(membership.indices.len() + index)
    }

    /// The members' indices, by place. `None` until a membership has been formed.
    pub fn members(&self) -> Option<Arc<[usize]>> {
        self.0.get().map(|it| it.locked().indices.clone())
    }

    pub fn admits_strangers(&self) -> bool {
        self.0.get().is_some_and(|it| it.locked().admits_strangers)
    }

    pub(crate) fn set_alone(&self, own: usize, number: usize) {
        let (indices, places) = ([own].into(), [(own, number)].into());
        self.replace(Membership { indices, places, admits_strangers: true });
    }

    pub(crate) fn name(&self, index: usize, number: usize) {
        self.0.get().into_iter().for_each(|it| _ = it.locked().places.insert(index, number));
    }

    pub(crate) fn set(&self, indices: Arc<[usize]>) {
        let places = indices.iter().enumerate().map(|(place, &index)| (index, place)).collect();
        self.replace(Membership { indices, places, admits_strangers: false });
    }

    fn replace(&self, membership: Membership) {
        if let Err(new) = self.0.set(Mutex::new(membership)) {
            std::mem::swap(&mut *self.0.get().expect("it is set").locked(), &mut *new.locked());
        }
    }
}
