//! The ranks that rank 0 can reach, and how they tell each other things through it.

use std::time::{Duration, Instant};

use byway::{ErrorKind, World};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::Result;
use crate::job::{recv_report, send_report};

const TAG: u64 = 0;

pub struct Coordinator<'a> {
    pub world: &'a World,
    /// How long a rank may be at work between two exchanges.
    patience: Duration,
    /// On rank 0, the other ranks that still take part.
    members: Vec<usize>,
    /// On rank 0, those that dropped out, and why.
    pub lost: Vec<(usize, String)>,
}

/// Waits for a message for longer than the world's timeout. A peer's death still ends the wait.
pub fn await_message(
    world: &World,
    source: usize,
    tag: u64,
    patience: Duration,
) -> byway::Result<()> {
    let began = Instant::now();
    loop {
        match world.probe(source, tag) {
            Err(error) if error.kind() == ErrorKind::Timeout && began.elapsed() < patience => {}
            outcome => return outcome.map(drop),
        }
    }
}

impl<'a> Coordinator<'a> {
    pub fn new(world: &'a World, members: Vec<usize>, patience: Duration) -> Self {
        Self { world, patience, members, lost: Vec::new() }
    }

    /// Gives the ranks this much longer from now on.
    pub fn allow(&mut self, more: Duration) {
        self.patience += more;
    }

    fn hear<T: DeserializeOwned>(&self, source: usize, patience: Duration) -> Result<T> {
        await_message(self.world, source, TAG, patience)?;
        recv_report(self.world, source, TAG)
    }

    /// Rank 0 gets every rank's value, in their order. The others get `None`.
    pub fn gather<T: Serialize + DeserializeOwned>(&mut self, own: T) -> Result<Option<Vec<T>>> {
        if self.world.rank() != 0 {
            return send_report(self.world, &own, 0, TAG).map(|()| None);
        }
        let (mut all, began) = (vec![own], Instant::now());
        for rank in std::mem::take(&mut self.members) {
            match self.hear(rank, self.patience.saturating_sub(began.elapsed())) {
                Ok(value) => {
                    all.push(value);
                    self.members.push(rank);
                }
                Err(error) => self.lost.push((rank, error.to_string())),
            }
        }
        Ok(Some(all))
    }

    /// Every rank gets rank 0's value.
    pub fn announce<T: Serialize + DeserializeOwned>(&mut self, value: Option<T>) -> Result<T> {
        // Rank 0 may first have had to give up on another rank.
        let Some(value) = value else { return self.hear(0, 2 * self.patience) };
        for &rank in &self.members {
            // A rank that has gone is missed at the next gathering.
            let _ = send_report(self.world, &value, rank, TAG);
        }
        Ok(value)
    }

    /// Every rank gets every rank's values, in their order.
    pub fn share<T: Serialize + DeserializeOwned>(&mut self, own: Vec<T>) -> Result<Vec<T>> {
        let all = self.gather(own)?;
        self.announce(all.map(|all| all.into_iter().flatten().collect()))
    }
}
