//! The objects of one kind that the program has made, by their handles.

use std::marker::PhantomData;
use std::sync::LazyLock;

use byway_mpi_core::{Class, Error, Result, ensure};
use byway_sys::os::Lock;

use crate::abi::{FIRST_NUMBER, Handle, NUMBER_BITS};

/// The low bits of a handle's number are its slot's. The others count the slot's uses, so that a handle which
/// has been freed is most likely refused.
const SLOT_BITS: u32 = 22;
const SLOTS: u32 = 1 << SLOT_BITS;

struct Slot<T> {
    number: u32,
    value: Option<T>,
}

struct Slots<T> {
    all: Vec<Slot<T>>,
    free: Vec<usize>,
}

/// Nothing may call byway, or drop what does, while it is within a table: the inner lock would be slow.
pub struct Table<H, T> {
    slots: LazyLock<Lock<Slots<T>>>,
    /// Of the error for a bad handle.
    class: Class,
    handle: PhantomData<H>,
}

impl<T> Slots<T> {
    #[inline(always)]
    fn find(&mut self, number: u32) -> Option<(usize, &mut Slot<T>)> {
        let at = (number % SLOTS).wrapping_sub(FIRST_NUMBER) as usize;
        Some((at, self.all.get_mut(at).filter(|slot| slot.number == number)?))
    }
}

impl<H: Handle, T> Table<H, T> {
    pub const fn new(class: Class) -> Self {
        let slots =
            LazyLock::new((|| Lock::new(Slots { all: Vec::new(), free: Vec::new() })) as fn() -> _);
        Self { slots, class, handle: PhantomData }
    }

    #[inline(always)]
    pub fn insert(&self, value: T) -> Result<H> {
        self.occupy(|slot| *slot = Some(value))
    }

    /// Makes the value where it is to stay, which spares it a copy.
    #[inline(always)]
    pub fn insert_with(&self, set_up: impl FnOnce(&mut T)) -> Result<H>
    where
        T: Default,
    {
        self.occupy(|slot| set_up(slot.get_or_insert_default()))
    }

    #[inline(always)]
    fn occupy(&self, fill: impl FnOnce(&mut Option<T>)) -> Result<H> {
        let slots = &mut *self.slots.lock();
        let at = slots.free.pop().unwrap_or(slots.all.len());
        if at == slots.all.len() {
            let number = at as u32 + FIRST_NUMBER;
            ensure!(
                number < SLOTS,
                NoMem,
                "{at} of one kind of object can exist at once, and that is so for each {}",
                H::NOUN
            );
            slots.all.push(Slot { number, value: None });
        }
        fill(&mut slots.all[at].value);
        Ok(H::numbered(slots.all[at].number))
    }

    #[inline(always)]
    pub fn with<R>(&self, handle: H, work: impl FnOnce(&mut T) -> R) -> Result<R> {
        let mut slots = self.slots.lock();
        let value = slots.find(handle.number()).and_then(|(_, slot)| slot.value.as_mut());
        value.map(work).ok_or_else(|| self.refusal(handle))
    }

    pub fn get(&self, handle: H) -> Result<T>
    where
        T: Clone,
    {
        self.with(handle, |value| value.clone())
    }

    #[inline(always)]
    pub fn remove(&self, handle: H) -> Result<T> {
        self.vacate(handle, |value| value.take().expect("it was found"))
    }

    /// Removes a value that holds nothing of byway's.
    #[inline(always)]
    pub fn discard(&self, handle: H) -> Result {
        self.vacate(handle, |value| *value = None)
    }

    #[inline(always)]
    fn vacate<R>(&self, handle: H, empty: impl FnOnce(&mut Option<T>) -> R) -> Result<R> {
        let slots = &mut *self.slots.lock();
        let Some((at, slot)) = slots.find(handle.number()).filter(|it| it.1.value.is_some()) else {
            return Err(self.refusal(handle));
        };
        slot.number = (slot.number + SLOTS) % (1 << NUMBER_BITS);
        let value = empty(&mut slot.value);
        slots.free.push(at);
        Ok(value)
    }

    #[cold]
    fn refusal(&self, handle: H) -> Error {
        let (noun, bits) = (H::NOUN, handle.bits());
        self.class.because(match bits >> 30 {
            0 if bits << (32 - NUMBER_BITS) == 0 => format!("the {noun} is null"),
            1 if (bits ^ H::PREFIX) << 2 >> (NUMBER_BITS + 2) == 0 => {
                format!("this cannot be done to a predefined {noun}")
            }
            _ => format!("{bits:#x} names no {noun}, or one that has been freed"),
        })
    }
}
