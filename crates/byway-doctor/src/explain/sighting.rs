//! Where a wording was found.

use std::ops::Range;

use super::quote::Quote;

#[derive(Clone)]
pub(super) struct Sighting {
    /// Where it first begins, in the bytes of all logs.
    pub place: u64,
    pub quote: Quote,
    /// Where the quote is.
    pub quoted: Range<u64>,
    /// The last number in the wording's first match.
    pub last_number: Option<u32>,
    /// In some log, it is in the message of an exception.
    pub is_raised: bool,
    /// The rank whose exception is quoted, if its label says.
    pub raised_by: Option<u32>,
    /// In some log, nothing after it shows the job at work.
    pub is_final: bool,
}
