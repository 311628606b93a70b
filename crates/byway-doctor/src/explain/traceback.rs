//! Finds the lines in which Python names an exception, whatever a launcher has put before them.

use std::ops::Range;

use memchr::memmem;

/// How much of a line is read before an exception's name, and from there on.
const PREFIX: usize = 200;
const MESSAGE: usize = 400;
/// How far a traceback's last frame may lie before the exception, with other ranks' lines between.
const NEAR: usize = 1500;
/// How far its header may.
const TRACEBACK: usize = 16 << 10;
/// How many lines after a frame are searched for a name that does not end as exceptions usually do.
const LINES_AFTER_FRAME: usize = 4;

const HEADER: &[u8] = b"Traceback";
const FRAME: &[u8] = b"File \"";
const ENDINGS: [&str; 3] = ["Error", "Exception", "gaierror"];

/// The last line of a traceback, by its places in a text.
pub(super) struct ExceptionLine {
    /// What stands before the name.
    pub prefix: Range<usize>,
    pub name: Range<usize>,
    pub end: usize,
    pub has_frames: bool,
}

/// The exceptions whose names begin in `part` of `text`, in order.
pub(super) fn exceptions(text: &[u8], part: Range<usize>) -> Vec<ExceptionLine> {
    let by_ending = ENDINGS.iter().flat_map(|ending| {
        memmem::find_iter(text, ending).filter_map(|at| by_ending(text, at + ending.len()))
    });
    let by_column = memmem::find_iter(text, FRAME).filter_map(|frame| by_column(text, frame));
    let mut names: Vec<_> =
        by_ending.chain(by_column).filter(|name| part.contains(&name.start)).collect();
    names.sort_by_key(|name| name.start);
    names.dedup();
    let line = |name: Range<usize>| {
        let near = &text[name.start.saturating_sub(NEAR)..name.start];
        let has_frames = [FRAME, HEADER].iter().any(|part| memmem::rfind(near, part).is_some());
        let prefix = line_start(text, name.start)..name.start;
        let end = line_end(text, name.start);
        is_label(&text[prefix.clone()], has_frames).then_some(ExceptionLine {
            prefix,
            name,
            end,
            has_frames,
        })
    };
    names.into_iter().filter_map(line).collect()
}

/// What stands before the header of the traceback that `line` ends. Some loggers label only that.
pub(super) fn header_before<'a>(text: &'a [u8], line: &ExceptionLine) -> Option<&'a [u8]> {
    let earliest = line.name.start.saturating_sub(TRACEBACK);
    let header = earliest + memmem::rfind(&text[earliest..line.name.start], HEADER)?;
    line.prefix.is_empty().then(|| &text[line_start(text, header)..header])
}

/// The file of the last frame before `line`, if no other traceback lies between them.
pub(super) fn innermost_file<'a>(text: &'a [u8], line: &ExceptionLine) -> Option<&'a [u8]> {
    let near = &text[line.name.start.saturating_sub(NEAR)..line.name.start];
    let frame = &near[memmem::rfind(near, FRAME)? + FRAME.len()..];
    let is_own =
        [&b"Error:"[..], b"Exception:", HEADER].map(|it| memmem::find(frame, it)) == [None; 3];
    frame.split(|&byte| byte == b'"').next().filter(|_| is_own)
}

fn is_in_name(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || b"_.".contains(byte)
}

fn line_start(text: &[u8], at: usize) -> usize {
    let earliest = at.saturating_sub(PREFIX);
    memchr::memrchr2(b'\n', b'\r', &text[earliest..at]).map_or(earliest, |it| earliest + it + 1)
}

fn line_end(text: &[u8], at: usize) -> usize {
    let latest = text.len().min(at + MESSAGE);
    memchr::memchr2(b'\n', b'\r', &text[at..latest]).map_or(latest, |it| at + it)
}

/// A name such as `ValueError` that ends at `end`, before its message.
fn by_ending(text: &[u8], end: usize) -> Option<Range<usize>> {
    let len = text[..end].iter().rev().take(PREFIX).take_while(|byte| is_in_name(byte)).count();
    let name = &text[end - len..end];
    let has_message = text[end..].starts_with(b":") && !text[end..].starts_with(b"::");
    let is_bare = name == b"AssertionError" && line_end(text, end) == end;
    let is_class = name != b"Error" && name[0] != b'.' && !text[..end - len].ends_with(b"::");
    (is_class && (has_message || is_bare)).then_some(end - len..end)
}

/// Any class's name that follows the frame at `frame`, where the indentation of that ends.
fn by_column(text: &[u8], frame: usize) -> Option<Range<usize>> {
    let prefix = text[line_start(text, frame)..frame].strip_suffix(b"  ")?;
    let is_alike = |(a, b): (&u8, &u8)| a == b || (a.is_ascii_digit() && b.is_ascii_digit());
    let starts = memchr::memchr_iter(b'\n', &text[frame..text.len().min(frame + NEAR)]);
    let columns = starts.take(LINES_AFTER_FRAME).map(|at| frame + at + 1);
    let start = columns
        .filter(|&at| text.len() > at + prefix.len() && text[at..].iter().zip(prefix).all(is_alike))
        .map(|at| at + prefix.len())
        .find(|&at| text[at] != b' ')?;
    let end = start + text[start..].iter().take(PREFIX).take_while(|it| is_in_name(it)).count();
    let class = text[start..end].rsplit(|&byte| byte == b'.').next()?;
    let capitals = class.iter().filter(|byte| byte.is_ascii_uppercase()).count();
    let is_class = class.first()?.is_ascii_uppercase()
        && class.iter().any(u8::is_ascii_lowercase)
        && (capitals > 1 || class.len() < end - start);
    (is_class && (text[end..].starts_with(b": ") || line_end(text, end) == end))
        .then_some(start..end)
}

/// Whether `prefix` is what a launcher or a logger puts before a line, and no code or warning.
fn is_label(prefix: &[u8], has_frames: bool) -> bool {
    let prefix = String::from_utf8_lossy(prefix).to_lowercase();
    let prefix = prefix.trim_end();
    let ends_as_label =
        prefix.is_empty() || prefix.trim_end_matches(':').ends_with([']', '>', ')']);
    let is_code = ["except", "raise", "class", ","].iter().any(|word| prefix.ends_with(word));
    (ends_as_label || has_frames) && !is_code && !prefix.contains("warn")
}
