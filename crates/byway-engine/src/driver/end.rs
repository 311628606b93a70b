//! The waits of a rank that is ending, or is leaving a group.

use std::time::Duration;

use byway_base::clock::Instant;
use byway_base::log::Level;
use byway_proto::frame::Goodbye;

use super::SharedEngine;
use crate::closing::Awaited;
use crate::engine::Engine;
use crate::group::GroupId;
use crate::op::Op;

/// After this long an orderly end says whom it waits for, and any other waits no more.
const BRIEF: Duration = Duration::from_secs(5);
/// How often an end asks whether to go on waiting.
const SLICE: Duration = Duration::from_millis(100);

/// Says whether to go on waiting.
type GoOn<'a> = &'a mut dyn FnMut() -> bool;

fn begin_closing(engine: &mut Engine, goodbye: Goodbye) {
    let (closing, messenger) = engine.closing();
    closing.begin(&messenger.tables().ops, goodbye);
}

fn step_closing(engine: &mut Engine) -> Awaited {
    let (closing, messenger) = engine.closing();
    closing.step(messenger, Instant::now())
}

fn has_unfinished_sends(engine: &mut Engine) -> bool {
    engine.tables().ops.values().any(Op::is_unfinished_send)
}

impl SharedEngine {
    /// Closes the engine. Unless this rank has `failed`, its sends go on for as long as `go_on` agrees.
    pub fn close(&self, failed: bool, timeout: Duration, go_on: GoOn) {
        self.fail_all(!failed);
        self.say_goodbye(if failed { Goodbye::Failed } else { Goodbye::Closed }, timeout, go_on);
        self.fail_all(false);
        self.lock().close();
        self.drive_until(BRIEF, |engine| engine.is_fenced());
        self.copies.close(BRIEF);
    }

    /// Begins an orderly end. Returns false if a send is unfinished after five seconds.
    pub fn begin_end(&self, go_on: GoOn) -> bool {
        self.fail_all(true);
        begin_closing(&mut self.lock(), Goodbye::Closed);
        let began = Instant::now();
        let has_sent = |engine: &mut Engine| {
            step_closing(engine);
            !has_unfinished_sends(engine)
        };
        while !self.drive_until(SLICE, has_sent) && go_on() {
            if began.elapsed() >= BRIEF {
                self.warn_of_slow_end(&step_closing(&mut self.lock()));
                return false;
            }
        }
        true
    }

    /// The process is exiting. Other threads, and later exit handlers, may still be using the engine. So
    /// it stays open, unless a send waits for its receive: two ranks that exit might then wait for each other.
    pub fn exit(&self, status: i32, timeout: Duration) {
        let goodbye = match &mut *self.peek() {
            engine if engine.is_closed() => return,
            _ if status != 0 => Goodbye::Failed,
            engine => {
                if has_unfinished_sends(engine) {
                    Goodbye::Closed
                } else {
                    Goodbye::Exiting
                }
            }
        };
        self.say_goodbye(goodbye, timeout, &mut || true);
    }

    /// For a process that is about to end without its exit handlers. Waits until its small sends have reached
    /// the other hosts. `go_on` is asked whenever some have.
    pub fn linger(&self, go_on: GoOn) {
        let mut last = None;
        self.drive_until(Duration::MAX, |engine| {
            let connected = engine.tables().peers.connected().to_vec();
            let unread = |rank| {
                Some(engine.unread_by(rank))
                    .filter(|&it| it > 0 && !engine.tables().peers[rank].connection().has_arrived())
            };
            let before = std::mem::replace(
                &mut last,
                connected.into_iter().filter_map(unread).reduce(u64::saturating_add),
            );
            last.is_none() || (last != before && !go_on())
        });
    }

    /// For a group that is about to be dropped. Refuses the messages that no receive waits for, and waits
    /// until its own sends have ended.
    pub fn finish_sends(&self, group: GroupId, timeout: Duration, go_on: GoOn) {
        self.lock().stop_receiving(group);
        self.await_peers(timeout, go_on, |engine| Awaited::in_group(engine.tables(), group));
    }

    fn fail_all(&self, keeps_sends: bool) {
        self.lock().fail_all(keeps_sends);
        self.drive_until(BRIEF, |engine| engine.is_fenced());
    }

    /// Says goodbye to every peer, and waits until they have all that was sent to them.
    fn say_goodbye(&self, goodbye: Goodbye, timeout: Duration, go_on: GoOn) {
        begin_closing(&mut self.lock(), goodbye);
        self.await_peers(
            if goodbye == Goodbye::Failed { timeout.min(BRIEF) } else { timeout },
            go_on,
            step_closing,
        );
        let mut engine = self.peek();
        let (closing, messenger) = engine.closing();
        if let count @ 1.. = closing.unreceived(&messenger.tables().ops) {
            let sends = if count == 1 { "send" } else { "sends" };
            self.warn(format_args!("closed with {count} {sends} that nobody received"));
        }
    }

    /// Waits until no peer is `awaited`, and says which are if that takes long.
    fn await_peers(
        &self,
        timeout: Duration,
        go_on: GoOn,
        awaited: impl Fn(&mut Engine) -> Awaited,
    ) {
        let (began, mut has_warned) = (Instant::now(), false);
        while !self.drive_until(SLICE, |engine| awaited(engine).is_empty()) {
            let is_over = began.elapsed() >= timeout || !go_on();
            let awaited = awaited(&mut self.lock());
            if is_over {
                if awaited.has_messages() {
                    self.warn(format_args!("ends without waiting any longer for {awaited}, so its last messages may be lost."));
                }
                return;
            } else if began.elapsed() >= BRIEF
                && !awaited.is_empty()
                && !std::mem::replace(&mut has_warned, true)
            {
                self.warn_of_slow_end(&awaited);
            }
        }
    }

    /// Drives the engine until `done`, which it returns, or for `time`. No signal comes for what is waited
    /// for here.
    fn drive_until(&self, time: Duration, mut done: impl FnMut(&mut Engine) -> bool) -> bool {
        let began = Instant::now();
        while !done(&mut self.lock()) {
            let waited = began.elapsed();
            if waited >= time {
                return false;
            }
            let step = (waited / 4).clamp(Duration::from_micros(50), Duration::from_millis(10));
            self.wait(self.lock(), None, step, |_| None::<()>);
        }
        true
    }

    fn warn_of_slow_end(&self, awaited: &Awaited) {
        self.warn(format_args!(
            "is ending, and waits for {awaited}. It goes on waiting while they live and have not closed, until Ctrl-C or the timeout."
        ));
    }

    fn warn(&self, what: std::fmt::Arguments) {
        self.worker.log().say(
            Level::Warn,
            format_args!("rank {} {what}", self.worker.shown(self.worker.rank())),
        );
    }
}
