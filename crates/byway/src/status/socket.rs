//! The socket at which a user asks a rank. Its name is in the abstract namespace, so it needs no folder,
//! vanishes with the rank, and shows in `/proc/net/unix`.
//!
//! The rank greets, the user says [`GO`] to one of those that have, and that rank sends its job's status.

use std::os::fd::AsFd;
use std::time::Duration;

use byway_sys::os::{self, Descriptor, Process};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType};

const PREFIX: &str = "byway-status-";
const BACKLOG: i32 = 16;
const FLAGS: SocketFlags = SocketFlags::CLOEXEC.union(SocketFlags::NONBLOCK);

/// The greeting of a rank that will survey its job. It changes with the form of the status.
pub(super) const READY: u8 = b'2';
/// That of a rank whose process is in a larger world, which reports for both.
pub(super) const COVERED: u8 = b'-';
pub(super) const GO: u8 = b'?';

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Name {
    pub job: String,
    pub size: usize,
    pub rank: usize,
}

impl Name {
    /// Reads a line of `/proc/net/unix`.
    pub(super) fn find_in(line: &str) -> Option<Self> {
        let mut parts = line.rsplit_once(" @")?.1.strip_prefix(PREFIX)?.split('-');
        let (job, size, rank) =
            (parts.next()?, parts.next()?.parse().ok()?, parts.next()?.parse().ok()?);
        let is_sound = rank < size && size <= crate::settings::MAX_SIZE && job.len() <= 32;
        is_sound.then(|| Self { job: job.into(), size, rank })
    }

    fn open(&self) -> Result<(Descriptor, SocketAddrUnix), Errno> {
        let name = format!("{PREFIX}{}-{}-{}", self.job, self.size, self.rank);
        let open = || net::socket_with(AddressFamily::UNIX, SocketType::STREAM, FLAGS, None);
        Ok((Descriptor::open(open)?, SocketAddrUnix::new_abstract_name(name.as_bytes())?))
    }

    pub(super) fn listen(&self) -> Result<Descriptor, Errno> {
        let (socket, address) = self.open()?;
        net::bind(&socket, &address).and_then(|()| net::listen(&socket, BACKLOG)).map(|()| socket)
    }

    pub(super) fn connect(&self) -> Result<Descriptor, Errno> {
        let (socket, address) = self.open()?;
        net::connect(&socket, &address).map(|()| socket)
    }
}

pub(super) fn accept(listener: &Descriptor) -> Result<Descriptor, Errno> {
    Descriptor::open(|| net::accept_with(listener, FLAGS))
}

/// `None` if the other end belongs to another user. Otherwise its process, if that is visible from here.
pub(super) fn same_user_peer(socket: &Descriptor) -> Option<Option<Process>> {
    let peer = os::peer_credentials(socket).ok()?;
    (peer.uid == rustix::process::geteuid().as_raw()).then_some(peer.process)
}

pub(super) fn is_ready(socket: &Descriptor, flags: PollFlags, within: Duration) -> bool {
    let mut watched = [PollFd::from_borrowed_fd(socket.as_fd(), flags)];
    poll(&mut watched, Timespec::try_from(within).ok().as_ref()) == Ok(1)
}
