//! Compares the collectives in which ranks timed out. No one line shows that they disagree.

use std::collections::HashMap;

use super::fold::AFTER_NUMBER;

/// More than a job has groups.
const MAX_REMEMBERED: usize = 1024;
/// Ranks rightly differ in these.
const ONE_SIDED: [&str; 3] = ["send", "recv", "coalesced"];
/// How many folded bytes describe a collective.
const DESCRIPTION: usize = 80;

/// The operation of each sequence number, with its size where that must agree.
#[derive(Default)]
pub(super) struct Timeouts(HashMap<String, String>);

impl Timeouts {
    /// Notes the folded text that follows `SeqNum=`, and says whether an earlier one contradicts it.
    pub(super) fn contradict(&mut self, text: &[u8]) -> bool {
        let text = String::from_utf8_lossy(&text[..text.len().min(DESCRIPTION)]).to_lowercase();
        let text = text.replace(char::from(AFTER_NUMBER), "");
        let Some((number, operation)) = parse(&text) else { return false };
        if let Some(earlier) = self.0.get(number) {
            return *earlier != operation;
        }
        if self.0.len() < MAX_REMEMBERED {
            self.0.insert(number.into(), operation);
        }
        false
    }
}

fn parse(text: &str) -> Option<(&str, String)> {
    let (number, rest) = text.split_once("optype")?;
    let (operation, size) = match rest.split_once("numelin") {
        Some((operation, sizes)) => (operation, sizes.split_once("numelout")?.0),
        None => (rest.split_once("timeout")?.0, ""),
    };
    // Another rank's output may have cut into the line.
    let is_whole = operation.len() < 24
        && operation.bytes().all(|byte| byte.is_ascii_alphabetic())
        && number.bytes().chain(size.bytes()).all(|byte| byte.is_ascii_digit());
    let size = if operation == "allreduce" { size } else { "" };
    let counts = is_whole && !ONE_SIDED.iter().any(|name| operation.contains(name));
    counts.then(|| (number, format!("{operation}{size}")))
}
