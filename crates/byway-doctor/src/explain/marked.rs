//! Keeps the first line since the last sign of work that its logger marks as an error.
//!
//! Folding drops the capitals and the colon that tell `ERROR:` from the word, so no wording can.

use std::ops::Range;

use memchr::memmem;

use super::fold;
use super::sighting::Sighting;
use super::window::Window;

const MARKS: [&str; 7] = ["ERROR", "FATAL", "CRITICAL", "Error:", "error:", "Fatal", "fatal:"];
/// After one of these, a line only quotes an error.
const MILDER: [&str; 6] = ["INFO", "DEBUG", "WARN", "arning", "<info>", "<warn>"];
/// How much of a line is read before its mark, and after it.
const REACH: usize = 300;

/// The marked lines of one log.
#[derive(Default)]
pub(super) struct MarkedLines {
    /// With the place of its end among the log's folded bytes.
    kept: Option<(Sighting, u64)>,
}

impl MarkedLines {
    /// `passed` folded bytes lie before the window's middle, and `work` before the last sign of work.
    pub(super) fn read(
        &mut self,
        window: &Window,
        passed: u64,
        work: u64,
        sighting: impl Fn(Range<usize>) -> Sighting,
    ) {
        if self.kept.as_ref().is_some_and(|&(_, end)| end >= work) {
            return;
        }
        let (text, mut from, mut end) = (&window.text, window.middle.start, passed);
        self.kept = marks(text, window.middle.clone()).into_iter().find_map(|mark| {
            let rest = &text[mark.end..text.len().min(mark.end + REACH)];
            let to = mark.end + memchr::memchr2(b'\n', b'\r', rest).unwrap_or(rest.len());
            end += fold::length(text, from..to) as u64;
            from = from.max(to);
            (end >= work).then(|| (sighting(mark), end))
        });
    }

    pub(super) fn into_first(self) -> Option<Sighting> {
        self.kept.map(|(sighting, _)| sighting)
    }
}

/// The marks that begin in `part` of `text`, in order.
fn marks(text: &[u8], part: Range<usize>) -> Vec<Range<usize>> {
    let all = MARKS.iter().flat_map(|it| memmem::find_iter(text, it).map(|at| at..at + it.len()));
    let mut marks: Vec<_> =
        all.filter(|mark| part.contains(&mark.start) && is_a_level(text, mark)).collect();
    marks.sort_by_key(|mark| mark.start);
    marks
}

/// Whether `mark` is the level of its line, and neither a part of a name nor a measurement's label.
fn is_a_level(text: &[u8], mark: &Range<usize>) -> bool {
    let is_in_name = |byte: &u8| byte.is_ascii_alphanumeric() || b"_='\"".contains(byte);
    let before = &text[mark.start.saturating_sub(REACH)..mark.start];
    let before = &before[memchr::memrchr2(b'\n', b'\r', before).map_or(0, |at| at + 1)..];
    let after = &text[mark.end..text.len().min(mark.end + REACH)];
    let is_apart = !before.last().is_some_and(is_in_name) && !after.first().is_some_and(is_in_name);
    let is_measured = text[mark.end - 1] == b':'
        && after.trim_ascii_start().first().is_none_or(|it| it.is_ascii_digit() || *it == b'-');
    let is_quoted = MILDER.iter().any(|level| memmem::find(before, level.as_bytes()).is_some());
    is_apart && !is_measured && !is_quoted
}
