//! Text for errors and warnings.

use std::any::Any;

use byway_proto::route::Fault;

const LONGEST_TEXT: usize = 1500;

/// Text from a peer, with control characters spelt out and a bound on its length.
pub fn printable(text: &str) -> String {
    let mut out = String::new();
    for c in text.chars() {
        if out.len() > LONGEST_TEXT {
            return out + "...";
        } else if c.is_control() {
            out.extend(c.escape_default());
        } else {
            out.push(c);
        }
    }
    out
}

pub fn printable_fault(fault: Fault) -> Fault {
    Fault { evidence: printable(&fault.evidence), ..fault }
}

/// What a front reports for a panic that it has caught.
#[cold]
pub fn describe_panic(panic: Box<dyn Any + Send>) -> String {
    let text = panic.downcast_ref::<String>().map(String::as_str);
    let text = text.or_else(|| panic.downcast_ref::<&str>().copied());
    format!("a bug in byway: {}", text.unwrap_or_default())
}

/// `rank 1`, or `ranks 1, 2`. A long list is cut short.
pub fn list_ranks(ranks: &[usize]) -> String {
    const SHOWN: usize = 16;
    let shown: Vec<_> = ranks.iter().take(SHOWN).map(usize::to_string).collect();
    match ranks.len() {
        1 => format!("rank {}", shown[0]),
        ..=SHOWN => format!("ranks {}", shown.join(", ")),
        count => format!("ranks {} and {} more", shown.join(", "), count - SHOWN),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panics_message_is_kept() {
        assert_eq!(describe_panic(Box::new("literal")), "a bug in byway: literal");
        assert_eq!(describe_panic(Box::new("built".to_owned())), "a bug in byway: built");
    }

    #[test]
    fn a_peers_text_cannot_drive_the_terminal_or_run_on() {
        assert_eq!(printable("é\x1b[2J\n"), "é\\u{1b}[2J\\n");
        assert!(printable(&"\0".repeat(1 << 20)).len() < 2 * LONGEST_TEXT);
    }
}
