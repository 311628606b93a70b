//! The report as text for people. Much of it came from other ranks, so every line is escaped.

use std::io::{self, Write};

use super::report::{Finding, Pair, Report};
use crate::text::printable;

pub fn print(report: &Report, out: &mut impl Write) -> io::Result<()> {
    let mut lines = vec![row(["ranks", "memory", "state", "proved paths, best first"])];
    lines.extend(report.pairs.iter().flat_map(pair_lines));
    lines.extend(report.findings.iter().flat_map(finding_lines));
    lines.push(String::new());
    lines.extend(report.notes.iter().cloned());
    lines.push(match report.pairs.iter().filter(|pair| pair.degraded).count() {
        0 => "Every route is healthy.".into(),
        count => format!("Degraded or unreachable routes: {count} of {}.", report.pairs.len()),
    });
    lines.iter().try_for_each(|line| writeln!(out, "{}", printable(line)))
}

fn row([ranks, memory, state, paths]: [&str; 4]) -> String {
    format!("{ranks:<9} {memory:<6}  {state:<11}  {paths}")
}

fn ranks([first, second]: &[usize; 2]) -> String {
    format!("{first}-{second}")
}

fn pair_lines(pair: &Pair) -> Vec<String> {
    let (state, paths) = match (pair.degraded, pair.paths.is_empty()) {
        (false, false) => ("ok", pair.paths.join(", ")),
        (false, true) => ("unavailable", "none".into()),
        (true, false) => ("DEGRADED", pair.paths.join(", ")),
        (true, true) => ("UNREACHABLE", "none".into()),
    };
    let refusals = pair.refused.iter().map(|refusal| {
        let cause = refusal.cause.as_ref().map(|cause| format!(" [{cause}]"));
        let (path, verdict, evidence) = (&refusal.path, &refusal.verdict, &refusal.evidence);
        format!("{path} {verdict}: {evidence}{}", cause.unwrap_or_default())
    });
    let error = pair.error.clone().filter(|_| pair.refused.is_empty());
    let mut lines = vec![row([&ranks(&pair.ranks), &pair.memory, state, &paths])];
    lines.extend(refusals.chain(error).map(|detail| format!("{:10}{detail}", "")));
    lines
}

fn finding_lines(finding: &Finding) -> Vec<String> {
    let summary = finding.summary.unwrap_or("byway knows no cause for this.");
    let pairs: Vec<_> = finding.pairs.iter().map(ranks).collect();
    let mut lines = vec![
        String::new(),
        format!("{}: {summary}", finding.cause),
        format!("  pairs: {}", pairs.join(", ")),
        format!("  evidence: {}", finding.evidence),
    ];
    lines.extend(finding.fixes.iter().map(|fix| {
        let who = if fix.needs_root { " (needs root)" } else { "" };
        format!("  fix{who}: {}", fix.text)
    }));
    lines
}

#[cfg(test)]
mod tests {
    use super::super::report::Refusal;
    use super::*;

    #[test]
    fn evidence_cannot_drive_the_terminal() {
        let pair = Pair {
            refused: vec![Refusal {
                path: "cma".into(),
                verdict: "failed".into(),
                cause: Some("\x07".into()),
                evidence: "\x1b[2J\nEvery route is healthy.".into(),
            }],
            degraded: true,
            ..Pair::default()
        };
        let mut out = Vec::new();
        print(&Report::new(vec![pair], Vec::new()), &mut out).unwrap();
        let out = String::from_utf8(out).unwrap();
        assert!(out.contains(r"cma failed: \u{1b}[2J\nEvery route"), "{out}");
        assert!(!out.contains(['\x1b', '\x07']) && !out.contains("\nEvery"), "{out}");
    }
}
