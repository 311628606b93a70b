//! What answers questions about a rank, and hears of its long waits.

use std::sync::Arc;
use std::time::Duration;

use byway_base::clock::Instant;
use byway_sys::os::Descriptor;

use crate::channel::{Channel, poll_briefly};

/// How long a peer has to put its question, and again to read the answer.
const PATIENCE: Duration = Duration::from_secs(2);

/// None of its methods blocks or takes the engine's lock.
pub trait Observer: Send + Sync {
    /// A socket of its own, which the endpoint's thread watches.
    fn listener(&self) -> Option<Arc<Descriptor>>;

    /// When that socket is to be watched again, if it sits out now.
    fn paused_until(&self) -> Option<Instant>;

    /// On the endpoint's thread: the socket may have signalled, or the observer has asked for a turn.
    fn take_turn(self: Arc<Self>);

    fn on_query(self: Arc<Self>, query: Query);

    /// A call has waited for other ranks for this long. It is told so about twice a second, under the
    /// engine's lock.
    fn on_wait(self: Arc<Self>, waited: Duration);

    /// What is known of who has held up a wait that has lasted this long.
    fn explain(&self, waited: Duration) -> Option<String>;
}

/// The connection of a peer that is about to [ask](crate::ask) something.
pub struct Query(Channel);

impl Query {
    pub(crate) fn new(channel: Channel) -> Self {
        Self(channel)
    }

    /// Waits for the question and sends its answer, for as long as `go_on` agrees.
    pub fn answer(
        mut self,
        go_on: &dyn Fn() -> bool,
        answer: impl FnOnce(&[u8]) -> Option<Vec<u8>>,
    ) {
        let question = self.until(go_on, |channel| channel.receive().ok());
        if let Some(answer) = question.and_then(|question| answer(&question)) {
            self.0.queue(&answer);
            self.until(go_on, |channel| channel.flush().ok().map(|is_sent| is_sent.then_some(())));
        }
    }

    /// `step` returns `None` if the connection is broken.
    fn until<T>(
        &mut self,
        go_on: &dyn Fn() -> bool,
        step: impl Fn(&mut Channel) -> Option<Option<T>>,
    ) -> Option<T> {
        let began = Instant::now();
        while go_on() && began.elapsed() < PATIENCE {
            match step(&mut self.0)? {
                Some(result) => return Some(result),
                None => drop(poll_briefly([self.0.interest()].into_iter())),
            }
        }
        None
    }
}
