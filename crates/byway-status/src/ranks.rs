//! A set of ranks. Those of a group are mostly evenly spaced, so it stays small in a large job.

use std::fmt;

use serde::{Deserialize, Deserializer, Serialize, de};

/// How many runs a text shows.
const SHOWN: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Run {
    first: u16,
    step: u16,
    count: u16,
}

impl Run {
    fn at(self, index: u16) -> usize {
        usize::from(self.first) + usize::from(self.step) * usize::from(index)
    }
}

/// It displays as `rank 2`, `ranks 0-3, 8` or `ranks 0, 8, ..., 1016`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ranks(#[serde(deserialize_with = "rising")] Vec<Run>);

/// Runs that overlapped would let a short message stand for billions of ranks.
fn rising<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<Run>, D::Error> {
    let (runs, mut next) = (Vec::<Run>::deserialize(from)?, 0);
    for run in &runs {
        let last = run.at(run.count.saturating_sub(1));
        if run.at(0) < next || run.step == 0 || run.count == 0 || last > u16::MAX.into() {
            return Err(de::Error::custom("the ranks do not rise"));
        }
        next = last + 1;
    }
    Ok(runs)
}

impl FromIterator<usize> for Ranks {
    fn from_iter<I: IntoIterator<Item = usize>>(ranks: I) -> Self {
        let mut ranks: Vec<u16> = ranks.into_iter().filter_map(|it| it.try_into().ok()).collect();
        ranks.sort_unstable();
        ranks.dedup();
        let (mut runs, mut rest) = (Vec::new(), &ranks[..]);
        while let [first, others @ ..] = rest {
            let step = others.first().map_or(1, |second| second - first);
            let even = 1 + rest.windows(2).take_while(|it| it[1] - it[0] == step).count();
            let count = if step == 1 || even > 3 { even.min(u16::MAX.into()) } else { 1 };
            runs.push(Run { first: *first, step, count: count as u16 });
            rest = &rest[count..];
        }
        Self(runs)
    }
}

impl Ranks {
    /// In rising order.
    pub fn iter(&self) -> impl Iterator<Item = usize> + Clone + '_ {
        self.0.iter().flat_map(|&run| (0..run.count).map(move |index| run.at(index)))
    }

    pub fn len(&self) -> usize {
        self.0.iter().map(|run| usize::from(run.count)).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The word that goes with one rank, or that for several.
    pub fn verb<'a>(&self, one: &'a str, several: &'a str) -> &'a str {
        if self.len() == 1 { one } else { several }
    }

    /// The numbers alone.
    pub fn numbers(&self) -> String {
        let words = self.0.iter().take(SHOWN).map(|&run| {
            let (first, last) = (run.first, run.at(run.count.saturating_sub(1)));
            match run {
                Run { count: ..=1, .. } => first.to_string(),
                Run { step: 1, .. } => format!("{first}-{last}"),
                _ => format!("{first}, {}, ..., {last}", run.at(1)),
            }
        });
        let shown = words.collect::<Vec<_>>().join(", ");
        match Self(self.0.iter().skip(SHOWN).copied().collect()).len() {
            0 => shown,
            more => format!("{shown} and {more} more"),
        }
    }
}

impl fmt::Display for Ranks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.verb("rank", "ranks"), self.numbers())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_set_reads_back_and_a_large_one_is_said_briefly() {
        let cases: [(Vec<usize>, &str); 5] = [
            (vec![2], "rank 2"),
            (vec![0, 2, 3, 4, 9], "ranks 0, 2-4, 9"),
            ((0..1024).filter(|&it| it != 7).collect(), "ranks 0-6, 8-1023"),
            ((0..1024).step_by(8).collect(), "ranks 0, 8, ..., 1016"),
            ((2..14).map(|it| it * it).collect(), "ranks 4, 9, 16, 25, 36, 49, 64, 81 and 4 more"),
        ];
        for (list, text) in cases {
            let ranks: Ranks = list.iter().rev().copied().collect();
            assert_eq!((ranks.iter().collect(), &*ranks.to_string()), (list, text));
        }
    }
}
