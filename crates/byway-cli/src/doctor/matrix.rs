//! The pairs as a matrix with a letter for each kind of route, so that 64 ranks fit a terminal.

use std::collections::{BTreeSet, HashMap};

use byway_doctor::pair::Pair;

/// Up to this many ends, a cell has room for the speed too.
const ROOMY: usize = 8;
/// Beyond this many there is only the legend.
const MOST: usize = 128;

pub fn blocks(pairs: &[Pair]) -> Vec<Vec<String>> {
    let titles =
        [("host", "Host memory, between ranks", ""), ("gpu", "GPU memory, between GPUs", "G")];
    let block = |(memory, title, prefix): (&str, &str, &str)| {
        let mut pairs: Vec<_> = pairs.iter().filter(|pair| pair.memory == memory).collect();
        pairs.sort_by_key(|pair| (pair.degraded, ends(pair)));
        (!pairs.is_empty()).then(|| block(title, prefix, &pairs))
    };
    titles.into_iter().filter_map(block).collect()
}

fn ends(pair: &Pair) -> [usize; 2] {
    pair.gpus.unwrap_or(pair.ranks)
}

/// Pairs are of a kind if the same paths passed, and the others were refused for the same causes.
fn kind(pair: &Pair) -> String {
    let mut proved = pair.paths.clone();
    proved.sort_unstable();
    let refused: Vec<_> =
        pair.refused.iter().map(|it| (&it.path, &it.verdict, &it.cause)).collect();
    format!("{proved:?} {refused:?} {}", pair.degraded)
}

fn speed(pair: &Pair, path: Option<&String>) -> Option<f64> {
    let timings = pair.timings.iter().filter(|timing| path.is_none_or(|path| timing.path == *path));
    timings.map(|timing| timing.bytes as f64 / timing.best_us / 1000.0).reduce(f64::max)
}

fn figure(speed: f64) -> String {
    format!("{speed:.*}", [100.0, 10.0].iter().filter(|&&bound| speed < bound).count())
}

fn block(title: &str, prefix: &str, pairs: &[&Pair]) -> Vec<String> {
    let (mut kinds, mut numbers) = (Vec::<Vec<&Pair>>::new(), HashMap::new());
    let mut cells = HashMap::new();
    for &pair in pairs {
        let number = *numbers.entry(kind(pair)).or_insert_with(|| {
            kinds.push(Vec::new());
            kinds.len() - 1
        });
        kinds[number].push(pair);
        let [a, b] = ends(pair);
        cells.extend([[a, b], [b, a]].map(|ends| (ends, (letter(number, pair), pair))));
    }
    let all: BTreeSet<_> = pairs.iter().flat_map(|pair| ends(pair)).collect();
    let roomy = all.len() <= ROOMY;
    let row = |label: String, cell: &dyn Fn(usize) -> String| {
        let width = if roomy { 9 } else { 1 };
        let spaced = all.iter().map(|&end| {
            format!("{}{:<width$}", if end % 8 == 0 && !roomy { " " } else { "" }, cell(end))
        });
        format!("{label:>6}  {}", spaced.collect::<String>()).trim_end().to_owned()
    };

    let mut lines =
        vec![format!("{title}{}", if roomy { ", with the best path's GB/s" } else { "" })];
    if roomy {
        lines.push(row(String::new(), &|end| format!("{prefix}{end}")));
    } else if all.len() <= MOST {
        let starts = all
            .iter()
            .filter(|&end| end % 8 == 0)
            .map(|end| format!(" {:<8}", format!("{prefix}{end}")));
        lines.push(format!("{:8}{}", "", starts.collect::<String>().trim_end()));
    }
    for &from in all.iter().filter(|_| all.len() <= MOST) {
        lines.push(row(format!("{prefix}{from}"), &|to| match cells.get(&[from, to]) {
            Some(&(letter, pair)) => match speed(pair, None).filter(|_| roomy) {
                Some(speed) => format!("{letter} {}", figure(speed)),
                None => letter.into(),
            },
            None => if from == to { "." } else { "?" }.into(),
        }));
    }
    lines
        .extend(kinds.iter().enumerate().flat_map(|(number, pairs)| legend(number, prefix, pairs)));
    lines
}

/// A capital marks a route that is degraded.
fn letter(kind: usize, pair: &Pair) -> char {
    let letter = ('a'..='z').nth(kind).unwrap_or('*');
    if pair.degraded { letter.to_ascii_uppercase() } else { letter }
}

fn legend(number: usize, prefix: &str, pairs: &[&Pair]) -> Vec<String> {
    let first = pairs[0];
    let state = match (first.degraded, first.paths.is_empty()) {
        (false, false) => "ok",
        (false, true) => "unavailable",
        (true, false) => "DEGRADED",
        (true, true) => "UNREACHABLE",
    };
    let paths = first.paths.iter().map(|path| {
        let speeds = || pairs.iter().filter_map(|pair| speed(pair, Some(path)));
        match [f64::min, f64::max].map(|pick| speeds().reduce(pick).map(figure)) {
            [Some(least), Some(most)] if least != most => {
                format!("{path} ({least} to {most} GB/s)")
            }
            [Some(only), _] => format!("{path} ({only} GB/s)"),
            _ => path.clone(),
        }
    });
    let paths = if first.paths.is_empty() {
        "no path".into()
    } else {
        paths.collect::<Vec<_>>().join(", ")
    };
    let count = match (pairs.len(), ends(first)) {
        (1, [a, b]) => format!("{prefix}{a}-{prefix}{b}"),
        (count, _) => format!("{count} pairs"),
    };
    let refusals = first.refused.iter().map(|refusal| {
        let cause = refusal.cause.as_ref().map(|cause| format!(" [{cause}]")).unwrap_or_default();
        format!("{} {}: {}{cause}", refusal.path, refusal.verdict, refusal.evidence)
    });
    let details = refusals.chain(first.error.clone().filter(|_| first.refused.is_empty()));
    let head = format!("  {}: {state}, {count}: {paths}", letter(number, first));
    [head].into_iter().chain(details.map(|detail| format!("     {detail}"))).collect()
}
