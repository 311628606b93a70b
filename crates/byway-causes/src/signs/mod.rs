//! What other libraries print, and what it means. A wording is one line in its library's file.
//!
//! Only the letters and digits of a wording count, in any case. It is a sequence of steps:
//!
//! | Between steps | The next step follows |
//! |---|---|
//! | ` + ` | at once |
//! | ` ~ ` | within 80 letters and digits, which is about a line |
//! | ` ~~ ` | within 500 |
//!
//! A step is a list of phrases between `|`, of which one must be there, or after `!` none. `$name`
//! stands for the phrases of a group. A number matches only whole, unless it ends with `*`. The
//! first step is searched for everywhere, so it should be rare in a healthy log.

mod common;
mod nccl;
mod nvshmem;
mod openmpi;
mod pytorch;
mod ucx;

use crate::{Cause, Library};

pub use common::{FAMILIAR, FINISHED, GROUPS, SUCCESS};
pub use pytorch::{TIMED_OUT, TIMED_OUT_IN_ANOTHER};

/// What a wording says about a job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Meaning {
    /// This cause struck.
    Proves(Cause),
    /// This cause struck, unless another is proved.
    Suggests(Cause),
    /// Something failed here, for one of these causes or an unknown one.
    Leaves(&'static [Cause]),
    /// The consequence of a failure. With nothing better in the log, of one of these.
    Follows(&'static [Cause]),
    /// A red herring, and why.
    Harmless(&'static str),
}

/// A wording and its meaning.
#[derive(Clone, Copy, Debug)]
pub struct Sign {
    /// What the library prints.
    pub wording: &'static str,
    /// What that says.
    pub meaning: Meaning,
    /// Wordings that must be somewhere in the log too: one from each list that is not empty.
    pub with: [&'static [&'static str]; 2],
    /// Wordings that must be nowhere in it.
    pub unless: &'static [&'static str],
    /// Jobs also print it and go on, so it is harmless in a log that shows only success.
    pub survivable: bool,
    /// It costs its own library only speed, so it does not explain the failure of another.
    pub minor: bool,
}

/// Every sign, with the library that prints it if there is just one.
pub fn all() -> impl Iterator<Item = (Option<Library>, &'static Sign)> {
    let tables = [
        (Some(Library::Nccl), nccl::SIGNS),
        (Some(Library::Nvshmem), nvshmem::SIGNS),
        (Some(Library::OpenMpi), openmpi::SIGNS),
        (Some(Library::Ucx), ucx::SIGNS),
        (Some(Library::Gloo), pytorch::GLOO),
        (Some(Library::TensorPipe), pytorch::TENSORPIPE),
        (Some(Library::PyTorch), pytorch::SIGNS),
        (None, common::SIGNS),
    ];
    tables.into_iter().flat_map(|(library, signs)| signs.iter().map(move |sign| (library, sign)))
}

impl Sign {
    const fn new(meaning: Meaning, wording: &'static str) -> Self {
        Self { wording, meaning, with: [&[]; 2], unless: &[], survivable: false, minor: false }
    }

    const fn with(self, any: &'static [&'static str]) -> Self {
        Self { with: [any, self.with[0]], ..self }
    }

    const fn unless(self, any: &'static [&'static str]) -> Self {
        Self { unless: any, ..self }
    }

    const fn minor(self) -> Self {
        Self { minor: true, ..self }
    }

    const fn survivable(self) -> Self {
        Self { survivable: true, ..self }
    }
}

const fn proves(cause: Cause, wording: &'static str) -> Sign {
    Sign::new(Meaning::Proves(cause), wording)
}

const fn suggests(cause: Cause, wording: &'static str) -> Sign {
    Sign::new(Meaning::Suggests(cause), wording)
}

const fn leaves(causes: &'static [Cause], wording: &'static str) -> Sign {
    Sign::new(Meaning::Leaves(causes), wording)
}

const fn follows(causes: &'static [Cause], wording: &'static str) -> Sign {
    Sign::new(Meaning::Follows(causes), wording)
}

const fn harmless(wording: &'static str, why: &'static str) -> Sign {
    Sign::new(Meaning::Harmless(why), wording)
}
