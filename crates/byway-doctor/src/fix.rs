//! A fix as reports show it.

use byway_causes::{Cause, Library};
use serde::Serialize;

/// Something that the user can do.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Fix {
    /// What to do.
    pub text: &'static str,
    /// It takes root, or control of the container, the firmware or the network.
    pub needs_root: bool,
    /// The only library that it helps, if there is just one.
    pub library: Option<&'static str>,
}

impl Fix {
    /// The fixes of `cause` that are of use to the `wanted` libraries, those without root first.
    pub(crate) fn all(cause: Cause, wanted: impl Fn(Library) -> bool) -> Vec<Self> {
        let useful = cause.fixes().iter().filter(|fix| fix.library.is_none_or(&wanted));
        let shown = useful.map(|fix| Self {
            text: fix.text,
            needs_root: fix.needs_root,
            library: fix.library.map(Library::name),
        });
        shown.collect()
    }
}
