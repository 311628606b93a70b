//! This is alone in its process, since it watches the size of the address space.

use std::hint::black_box;
use std::sync::{Arc, Barrier};

fn mapped_pages() -> u64 {
    let numbers = std::fs::read_to_string("/proc/self/statm").unwrap();
    numbers.split(' ').next().unwrap().parse().unwrap()
}

/// Otherwise the next check against `ulimit -v` would count on room that the thread is about to take.
#[test]
fn a_thread_has_reserved_its_addresses_when_spawn_returns() {
    const THREADS: usize = 4;
    let end = Arc::new(Barrier::new(THREADS + 1));
    for _ in 0..THREADS {
        let has_allocated = Arc::new(Barrier::new(2));
        let (tell, end) = (has_allocated.clone(), end.clone());
        let body = move || {
            black_box(Box::new(0));
            tell.wait();
            end.wait();
        };
        byway_base::thread::spawn("test", body).unwrap();
        let at_once = mapped_pages();
        has_allocated.wait();
        assert_eq!(at_once, mapped_pages());
    }
    end.wait();
}
