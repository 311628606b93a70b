//! The fast path for the commonest receive: one host buffer, from a named rank.
//!
//! Posting, matching and ending an operation take longer than a small message takes to arrive. So
//! such a receive is at first only noted. When its caller waits, and nothing older is in the engine,
//! it takes its message straight off the wire, and so do the receives behind it whose messages are
//! there too. Any other use of the engine first posts the noted receives in order, so nothing else
//! needs to know of them.

use std::collections::VecDeque;

use byway_proto::matching::Key;
use byway_transport::memory::Region;

use crate::group::{GroupId, Space};
use crate::message::Status;
use crate::messenger::Messenger;
use crate::op::{OpId, Parts, Transfer};

/// The most receives that can be noted, or have been and not yet been waited for.
const REQUESTS: usize = 256;
/// The longest receive that is ended before its caller asks. Longer ones would gain nothing.
const SHORT: usize = 128;

/// Names a noted receive.
#[derive(Clone, Copy)]
pub struct FastRequest(pub usize);

/// A receive that could take the fast path.
#[derive(Clone, Copy)]
pub struct FastReceive {
    pub group: GroupId,
    /// In the world.
    pub source: usize,
    pub tag: Option<u64>,
    pub region: Region,
}

impl FastReceive {
    pub(crate) fn transfer(self) -> Transfer {
        let context = self.group.context(Space::Messages);
        let key = Key { context, source: Some(self.source as u32), tag: self.tag };
        Transfer::new(self.group, key, Parts::from_buf([self.region]))
    }
}

#[derive(Clone, Copy)]
#[repr(u64)]
enum State {
    Noted(FastReceive),
    Posted(OpId),
    /// It got its message while an older receive was waited for.
    Received(Status),
}

pub(crate) struct FastPath {
    /// By request.
    states: Vec<State>,
    free: Vec<FastRequest>,
    /// The requests that are still `Noted`, oldest first.
    noted: VecDeque<FastRequest>,
}

impl FastPath {
    pub(crate) fn new() -> Self {
        let (states, free) = (
            vec![State::Posted(OpId::default()); REQUESTS],
            (0..REQUESTS).map(FastRequest).collect(),
        );
        Self { states, free, noted: VecDeque::with_capacity(REQUESTS) }
    }

    /// Notes a receive, unless there is something to do about it now.
    #[inline(always)]
    pub(crate) fn note(
        &mut self,
        messenger: &Messenger,
        receive: FastReceive,
    ) -> Option<FastRequest> {
        if !messenger.may_put_off_receive(receive.source) {
            return None;
        }
        let request = self.free.pop()?;
        self.states[request.0] = State::Noted(receive);
        self.noted.push_back(request);
        Some(request)
    }

    #[inline(always)]
    pub(crate) fn has_noted(&self) -> bool {
        !self.noted.is_empty()
    }

    #[inline(never)]
    pub(crate) fn post_noted(&mut self, messenger: &mut Messenger) {
        while let Some(request) = self.noted.pop_front() {
            if let State::Noted(receive) = self.states[request.0] {
                self.states[request.0] = State::Posted(messenger.post_receive(receive.transfer()));
            }
        }
    }

    /// Ends a request, with a short wait for its message if it is next in line. Failing that, returns
    /// the operation that it has become.
    #[inline(always)]
    pub(crate) fn complete(
        &mut self,
        messenger: &mut Messenger,
        request: FastRequest,
    ) -> Result<Status, OpId> {
        match self.states[request.0] {
            State::Received(status) => {
                self.free.push(request);
                return Ok(status);
            }
            State::Noted(receive) if self.noted.front().is_some_and(|it| it.0 == request.0) => {
                if let Some(status) = self.receive(messenger, receive) {
                    self.noted.pop_front();
                    self.free.push(request);
                    if self.noted.len() > 1 && status.len <= SHORT {
                        self.receive_following(messenger, receive.group, receive.source);
                    }
                    return Ok(status);
                }
            }
            _ => {}
        }
        self.release(messenger, request)
    }

    /// After a receive from this source: ends the next ones from it for as long as their messages are
    /// there. What allowed the first still holds, and checking it costs as much as taking a message.
    #[inline(never)]
    fn receive_following(&mut self, messenger: &mut Messenger, group: GroupId, source: usize) {
        // The last is left to `receive`, which may then poll at little cost.
        while self.noted.len() > 1
            && let Some(&FastRequest(next)) = self.noted.front()
            && let State::Noted(mut receive) = self.states[next]
            && (receive.group, receive.source) == (group, source)
            && receive.region.len() <= SHORT
            && let Some(status) =
                messenger.take_next_message(group, source, receive.tag, receive.region.bytes_mut())
        {
            self.states[next] = State::Received(status);
            self.noted.pop_front();
        }
    }

    /// Ends a request without a wait. Returns its status, or else the operation that it has become.
    #[inline(never)]
    pub(crate) fn release(
        &mut self,
        messenger: &mut Messenger,
        request: FastRequest,
    ) -> Result<Status, OpId> {
        self.post_noted(messenger);
        self.free.push(request);
        match self.states[request.0] {
            State::Received(status) => Ok(status),
            State::Posted(id) => Err(id),
            State::Noted(_) => unreachable!("it has just been posted"),
        }
    }

    /// Takes the message if it comes at once. No older receive may be noted.
    #[inline(always)]
    pub(crate) fn receive(
        &mut self,
        messenger: &mut Messenger,
        FastReceive { group, source, tag, mut region }: FastReceive,
    ) -> Option<Status> {
        // A poll posts all that is noted, so it is put off to the end of a batch if one is in sight.
        let slack = if self.noted.len() > 1 { REQUESTS as u32 } else { 0 };
        if !messenger.may_bypass_poll(slack) {
            return None;
        }
        messenger.take_message(group, source, tag, region.bytes_mut())
    }
}
