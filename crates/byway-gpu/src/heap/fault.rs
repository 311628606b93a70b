//! The mistakes that a call on the heap can make, worded once for the host and for kernels.

use crate::kernels::heap_layout::{RESERVED, State};
use byway_base::error::{Error, ErrorKind, Result};

const ENDED: &str = " ended the job with status ";

#[derive(Clone, Copy)]
pub(super) enum Fault {
    NoSuchRank(i64),
    /// An address and a length.
    Outside(u64, u64),
    /// An address, and what it should be a multiple of.
    Misaligned(u64, u64),
    NoSuchTeam(i64),
    NoSuchConstant(i64),
    Late,
    Exit(i32),
}

impl Fault {
    /// From the words that a kernel leaves in the status page.
    pub(super) fn of_kernel([kind, first, second]: [u64; 3]) -> Option<Self> {
        Some(match kind {
            0 => return None,
            1 => Self::NoSuchRank(first as i64),
            2 => Self::Outside(first, second),
            3 => Self::Misaligned(first, second),
            4 => Self::NoSuchTeam(first as i64),
            5 => Self::NoSuchConstant(first as i64),
            6 => Self::Late,
            _ => Self::Exit(first as i32),
        })
    }
}

/// The error with which a rank has every rank exit with a status.
pub fn job_ended(rank: usize, status: i32) -> Error {
    Error::new(ErrorKind::Aborted, format!("rank {rank}{ENDED}{status}"))
}

/// The status, if the error is from [`job_ended`], on this rank or another.
pub fn exit_status(error: &Error) -> Option<i32> {
    error.to_string().split_once(ENDED)?.1.parse().ok()
}

/// An error of a front's own.
pub fn misuse(text: impl Into<String>) -> Error {
    Error::new(ErrorKind::Setting, text)
}

impl State {
    /// `who` is `"a kernel"` or the like.
    pub(super) fn blame(&self, who: &str, fault: Fault) -> Error {
        let (kind, what) = match fault {
            Fault::NoSuchRank(rank) => (
                ErrorKind::NoSuchRank,
                format!("named rank {rank}, but the ranks are 0 to {}", self.size - 1),
            ),
            Fault::Outside(address, len) => {
                let (start, end) = (self.base + RESERVED as u64, self.base + self.len);
                let text = format!(
                    "named {len} bytes at {address:#x}, outside the symmetric heap, which is {start:#x} to {end:#x}"
                );
                (ErrorKind::InvalidBuffer, text)
            }
            Fault::Misaligned(address, width) => (
                ErrorKind::InvalidBuffer,
                format!("named a word of {width} bytes at {address:#x}, which is not aligned"),
            ),
            Fault::NoSuchTeam(team) => {
                (ErrorKind::NoSuchRank, format!("named team {team}, which it is not in"))
            }
            Fault::NoSuchConstant(value) => (
                ErrorKind::Setting,
                format!(
                    "gave {value} as a comparison or a signal's operation, and there is none such"
                ),
            ),
            Fault::Late => (ErrorKind::Timeout, "has waited for too long".into()),
            Fault::Exit(status) => return job_ended(self.rank as usize, status),
        };
        Error::new(kind, format!("{who} on rank {} {what}", self.rank))
    }

    /// The offset of a range that lies in the program's part of the heap.
    pub fn find(&self, address: u64, len: usize) -> Option<usize> {
        let offset = address.checked_sub(self.base)?;
        let fits = offset >= RESERVED as u64 && len as u64 <= self.len.checked_sub(offset)?;
        fits.then_some(offset as usize)
    }

    /// Checks a host call's arguments, and gives the offset and the rank.
    pub fn locate(
        &self,
        address: u64,
        len: usize,
        alignment: usize,
        rank: i32,
    ) -> Result<(usize, usize)> {
        let fault = match self.find(address, len) {
            _ if rank as u32 >= self.size => Fault::NoSuchRank(rank.into()),
            None => Fault::Outside(address, len as u64),
            Some(offset) if offset.is_multiple_of(alignment) => return Ok((offset, rank as usize)),
            Some(_) => Fault::Misaligned(address, alignment as u64),
        };
        Err(self.blame("a call", fault))
    }
}
