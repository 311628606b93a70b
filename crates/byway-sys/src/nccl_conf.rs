//! NCCL's variables, and the files in which users and sites keep them.

use std::env;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

const MAX_BYTES: u64 = 1 << 20;

/// A line that sets a variable.
pub struct Line {
    /// It begins with `NCCL_`.
    pub name: String,
    /// All that follows the first `=`.
    pub value: String,
    /// Where it stands.
    pub file: PathBuf,
}

/// From the environment, or else from the files. An empty one counts as unset.
pub fn variable(name: &str) -> Option<String> {
    static FILED: LazyLock<Vec<Line>> = LazyLock::new(lines);
    let filed = || FILED.iter().find(|it| it.name == name).map(|it| it.value.clone());
    let value = env::var_os(name).map(|it| it.to_string_lossy().into()).or_else(filed)?;
    Some(value.trim().to_owned()).filter(|it| !it.is_empty())
}

/// Whether its number is other than 0. NCCL reads any word as 0.
pub fn switch(name: &str) -> Option<bool> {
    number(name).map(|number| number != 0)
}

/// The [`leading_number`] of a [`variable`].
pub fn number(name: &str) -> Option<i64> {
    leading_number(&variable(name)?)
}

/// As NCCL reads one: the digits at the start, which may be none, in C's notation. `None` if it is too large.
pub fn leading_number(text: &str) -> Option<i64> {
    let (sign, rest) = match text.strip_prefix('-') {
        Some(rest) => (-1, rest),
        None => (1, text.strip_prefix('+').unwrap_or(text)),
    };
    let (radix, rest) = match rest.as_bytes() {
        [b'0', b'x' | b'X', ..] => (16, &rest[2..]),
        [b'0', ..] => (8, rest),
        _ => (10, rest),
    };
    let mut digits = rest.chars().map_while(|it| it.to_digit(radix));
    digits.try_fold(0_i64, |sum, digit| {
        sum.checked_mul(radix.into())?.checked_add(sign * i64::from(digit))
    })
}

/// The user's lines and then the site's. The environment wins over them, and the first over the rest.
pub fn lines() -> Vec<Line> {
    let in_home = || Some(Path::new(&env::var_os("HOME")?).join(".nccl.conf"));
    let named = env::var_os("NCCL_CONF_FILE").filter(|it| !it.is_empty()).map(PathBuf::from);
    let files = named.or_else(in_home).into_iter().chain(["/etc/nccl.conf".into()]);
    files.filter(|file| file.is_file()).flat_map(read).collect()
}

fn read(file: PathBuf) -> Vec<Line> {
    let mut bytes = Vec::new();
    // NCCL too passes over a file that it cannot read.
    let _ = File::open(&file).and_then(|it| it.take(MAX_BYTES).read_to_end(&mut bytes));
    String::from_utf8_lossy(&bytes)
        .lines()
        .filter_map(|line| line.split_once('=').filter(|it| it.0.starts_with("NCCL_")))
        .map(|(name, value)| Line { name: name.into(), value: value.into(), file: file.clone() })
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_read_as_by_strtoll() {
        let read = ["12", "0x1f", "010", "-2", "+3 blocks", "many"].map(leading_number);
        assert_eq!(read, [12, 31, 8, -2, 3, 0].map(Some));
        assert_eq!(leading_number("99999999999999999999"), None);
    }
}
