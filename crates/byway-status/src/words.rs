//! Figures as a person reads them.

use std::time::Duration;

pub fn time(time: Duration) -> String {
    match (time.as_millis(), time.as_secs()) {
        (..10, _) => format!("{:.1} ms", time.as_secs_f64() * 1e3),
        (millis @ ..2000, _) => format!("{millis} ms"),
        (_, seconds @ ..120) => format!("{seconds} s"),
        (_, seconds @ ..7200) => format!("{} min", seconds / 60),
        (_, seconds) => format!("{} h", seconds / 3600),
    }
}

/// `1 link`, or `2 links`.
pub fn count(count: u64, thing: &str) -> String {
    format!("{count} {thing}{}", if count == 1 { "" } else { "s" })
}

/// The first few items, and how many more there are.
pub(crate) fn few(items: impl IntoIterator<Item = String>, shown: usize) -> String {
    let mut items = items.into_iter();
    let first = items.by_ref().take(shown).collect::<Vec<_>>().join("; ");
    match items.count() {
        0 => first,
        more => format!("{first}; and {more} more"),
    }
}
