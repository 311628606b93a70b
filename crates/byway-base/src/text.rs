//! Text for errors and warnings.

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
    fn a_peers_text_cannot_drive_the_terminal_or_run_on() {
        assert_eq!(printable("é\x1b[2J\n"), "é\\u{1b}[2J\\n");
        assert!(printable(&"\0".repeat(1 << 20)).len() < 2 * LONGEST_TEXT);
    }
}
