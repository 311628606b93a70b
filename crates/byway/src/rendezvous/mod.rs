//! Brings a job's ranks together, so that each learns every other's address.
//!
//! The root is rank 0, the creator of a unique id, or a thread there, which is no rank. It greets with a
//! fresh nonce. Every other rank answers with a claim, which holds its address and a nonce of its own.
//! When all have claimed, the root sends the table of addresses. A TCP port, a shared file and torchrun's
//! store carry the same messages.
//!
//! PMIx, PMI and the caller's all-gather need no root: they bring every claim to every rank.

mod all_gather;
mod claims;
mod client;
mod dial;
mod encryption;
mod file;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzzing;
mod message;
mod pmi;
mod pmix;
mod rounds;
mod store;
mod store_client;
mod tcp_client;
mod tcp_root;
#[cfg(test)]
mod tests;
mod unique_id;

use std::fmt::Display;
use std::io;
use std::time::Duration;

use rustix::event::{EventfdFlags, PollFd, Timespec, eventfd};
use rustix::io::Errno;

pub(crate) use self::message::fresh_nonce;
use self::message::{Claim, Nonce};
use crate::settings::{MAX_SIZE, MAX_TIMEOUT, Membership, Place};
use crate::{Error, ErrorKind, Result, WIRE_VERSION};
use byway_base::clock::Instant;

/// The longest address, in bytes.
const MAX_ADDRESS: usize = 4096;

/// How long past its deadline a rank stays to tell, or to hear, why the start failed.
const GRACE: Duration = Duration::from_secs(1);

/// Stands for the rank of a root that is only a thread. Such a root takes the world's size from the first claim.
const NO_RANK: usize = usize::MAX;

/// Every rank's address, by rank.
type Addresses = Vec<Vec<u8>>;

/// Publishes `address` and waits for the addresses of all ranks.
pub(crate) fn gather(member: &Membership, address: &[u8], timeout: Duration) -> Result<Addresses> {
    check_len(address)?;
    match &member.place {
        Some(place) => Bootstrap::new(member, address, timeout).run(place),
        None => Ok(vec![address.to_vec()]),
    }
}

/// The same through the caller's all-gather, which alone decides how long it takes.
pub(crate) fn gather_with(
    member: &Membership,
    address: &[u8],
    all_gather: impl FnMut(&[u8], &mut [u8]) -> Result<(), String>,
) -> Result<Addresses> {
    check_len(address)?;
    let bootstrap = Bootstrap::new(member, address, MAX_TIMEOUT);
    all_gather::gather_with(&bootstrap, all_gather)
        .map_err(|it| bootstrap.error("by all-gather", it))
}

fn check_len(address: &[u8]) -> Result<()> {
    if address.len() > MAX_ADDRESS {
        let len = address.len();
        let text = format!(
            "this rank's addresses take {len} bytes, and the limit is {MAX_ADDRESS}; \
             choose fewer with BYWAY_INTERFACES"
        );
        return Err(Error::new(ErrorKind::Limit, text));
    }
    Ok(())
}

/// One rank's attempt to meet the others.
struct Bootstrap<'a> {
    member: &'a Membership,
    address: &'a [u8],
    version: u32,
    start: Instant,
    deadline: Instant,
}

impl<'a> Bootstrap<'a> {
    fn new(member: &'a Membership, address: &'a [u8], timeout: Duration) -> Self {
        let start = Instant::now();
        let deadline = start + timeout.min(MAX_TIMEOUT);
        Self { member, address, version: WIRE_VERSION, start, deadline }
    }

    fn run(&self, place: &Place) -> Result<Addresses> {
        self.meet(place).map_err(|failure| self.error(format_args!("at {place}"), failure))
    }

    fn meet(&self, place: &Place) -> Result<Addresses, Failure> {
        // Name lookups and launchers' libraries need descriptors too, and may not say that they do.
        with_room(|| eventfd(0, EventfdFlags::CLOEXEC)).map_err(io::Error::from)?;
        match (place, self.member.rank) {
            (Place::Tcp { host, port } | Place::Step { host, port, .. }, rank) => match rank {
                0 => tcp_root::host(self, host, *port),
                _ => tcp_client::join(self, || dial::by_name(host, *port, self.deadline)),
            },
            (Place::File(path), 0) => file::host(self, path),
            (Place::File(path), _) => file::join(self, path),
            (Place::Store { host, port }, _) => store::run(self, host, *port),
            (Place::Pmix, _) => pmix::gather(self),
            (Place::Pmi(descriptor), _) => pmi::gather(self, *descriptor),
            (Place::Id(id), _) => unique_id::run(self, &id.0),
        }
    }

    fn error(&self, how: impl Display, Failure { text, rank }: Failure) -> Error {
        let error =
            Error::new(ErrorKind::Rendezvous, format!("the rendezvous {how} failed: {text}"));
        match rank.filter(|&rank| rank != self.member.rank) {
            Some(rank) => error.about(rank),
            None => error,
        }
    }

    fn claim(&self, nonce: Nonce) -> Claim {
        let Membership { rank, size, .. } = *self.member;
        Claim { version: self.version, size, rank, nonce, address: self.address.to_vec() }
    }

    /// Why `claim` does not belong in this rank's world.
    fn objection(&self, claim: &Claim) -> Option<String> {
        self.objection_of(self.member.rank, self.member.size, claim)
    }

    /// The same for the world of rank `own`.
    fn objection_of(&self, own: usize, own_size: usize, claim: &Claim) -> Option<String> {
        let Claim { version, size, rank, .. } = *claim;
        let own_version = self.version;
        Some(if version != own_version {
            format!(
                "rank {rank} speaks version {version} of byway's protocol and rank {own} version \
                 {own_version}; install the same byway everywhere"
            )
        } else if size != own_size {
            format!(
                "rank {rank} says that the world has {size} ranks, and rank {own} says {own_size}"
            )
        } else if rank >= size || size > MAX_SIZE || claim.address.len() > MAX_ADDRESS {
            format!("the claim to rank {rank} is malformed")
        } else {
            return None;
        })
    }

    fn is_over(&self) -> bool {
        Instant::now() >= self.deadline
    }

    /// Sleeps between two tries, for an eighth of the time waited so far: local ranks meet within
    /// a millisecond of each other, and a long wait costs little.
    fn pause(&self) {
        let pause = self.start.elapsed() / 8;
        std::thread::sleep(pause.clamp(Duration::from_micros(200), GRACE / 10));
    }

    fn without_root(&self, detail: impl Display) -> Failure {
        let waited = self.deadline - self.start;
        self.blame_root(format_args!("did not arrive within {waited:?} ({detail})"))
    }

    fn blame_root(&self, deed: impl Display) -> Failure {
        match self.member.place {
            Some(Place::Id(_)) => Failure::new(format!("the id's creator {deed}")),
            _ => Failure::about(0, format!("rank 0 {deed}")),
        }
    }

    fn other_secret(&self) -> Failure {
        match self.member.place {
            Some(Place::Id(_)) => Failure::new("the port belongs to another job"),
            Some(Place::Step { .. }) => {
                self.blame_root("there belongs to another job step, or has another BYWAY_SECRET")
            }
            _ => self.blame_root("and this rank do not have the same BYWAY_SECRET"),
        }
    }
}

/// Returns when a descriptor is ready or at the deadline, and often sooner.
fn poll_until(fds: &mut [PollFd<'_>], deadline: Instant) -> io::Result<()> {
    let left = Timespec::try_from(deadline.next_sleep(Instant::now())).map_err(io::Error::other)?;
    match rustix::event::poll(fds, Some(&left)) {
        Ok(_) | Err(Errno::INTR) => Ok(()),
        Err(error) => Err(error.into()),
    }
}

/// Makes a descriptor, if need be after raising the soft limit on open files.
fn with_room<T>(open: impl Fn() -> Result<T, Errno>) -> Result<T, Errno> {
    match open() {
        Err(Errno::MFILE) => {
            // Another thread may have raised it meanwhile, so the second try is made in any case.
            byway_sys::os::raise_open_file_limit();
            open()
        }
        result => result,
    }
}

/// After [`with_room`] this is the hard limit, which no waiting lifts.
fn is_out_of_descriptors(error: &io::Error) -> bool {
    Errno::from_io_error(error) == Some(Errno::MFILE)
}

/// Why a bootstrap failed, and the rank at fault if there is one.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
struct Failure {
    text: String,
    rank: Option<usize>,
}

impl Failure {
    fn new(text: impl Into<String>) -> Self {
        Self { text: text.into(), rank: None }
    }

    fn about(rank: usize, text: impl Into<String>) -> Self {
        Self { text: text.into(), rank: Some(rank) }
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        let advice = match is_out_of_descriptors(&error) {
            true => {
                "; this rank has reached the hard limit on open files, so raise that (ulimit -Hn)"
            }
            false => "",
        };
        Self::new(format!("{error}{advice}"))
    }
}
