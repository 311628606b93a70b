//! Output that is safe to put on a terminal.

use std::fmt::Display;
use std::io::{self, Write};

use serde::Serialize;

/// Changes when a field of the JSON output is removed or changes its meaning.
const SCHEMA: u32 = 1;

/// `text` with its control characters escaped.
pub fn printable(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control() {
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

/// Prints the fields of `report` and `schema` as one JSON object on stdout.
pub fn print_json(report: impl Serialize) -> io::Result<()> {
    #[derive(Serialize)]
    struct Versioned<T> {
        schema: u32,
        #[serde(flatten)]
        report: T,
    }
    let schema = SCHEMA;
    let json = serde_json::to_string(&Versioned { schema, report })?;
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
