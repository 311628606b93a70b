//! What this process holds, for tests that look for leaks.

use std::fs;

/// What each open descriptor refers to, sorted.
pub fn descriptors() -> Vec<String> {
    let entries = fs::read_dir("/proc/self/fd").expect("listing descriptors");
    let targets = entries.filter_map(|entry| fs::read_link(entry.ok()?.path()).ok());
    let mut targets: Vec<_> = targets.map(|path| path.display().to_string()).collect();
    targets.sort();
    targets
}

/// The number of threads.
pub fn threads() -> usize {
    status("Threads:")
}

/// Whether a thread has this name.
pub fn has_thread(name: &str) -> bool {
    let tasks = fs::read_dir("/proc/self/task").expect("listing threads").flatten();
    let mut names = tasks.filter_map(|task| fs::read_to_string(task.path().join("comm")).ok());
    names.any(|found| found.trim_end() == name)
}

/// The size of the address space, in bytes.
pub fn address_space() -> usize {
    status("VmSize:") * 1024
}

/// The lines of `/proc/self/maps`.
pub fn mappings() -> Vec<String> {
    let maps = fs::read_to_string("/proc/self/maps").expect("reading mappings");
    maps.lines().map(str::to_owned).collect()
}

/// Resident memory that no file backs, private and shared, in bytes.
pub fn resident_bytes() -> usize {
    (status("RssAnon:") + status("RssShmem:")) * 1024
}

fn status(field: &str) -> usize {
    let status = fs::read_to_string("/proc/self/status").expect("reading the process's status");
    let value = status.lines().find_map(|line| line.strip_prefix(field));
    let number = value.and_then(|value| value.split_whitespace().next()?.parse().ok());
    number.expect(field)
}
