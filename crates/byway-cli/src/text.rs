//! Output that is safe to put on a terminal.

use std::fmt::Display;
use std::io::{self, Write};

use byway_doctor::Fix;
use byway_status::Ranks;
use serde::Serialize;

/// Changes when a field of the JSON output is removed or changes its meaning.
const SCHEMA: u32 = 1;

/// Whether a character drives a terminal, or changes the direction of the text around it.
fn is_control(character: char) -> bool {
    character.is_control() || matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// `text` with its control characters escaped.
pub fn printable(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        if is_control(character) {
            safe.extend(character.escape_default());
        } else {
            safe.push(character);
        }
    }
    safe
}

/// Prints a line on stderr in one write, so that the lines of several ranks do not mix.
pub fn say(what: impl Display) {
    let line = format!("byway: {}\n", printable(&what.to_string()));
    let _ = io::stderr().write_all(line.as_bytes());
}

/// Prints each line on stdout, escaped. A reader that has left, as `head` does, is no error.
pub fn print_lines(lines: &[String]) -> io::Result<()> {
    let text: String = lines.iter().map(|line| printable(line) + "\n").collect();
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        outcome => outcome,
    }
}

/// Numbers as `0-3, 8`.
pub fn ranges(numbers: &[usize]) -> String {
    Ranks::from_iter(numbers.iter().copied()).numbers()
}

pub fn fix_line(fix: &Fix) -> String {
    let library = fix.library.map(|name| format!(" for {name}")).unwrap_or_default();
    let who = if fix.needs_root { " (needs root)" } else { "" };
    format!("  fix{library}{who}: {}", fix.text)
}

/// Prints the fields of `report` and `schema` as one JSON object on stdout.
pub fn print_json(report: impl Serialize) -> io::Result<()> {
    #[derive(Serialize)]
    struct Versioned<T> {
        schema: u32,
        #[serde(flatten)]
        report: T,
    }
    let schema = SCHEMA;
    let mut json = String::new();
    // JSON itself escapes only the first 32 control characters.
    for character in serde_json::to_string(&Versioned { schema, report })?.chars() {
        match is_control(character) {
            true => json += &format!("\\u{:04x}", u32::from(character)),
            false => json.push(character),
        }
    }
    writeln!(io::stdout(), "{json}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_control_characters_are_escaped() {
        assert_eq!(printable("\"µ\"\x1b[2J\n\u{9b}"), r#""µ"\u{1b}[2J\n\u{9b}"#);
    }
}
