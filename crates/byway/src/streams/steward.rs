//! The *steward*: the thread that relays a group's chunks, watches its streams, and releases them after
//! a failure. It makes no driver call, so nothing that a program does on its GPU can stop it.

use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::{Duration, Instant};

use super::Core;
use super::relay::Relay;
use super::release::Release;
use super::watch::Watch;
use crate::paths::Activity;

/// How often the streams are looked at.
const TICK: Duration = Duration::from_millis(50);
/// No signal comes when a stream hands over a chunk, so the relays are polled: without pause for this
/// long after anything has happened,
const STAMINA: Duration = Duration::from_micros(500);
/// this often while an operation is enqueued,
const EXPECTANT: Duration = Duration::from_micros(50);
/// and this often once a graph could be launched at any time.
const GRAPHS: Duration = Duration::from_millis(1);

pub(super) fn run(core: &Core) {
    let (mut relays, mut known) = (Vec::new(), 0);
    let (mut watch, mut release) = (Watch::default(), Release::default());
    let (mut stirred, mut looked) = (Instant::now(), Instant::now());
    while !core.is_closed.load(SeqCst) {
        let pairs = core.open_pairs();
        relays.extend(
            pairs[known..].iter().filter(|pair| pair.is_relayed()).cloned().map(Relay::new),
        );
        known = pairs.len();
        drop(pairs);
        let (mut now, busy) = (Instant::now(), !relays.is_empty() && core.is_busy());
        if !relays.is_empty() {
            let mut engine = if busy { core.shared.lock() } else { core.shared.peek() };
            // While no stream waits, the engine is left to its own thread.
            let mut moved = busy && core.shared.step(&mut engine) == Activity::Moved;
            relays.iter_mut().for_each(|relay| moved |= relay.turn(core, &mut engine));
            if moved {
                core.shared.rouse(&mut engine);
                now = Instant::now();
                stirred = now;
            }
        }
        if core.must_look.swap(false, SeqCst) || now - looked >= TICK {
            looked = now;
            watch.look(core, &mut relays);
            release.tend(core);
        }
        if relays.is_empty() {
            thread::park_timeout(TICK);
        } else if now - stirred < STAMINA {
            thread::yield_now();
        } else if busy {
            thread::park_timeout(EXPECTANT);
        } else {
            core.is_dozing.store(true, SeqCst);
            if !core.is_busy() {
                thread::park_timeout(if core.is_captured.load(SeqCst) { GRAPHS } else { TICK });
            }
            if !core.is_dozing.swap(false, SeqCst) {
                stirred = Instant::now();
            }
        }
    }
    relays.into_iter().for_each(|relay| relay.stop(core));
    release.close(core);
}
