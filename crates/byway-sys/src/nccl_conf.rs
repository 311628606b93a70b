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

/// NCCL too ignores what is no number.
pub fn switch(name: &str) -> Option<bool> {
    variable(name)?.parse::<i64>().ok().map(|number| number != 0)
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
