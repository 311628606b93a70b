//! The program's files of device code, each of which needs a copy of the heap's state.

use std::sync::Mutex;

use byway::heap::{State, misuse};
use byway_base::thread::Locked;

use crate::entry::export;

type Install = unsafe extern "C" fn(*const u8);

/// Each with whether it has the state.
static MODULES: Mutex<Vec<(Install, bool)>> = Mutex::new(Vec::new());

/// Gives the state to those that lack it, or for `None` takes it from all. The heap's context is current.
pub fn update(state: Option<State>) {
    let blank = [0; size_of::<State>()];
    let bytes = state.as_ref().map_or(blank.as_ptr(), |it| std::ptr::from_ref(it).cast());
    for (install, has_it) in MODULES.locked().iter_mut().filter(|it| it.1 != state.is_some()) {
        // SAFETY: it reads as many bytes as it has said, and removes itself before it is unloaded.
        unsafe { install(bytes) };
        *has_it = state.is_some();
    }
}

/// Whatever they have is of a heap that is gone.
pub fn forget() {
    MODULES.locked().iter_mut().for_each(|it| it.1 = false);
}

export! {
    fn byway_nvshmem_add_module(install: Install, len: usize) {
        if len != size_of::<State>() {
            return Err(misuse("this program was compiled with the nvshmem.h of another byway; compile it again"));
        }
        MODULES.locked().push((install, false));
        Ok(())
    }

    fn byway_nvshmem_remove_module(install: Install) {
        MODULES.locked().retain(|it| !std::ptr::fn_addr_eq(it.0, install));
        Ok(())
    }
}
