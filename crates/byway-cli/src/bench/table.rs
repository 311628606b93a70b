//! The results as a table, a line at a time.

use std::io::{self, Write};

use clap::ValueEnum;

use super::Row;
use crate::text::printable;

pub(super) fn print(row: &Row, with_header: bool) -> io::Result<()> {
    if with_header {
        line(["op", "memory", "size", "path", "µs", "GB/s", "data"])?;
    }
    let microseconds = row.slowest.median_us;
    line([
        &name(row.op),
        &name(row.memory),
        &size(row.bytes),
        &printable(&row.slowest.path),
        &format!("{microseconds:.3}"),
        &format!("{:.2}", row.bytes as f64 / microseconds / 1000.0),
        if row.slowest.verified { "verified" } else { "WRONG" },
    ])
}

fn line([op, memory, size, path, time, rate, data]: [&str; 7]) -> io::Result<()> {
    writeln!(
        io::stdout(),
        "{op:<14}  {memory:<6} {size:>8}  {path:<8} {time:>11} {rate:>8}  {data}"
    )
}

fn name(value: impl ValueEnum) -> String {
    value.to_possible_value().map_or_else(String::new, |value| value.get_name().into())
}

fn size(bytes: usize) -> String {
    let units = [(30, "GiB"), (20, "MiB"), (10, "KiB")];
    let exact = units.into_iter().find(|&(shift, _)| bytes > 0 && bytes.trailing_zeros() >= shift);
    let (shift, unit) = exact.unwrap_or((0, "B"));
    format!("{} {unit}", bytes >> shift)
}
