//! Reads /proc and /sys, where anything may be missing.

use std::fs::{self, File};
use std::io::Read;
use std::path::Path;

const MAX_BYTES: u64 = 1 << 20;

/// The file's text, trimmed. Empty if it cannot be read, or is no regular file.
pub(super) fn text(path: impl AsRef<Path>) -> String {
    let mut bytes = Vec::new();
    if path.as_ref().is_file() {
        let _ = File::open(path).and_then(|file| file.take(MAX_BYTES).read_to_end(&mut bytes));
    }
    String::from_utf8_lossy(&bytes).trim().into()
}

/// The names in a folder, with `mlx5_2` before `mlx5_10`.
pub(super) fn names(folder: impl AsRef<Path>) -> Vec<String> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut names: Vec<String> =
        entries.map(|entry| entry.file_name().to_string_lossy().into()).collect();
    names.sort_by_key(|name| (name.len(), name.clone()));
    names
}

/// The last part of where a link leads.
pub(super) fn link_name(link: impl AsRef<Path>) -> Option<String> {
    Some(fs::read_link(link).ok()?.file_name()?.to_string_lossy().into())
}

pub(super) fn exists(path: impl AsRef<Path>) -> bool {
    path.as_ref().exists()
}
