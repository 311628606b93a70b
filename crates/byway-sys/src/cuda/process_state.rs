//! What every copy of byway in a process must agree on.
//!
//! A process can hold several copies: the Python module, `libnccl.so.2`, NVSHMEM's library, and one that
//! is linked into a Rust program. They all use the one CUDA driver, in which one's free can wait for
//! another's stream. So each has an ELF note that leads to a pointer, and all those pointers are made
//! to lead to the same [`ProcessState`].

use std::ffi::{c_int, c_void};
use std::sync::LazyLock;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, AtomicU64};

/// Copies of other versions share it too, so a change to its layout needs another `NOTE`.
#[derive(Default)]
#[repr(C)]
pub struct ProcessState {
    /// A copy is stuck. Calls that synchronise wait for other contexts too.
    pub(super) is_wedged: AtomicBool,
    /// The word by which frees and enqueued work exclude each other.
    pub free_gate: AtomicU32,
    /// How many reasons there are to free nothing.
    pub free_holds: AtomicU32,
    /// By GPU: the word by which threads take turns at launching.
    pub launch_locks: [AtomicU64; 32],
    stream_checks: [AtomicPtr<c_void>; 32],
}

/// Says whether a stream may be parked in one copy's work.
pub type StreamCheck = extern "C" fn() -> bool;

/// The lengths of the name and of the content, the type, and the name.
const NOTE: [u32; 5] = [6, 4, 1, u32::from_ne_bytes(*b"bywa"), u32::from_ne_bytes(*b"y\0\0\0")];

// The note's content is the distance from there to the pointer.
std::arch::global_asm!(
    ".pushsection .note.byway, \"a\", %note",
    ".balign 4",
    ".long {}, {}, {}, {}, {}, byway_process_state - .",
    ".popsection",
    ".pushsection .bss.byway_process_state, \"aw\", %nobits",
    ".balign 8",
    ".globl byway_process_state",
    ".hidden byway_process_state",
    "byway_process_state: .zero 8",
    ".popsection",
    const NOTE[0], const NOTE[1], const NOTE[2], const NOTE[3], const NOTE[4],
);

unsafe extern "C" {
    safe static byway_process_state: AtomicPtr<ProcessState>;
}

impl ProcessState {
    /// The process's.
    pub fn get() -> &'static Self {
        static STATE: LazyLock<&ProcessState> = LazyLock::new(|| {
            let mut state: *mut ProcessState = Box::leak(Box::default());
            // SAFETY: `adopt` takes such a pointer.
            unsafe { libc::dl_iterate_phdr(Some(adopt), (&raw mut state).cast()) };
            byway_process_state.store(state, SeqCst);
            // SAFETY: some copy has leaked it.
            unsafe { &*state }
        });
        *STATE
    }

    /// Has `check` asked by [`are_streams_parked`](Self::are_streams_parked), or no longer.
    pub fn set_stream_check(&self, check: StreamCheck, is_asked: bool) {
        let mut change = [std::ptr::null_mut(), check as *mut c_void];
        change.rotate_left(usize::from(!is_asked));
        let swap = |slot: &&AtomicPtr<_>| {
            slot.compare_exchange(change[0], change[1], SeqCst, SeqCst).is_ok()
        };
        self.stream_checks.iter().find(swap).expect("a process has at most 32 copies of byway");
    }

    /// Whether any copy says so.
    pub fn are_streams_parked(&self) -> bool {
        self.stream_checks.iter().any(|slot| {
            // SAFETY: a slot holds null or such a function.
            let check: Option<StreamCheck> = unsafe { std::mem::transmute(slot.load(SeqCst)) };
            check.is_some_and(|check| check())
        })
    }
}

/// If a loaded object has the note, sets its pointer to the state, or the state to its pointer if that
/// is set. Objects are visited in the order of their loading, so all copies meet at the first.
unsafe extern "C" fn adopt(object: *mut libc::dl_phdr_info, _: usize, state: *mut c_void) -> c_int {
    // SAFETY: the loader describes an object that stays loaded during this call, and whose notes are
    // mapped as whole words. A note with this name and type leads to such a pointer.
    unsafe {
        let (object, state) = (&*object, &mut *state.cast::<*mut ProcessState>());
        let segments = std::slice::from_raw_parts(object.dlpi_phdr, object.dlpi_phnum.into());
        for segment in segments.iter().filter(|it| it.p_type == libc::PT_NOTE && it.p_align >= 4) {
            let start = object.dlpi_addr.wrapping_add(segment.p_vaddr) as *const u32;
            let words = std::slice::from_raw_parts(start, segment.p_memsz as usize / 4);
            if let Some([.., distance]) = words.array_windows::<6>().find(|it| it[..5] == NOTE) {
                let at = (std::ptr::from_ref(distance) as usize)
                    .wrapping_add_signed(*distance as i32 as isize);
                let pointer = &*(at as *const AtomicPtr<ProcessState>);
                let set = pointer.compare_exchange(std::ptr::null_mut(), *state, SeqCst, SeqCst);
                *state = set.err().unwrap_or(*state);
                return 1;
            }
        }
    }
    0
}
