//! What a group's streams wait for. The engine does not run them, so whoever watches them tells it.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use byway_base::clock::Instant;
use byway_base::thread::Locked;
use byway_status::{Awaited, GroupState, History, Hold, LongestWaits, Report, Second, Wait};
use byway_transport::Worker;

use crate::group::GroupId;

/// A stream's wait for other ranks' streams.
pub struct StreamWait {
    /// Unique among the waits that are under way at one time.
    pub key: u64,
    /// It has begun since the last look.
    pub is_fresh: bool,
    /// In the world.
    pub ranks: Vec<usize>,
    /// For a message, whether it is a send.
    pub sends: Option<bool>,
}

#[derive(Default)]
struct State {
    /// Each with when it was first seen.
    waits: Vec<(StreamWait, Instant)>,
    is_busy: bool,
    /// The only collective that is enqueued is the last that was called.
    is_last_running: bool,
    seen: Instant,
    longest: LongestWaits,
    collectives: History,
    messages: History,
}

/// One group's waits on streams. Reports include them until it is dropped.
pub struct StreamRecord {
    group: GroupId,
    worker: Arc<Worker>,
    state: Mutex<State>,
}

impl StreamRecord {
    pub(crate) fn new(group: GroupId, worker: Arc<Worker>) -> Self {
        Self {
            group,
            worker,
            state: Mutex::new(State { seen: Instant::now(), ..State::default() }),
        }
    }

    /// To be called many times a second. The streams may be `is_busy` without a wait, and have so many
    /// collectives `enqueued` outside graphs.
    pub fn note(&self, now: Instant, waits: Vec<StreamWait>, is_busy: bool, enqueued: u64) {
        let state = &mut *self.state.locked();
        let (mut earlier, seen) = (std::mem::take(&mut state.waits), state.seen);
        for wait in waits {
            let same = earlier.extract_if(.., |it| it.0.key == wait.key && !wait.is_fresh).next();
            state.waits.push((wait, same.map_or(now, |it| it.1)));
        }
        earlier.iter().map(|it| seen - it.1).max().into_iter().for_each(|it| state.longest.add(it));
        for (history, of_messages) in [(&mut state.collectives, false), (&mut state.messages, true)]
        {
            let waits = state.waits.iter().filter(|it| it.0.sends.is_some() == of_messages);
            if let Some(since) = waits.map(|it| it.1).min() {
                history.add(
                    since.min(seen).since_origin(),
                    seen.since_origin(),
                    now.since_origin(),
                );
            }
        }
        (state.seen, state.is_busy, state.is_last_running) = (now, is_busy, enqueued == 1);
        if let Some(since) = state.waits.iter().map(|it| it.1).min()
            && let Some(observer) = self.worker.observer()
        {
            observer.on_wait(now - since);
        }
    }

    pub(crate) fn group(&self) -> GroupId {
        self.group
    }

    pub(crate) fn add_to(&self, report: &mut Report, group: &mut GroupState, now: Instant) {
        let state = self.state.locked();
        let wait = |awaited, waited: Duration| Wait {
            group: Some(group.key),
            awaited,
            waited,
            hold: Hold::Watched,
            thread: None,
            is_on_other_thread: false,
        };
        let collective = state.waits.iter().filter(|it| it.0.sends.is_none());
        if let Some(since) = collective.clone().map(|it| it.1).min() {
            let ranks = collective.flat_map(|it| &it.0.ranks).copied().collect();
            let call = group.last_call.clone().filter(|_| state.is_last_running);
            report.waits.push(wait(Awaited::Stream { ranks, call }, now - since));
        }
        for (StreamWait { ranks, sends, .. }, since) in &state.waits {
            let peer = ranks.first().copied();
            let message =
                sends.map(|sends| Awaited::Message { peer, sends, tag: None, is_on_stream: true });
            report.waits.extend(message.map(|message| wait(message, now - *since)));
        }
        group.is_behind_gpu |= state.is_busy && state.waits.is_empty();
        Second::add_up(&mut group.stream_history, state.collectives.seconds(now.since_origin()));
        Second::add_up(&mut report.message_history, state.messages.seconds(now.since_origin()));
        report.usual_wait = report.usual_wait.max(state.longest.usual());
    }
}
