//! `MPI_Status`.

use std::ffi::c_int;

use byway_mpi_core::{self as mpi, Peer, Result};

use super::constants::{MPI_ANY_SOURCE, MPI_ANY_TAG};
use super::meanings::rank_of;
use super::pointers::Out;

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Status {
    /// The low half of the length in bytes.
    count_lo: u32,
    /// Its high half, shifted left past whether the operation was cancelled.
    count_hi_and_cancelled: u32,
    source: c_int,
    tag: c_int,
    error: c_int,
}

/// Fortran's forms of `MPI_STATUS_IGNORE`, which only its bindings would set.
#[unsafe(no_mangle)]
static MPI_F_STATUS_IGNORE: usize = 0;
#[unsafe(no_mangle)]
static MPI_F_STATUSES_IGNORE: usize = 0;

impl Status {
    pub const EMPTY: Self = Self {
        count_lo: 0,
        count_hi_and_cancelled: 0,
        source: MPI_ANY_SOURCE,
        tag: MPI_ANY_TAG,
        error: 0,
    };

    pub fn size(self) -> usize {
        (self.count_hi_and_cancelled as usize >> 1) << 32 | self.count_lo as usize
    }

    pub fn is_cancelled(self) -> bool {
        self.count_hi_and_cancelled & 1 == 1
    }

    #[inline(always)]
    pub fn with(self, size: usize, is_cancelled: bool) -> Self {
        let count_hi_and_cancelled = ((size >> 32) as u32) << 1 | u32::from(is_cancelled);
        Self { count_lo: size as u32, count_hi_and_cancelled, ..self }
    }

    pub fn source(self) -> c_int {
        self.source
    }

    pub fn tag(self) -> c_int {
        self.tag
    }

    pub fn error(self) -> c_int {
        self.error
    }

    pub fn with_source(self, source: c_int) -> Self {
        Self { source, ..self }
    }

    pub fn with_tag(self, tag: c_int) -> Self {
        Self { tag, ..self }
    }

    pub fn with_error(self, error: c_int) -> Self {
        Self { error, ..self }
    }

    pub fn to_fortran(self) -> [c_int; 5] {
        [
            self.count_lo as c_int,
            self.count_hi_and_cancelled as c_int,
            self.source,
            self.tag,
            self.error,
        ]
    }

    pub fn from_fortran([low, high, source, tag, error]: [c_int; 5]) -> Self {
        Self { count_lo: low as u32, count_hi_and_cancelled: high as u32, source, tag, error }
    }
}

impl Out<Status> {
    /// As the standard says, it leaves the error alone.
    #[inline(always)]
    pub fn report(self, status: mpi::Status) -> Result {
        self.change(|old| {
            let (source, tag) =
                (rank_of(status.source), status.tag.map_or(MPI_ANY_TAG, |it| it as c_int));
            Status { source, tag, ..old.with(status.len, status.is_cancelled) }
        })
    }

    /// Reports a receive. One that was too short has its message's source and tag, and no bytes.
    #[inline(always)]
    pub fn report_outcome(self, outcome: Result<mpi::Status>) -> Result {
        outcome.and_then(|status| self.report(status)).inspect_err(|error| {
            if let Some((source, tag)) = error.truncated() {
                let _ = self.report(mpi::Status {
                    source: Peer::Rank(source),
                    tag: Some(tag),
                    ..mpi::Status::EMPTY
                });
            }
        })
    }

    /// Unless it is ignored.
    #[inline(always)]
    pub fn change(self, change: impl FnOnce(Status) -> Status) -> Result {
        if self.is_ignored() { Ok(()) } else { self.set(change(self.get()?)) }
    }
}
