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
    thread_state(name).is_some()
}

/// The kernel's letter for the thread with this name, such as `R` for running and `S` for asleep.
pub fn thread_state(name: &str) -> Option<char> {
    let tasks = fs::read_dir("/proc/self/task").expect("listing threads").flatten();
    let mut stats = tasks.filter_map(|task| fs::read_to_string(task.path().join("stat")).ok());
    stats.find_map(|stat| stat.split_once(&format!(" ({name}) "))?.1.chars().next())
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

/// The part of that which is shared.
pub fn shared_bytes() -> usize {
    status("RssShmem:") * 1024
}

/// How often the calling thread has slept.
pub fn wake_ups() -> usize {
    number_in("/proc/thread-self/status", "voluntary_ctxt_switches:")
}

fn status(field: &str) -> usize {
    number_in("/proc/self/status", field)
}

fn number_in(file: &str, field: &str) -> usize {
    let status = fs::read_to_string(file).expect("reading the process's status");
    let value = status.lines().find_map(|line| line.strip_prefix(field));
    let number = value.and_then(|value| value.split_whitespace().next()?.parse().ok());
    number.expect(field)
}
