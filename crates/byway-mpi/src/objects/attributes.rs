//! The values that a program caches on objects, and the callbacks that copy and delete them.

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::sync::Mutex;

use byway_base::thread::Locked;
use byway_mpi_core::{Class, Result, ensure};

use super::codes::from_callback;
use crate::abi::{Handle, Keyval, NUMBER_BITS};

/// After the object and the key, both are given the program's state and the value.
pub type CopyFunction =
    Option<unsafe extern "C" fn(c_int, Keyval, u64, u64, *mut u64, *mut c_int) -> c_int>;
/// It is given the value before the state.
pub type DeleteFunction = Option<unsafe extern "C" fn(c_int, Keyval, u64, u64) -> c_int>;

/// `MPI_COMM_DUP_FN` and its like.
#[unsafe(export_name = "MPIR_Dup_fn")]
extern "C" fn duplicate(
    _: c_int,
    _: Keyval,
    _: u64,
    value: u64,
    copy: &mut u64,
    flag: &mut c_int,
) -> c_int {
    (*copy, *flag) = (value, 1);
    0
}

#[derive(Clone, Copy)]
struct Key {
    handle: Keyval,
    /// For the kind of object that it is for.
    noun: &'static str,
    copy: CopyFunction,
    delete: DeleteFunction,
    state: u64,
}

/// The keys that have not been freed, and how many have been made. No number is used twice, since an
/// attribute outlives its key.
static KEYS: Mutex<(BTreeMap<u32, Key>, u32)> = Mutex::new((BTreeMap::new(), 0));

pub fn create_key<H: Handle>(
    copy: CopyFunction,
    delete: DeleteFunction,
    state: u64,
) -> Result<Keyval> {
    let (keys, made) = &mut *KEYS.locked();
    ensure!(
        *made >> NUMBER_BITS == 0,
        NoMem,
        "a process can make {made} attribute keys in its life"
    );
    let handle = Keyval::numbered(*made);
    keys.insert(handle.bits(), Key { handle, noun: H::NOUN, copy, delete, state });
    *made += 1;
    Ok(handle)
}

fn key<H: Handle>(handle: Keyval) -> Result<Key> {
    let key = KEYS.locked().0.get(&handle.bits()).copied().filter(|key| key.noun == H::NOUN);
    key.ok_or_else(|| {
        Class::Keyval.because(format!(
            "{:#x} is no key that the program has for a {}",
            handle.bits(),
            H::NOUN
        ))
    })
}

/// As in MPICH, a key may be freed again through a copy of its handle.
pub fn free_key<H: Handle>(handle: Keyval) -> Result {
    let (made, is_live) = {
        let (keys, made) = &*KEYS.locked();
        (*made, keys.contains_key(&handle.bits()))
    };
    if handle.number() < made && !is_live {
        return Ok(());
    }
    key::<H>(handle).map(|_| _ = KEYS.locked().0.remove(&handle.bits()))
}

/// In the order in which they were set. No lock is held during a callback, which may make any call.
#[derive(Default)]
pub struct Attributes(Mutex<Vec<(Key, u64)>>);

impl Attributes {
    fn find(&self, handle: Keyval) -> Option<(Key, u64)> {
        self.0.locked().iter().find(|it| it.0.handle == handle).copied()
    }

    pub fn get<H: Handle>(&self, handle: Keyval) -> Result<Option<u64>> {
        self.find(handle).map_or_else(|| key::<H>(handle).map(|_| None), |it| Ok(Some(it.1)))
    }

    pub fn set<H: Handle>(&self, object: H, handle: Keyval, value: u64) -> Result {
        let key = self.find(handle).map_or_else(|| key::<H>(handle), |it| Ok(it.0))?;
        self.delete(object, handle).map(|()| self.0.locked().push((key, value)))
    }

    pub fn delete<H: Handle>(&self, object: H, handle: Keyval) -> Result {
        let Some((key, value)) = self.find(handle) else { return key::<H>(handle).map(drop) };
        // SAFETY: the program has given it as this callback.
        let code = key.delete.map_or(0, |delete| unsafe {
            delete(object.bits() as c_int, handle, value, key.state)
        });
        from_callback(code, "callback that deletes an attribute")?;
        self.0.locked().retain(|it| it.0.handle != handle);
        Ok(())
    }

    /// Deletes all, the latest first.
    pub fn clear<H: Handle>(&self, object: H) -> Result {
        let latest = || self.0.locked().last().map(|it| it.0.handle);
        std::iter::from_fn(latest).try_for_each(|handle| self.delete(object, handle))
    }

    /// Gives a duplicate of `object` those that their callbacks copy.
    pub fn copy_to<H: Handle>(&self, object: H, duplicate: &Self) -> Result {
        let all = self.0.locked().clone();
        for (key, value) in all {
            let (mut copied, mut flag) = (0, 0);
            // SAFETY: the program has given it as this callback.
            let code = key.copy.map_or(0, |copy| unsafe {
                copy(object.bits() as c_int, key.handle, key.state, value, &mut copied, &mut flag)
            });
            from_callback(code, "callback that copies an attribute")?;
            duplicate.0.locked().extend((flag != 0).then_some((key, copied)));
        }
        Ok(())
    }
}
