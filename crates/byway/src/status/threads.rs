//! Which of this process's threads could make a call. A rank that waits is stuck for certain only if no other can.

use byway_sys::os::Thread;

/// How the names begin of threads that do only a library's own work. A thread that may run the program's
/// callbacks or calls, such as `byway-finish`, is not among them.
const LIBRARY_THREADS: &[&str] = &[
    "byway-connect",
    "byway-contexts",
    "byway-copy",
    "byway-free",
    "byway-interrupt",
    "byway-pack",
    "byway-pair",
    "byway-pmix",
    "byway-progress",
    "byway-prove",
    "byway-proxy",
    "byway-register",
    "byway-root",
    "byway-status",
    "byway-watchdog",
    "byway-window",
    // The CUDA driver's.
    "cuda-EvtHandlr",
    "cuda0",
    // PyTorch's.
    "gloo_tcp_loop",
    "pt_nccl_heartbt",
    "pt_nccl_watchdg",
    "pt_tcpstore",
    // An allocator's.
    "jemalloc_bg_thd",
];

/// The program's one thread that is not parked, and the parked ones with how often each has fallen asleep.
fn look() -> Option<(Thread, Vec<(Thread, u64)>)> {
    // Threads inherit the program's name, whatever that is.
    let (inherited, mut awake) = (Thread(std::process::id() as i32).name()?, None);
    let is_librarys =
        |name: String| name != inherited && LIBRARY_THREADS.iter().any(|it| name.starts_with(it));
    let mut parked = Vec::new();
    for thread in Thread::all()?.into_iter().filter(|it| !it.name().is_some_and(is_librarys)) {
        match thread.parked_after() {
            Some(count) => parked.push((thread, count)),
            // Those that answer questions come and go, and one that has ended has no name.
            None if thread.has_ended() => {}
            None if awake.is_none() => awake = Some(thread),
            None => return None,
        }
    }
    Some((awake?, parked))
}

/// The only thread of the program that can go on unless another wakes it. `None` if there are more, or may be.
pub(super) fn sole() -> Option<i32> {
    // One thread may wake another and then park, between the looks at them. Then the next look differs.
    let mut last = look()?;
    (0..3).find_map(|_| {
        let next = look()?;
        (std::mem::replace(&mut last, next) == last).then_some(last.0.0)
    })
}
