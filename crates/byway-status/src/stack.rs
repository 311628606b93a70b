//! Where a rank's program is.

use serde::{Deserialize, Serialize};

/// How many frames a sentence names.
const NAMED_FRAMES: usize = 3;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Stack {
    /// The process runs no Python.
    Native,
    /// Its interpreter's lock was not to be had.
    Locked,
    /// As `faulthandler` writes it: each thread's frames, innermost first, and the main thread last.
    Python(String),
}

/// `faulthandler` ends with this line after 100 threads, which leaves the main one out.
const CUT: &str = "...";

/// A thread's frames, unless it has none or is byway's own.
fn frames(thread: &str) -> Option<Vec<&str>> {
    let frames =
        Vec::from_iter(thread.lines().map(str::trim).filter(|it| it.starts_with("File \"")));
    frames.first().is_some_and(|it| !it.contains("/byway/_log.py")).then_some(frames)
}

/// The threads of a dump. The first is the main one, or else has no frames.
fn threads(dump: &str) -> impl Iterator<Item = &str> {
    dump.trim_end().rsplit("\n\n")
}

/// `File "/a/b.py", line 3 in f` as `f (b.py:3)`.
fn brief(frame: &str) -> Option<String> {
    let (path, rest) = frame.strip_prefix("File \"")?.rsplit_once("\", line ")?;
    let (line, function) = rest.split_once(" in ")?;
    Some(format!("{function} ({}:{line})", path.rsplit('/').next()?))
}

impl Stack {
    /// What follows the rank in a sentence.
    pub fn place(&self) -> String {
        let main = match self {
            Self::Python(dump) => threads(dump).next(),
            Self::Native => None,
            Self::Locked => return "is in native code that holds Python's GIL".into(),
        };
        if main == Some(CUT) {
            return "has too many threads for Python to show the main one".into();
        }
        let Some(main) = main.and_then(frames) else { return "is in native code".into() };
        // The innermost frames are often a library's, so the program's own is named too.
        let own = main.iter().position(|frame| !frame.contains("/lib/python"));
        let named = main.iter().enumerate().filter(|it| it.0 < NAMED_FRAMES || Some(it.0) == own);
        let frames: Vec<_> = named.filter_map(|(_, frame)| brief(frame)).collect();
        let is_for_gpu = main[0].contains("/torch/cuda/") && main[0].ends_with(" in synchronize");
        let verb = if is_for_gpu { "is waiting for its GPU" } else { "is" };
        format!("{verb} in {}", frames.join(", under "))
    }

    /// Every thread's frames, on a line each.
    pub fn lines(&self) -> Vec<String> {
        let Self::Python(dump) = self else { return Vec::new() };
        let mut lines = Vec::new();
        for (index, frames) in
            threads(dump).enumerate().filter_map(|it| Some((it.0, frames(it.1)?)))
        {
            let which = if index == 0 { "main thread" } else { "another thread" };
            lines.push(format!("{which}, most recent call first:"));
            lines.extend(frames.into_iter().map(|frame| format!("  {frame}")));
        }
        lines
    }
}
