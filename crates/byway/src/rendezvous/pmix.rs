//! The key-value space of Open MPI's `mpirun` and of `srun --mpi=pmix`.
//!
//! The connection is kept until the process exits. A server that sees a rank disconnect lets the
//! others' next fence pass without it, and Open MPI 4 cannot start after a reconnection.

use std::ffi::CString;
use std::sync::{Arc, Mutex, mpsc};

use byway_sys::pmix::{self, Client, Fence};

use super::rounds::{self, KeyValueSpace, Rounds};
use super::{Addresses, Bootstrap, Failure, GRACE};
use byway_base::clock::Instant;

static ROUNDS: Mutex<Option<Rounds<Pmix>>> = Mutex::new(None);

struct Pmix {
    client: Arc<Client>,
    fence: Option<Fence>,
}

pub(super) fn gather(bootstrap: &Bootstrap<'_>) -> Result<Addresses, Failure> {
    let connect = || {
        let client = pmix::client()?;
        // Without a server to talk to, libpmix may carry on as rank 0 of a job of its own.
        if client.rank() != bootstrap.member.rank {
            return Err(Failure::new(format!("PMIx knows this process as rank {}", client.rank())));
        }
        byway_sys::os::at_exit(disconnect);
        Ok(Pmix { client, fence: None })
    };
    rounds::take_turn(bootstrap, &ROUNDS, connect, |rounds| rounds.agree(bootstrap))
}

/// `mpirun` kills the job when a rank exits without this. That is left to happen if the others may
/// be waiting for this rank.
fn disconnect(_status: i32) {
    if let Ok(mut rounds) = ROUNDS.try_lock() {
        rounds.take_if(|rounds| rounds.is_at_rest());
    }
}

fn key(round: u64) -> CString {
    CString::new(format!("byway.{round}")).expect("digits are not zero bytes")
}

impl KeyValueSpace for Pmix {
    fn post(&mut self, round: u64, entry: &[u8]) -> Result<(), Failure> {
        self.client.put(&key(round), entry)?;
        self.fence = Some(self.client.fence());
        Ok(())
    }

    fn wait(&mut self, deadline: Instant) -> Result<bool, Failure> {
        loop {
            let sleep = deadline.next_sleep(Instant::now());
            let outcome = self.fence.as_ref().and_then(|fence| fence.wait(sleep)).transpose()?;
            if outcome.is_some() || sleep.is_zero() {
                return Ok(outcome.is_some());
            }
        }
    }

    fn read(&mut self, round: u64, rank: usize) -> Result<Vec<u8>, Failure> {
        Ok(self.client.get(rank, &key(round))?)
    }

    /// Asks on another thread, because a server keeps silent about a rank until that has posted.
    fn absentee(&mut self, round: u64, size: usize) -> Option<usize> {
        let (client, (tell, answers)) = (self.client.clone(), mpsc::channel());
        let ask = move |rank| tell.send(client.fetch(rank, &key(round)).is_ok());
        let search = move || (0..size).try_for_each(ask);
        std::thread::Builder::new().name("byway-pmix".into()).spawn(search).ok()?;
        let began = Instant::now();
        (0..size)
            .take_while(|_| began.elapsed() < 3 * GRACE)
            .find(|_| answers.recv_timeout(2 * GRACE) != Ok(true))
    }
}

impl From<pmix::Error> for Failure {
    fn from(error: pmix::Error) -> Self {
        let advice = match error {
            pmix::Error::NoLibrary(_) => {
                "; add its folder to LD_LIBRARY_PATH, or set BYWAY_RENDEZVOUS"
            }
            _ => "",
        };
        Self::new(format!("{error}{advice}"))
    }
}
