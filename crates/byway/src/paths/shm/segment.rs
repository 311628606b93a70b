//! The memory that two ranks of one host share, and how each hands its half to the other.

use std::io::{IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::AsFd;
use std::sync::atomic::AtomicU64;

use byway_proto::path::{PATHS, Path};
use byway_sys::os::{Descriptor, Error, Mapping};
use rustix::io::Errno;
use rustix::net::{self, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags};
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags};

use super::ring;
use crate::paths::kit::claims::TABLE_LEN;
use crate::paths::staged;

const PAGE: usize = 4096;
const TABLES: usize = PAGE;
const RING: usize = TABLES + PATHS.len() * TABLE_LEN;
/// Aligned for any page size, so that it can be pinned on its own.
const STAGING: usize = (RING + ring::LEN).next_multiple_of(64 << 10);

/// What one direction of a pair shares. Its receiver creates it. Pages that no path touches,
/// such as the staging ring of a pair without GPUs, cost nothing.
#[derive(Clone)]
pub(crate) struct Segment(Mapping);

/// Both directions.
#[derive(Clone)]
pub(crate) struct Segments {
    pub inbound: Segment,
    pub outbound: Segment,
}

impl Segment {
    pub(crate) const LEN: usize = STAGING + staged::RING_LEN;

    /// Set once the sender has taken a buffer back without waiting for the receiver's consent.
    pub(crate) fn wary(&self) -> &AtomicU64 {
        self.0.word(0)
    }

    /// A mover's table of grants.
    pub(crate) fn table(&self, path: Path) -> Mapping {
        self.0.part(TABLES + path as usize * TABLE_LEN, TABLE_LEN)
    }

    pub(super) fn ring(&self) -> Mapping {
        self.0.part(RING, ring::LEN)
    }

    pub(crate) fn staging(&self) -> Mapping {
        self.0.part(STAGING, staged::RING_LEN)
    }

    /// A new segment, and the descriptor to [`give`](Self::give) the peer.
    pub(crate) fn create() -> Result<(Self, Descriptor), Error> {
        Mapping::create(Self::LEN).map(|(mapping, file)| (Self(mapping), file))
    }

    /// Sends one byte over a Unix socket, with the descriptor.
    pub(crate) fn give(socket: &Descriptor, file: &Descriptor) -> Result<(), Error> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        let files = [file.as_fd()];
        control.push(SendAncillaryMessage::ScmRights(&files));
        let sent = net::sendmsg(socket, &[IoSlice::new(&[0])], &mut control, SendFlags::NOSIGNAL);
        sent.map(drop).map_err(Error::of("sendmsg(SCM_RIGHTS)"))
    }

    /// Maps what the peer gave, which must be next on the socket.
    pub(crate) fn take(socket: &Descriptor) -> Result<Self, Error> {
        const CALL: &str = "recvmsg(SCM_RIGHTS)";
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        net::recvmsg(
            socket,
            &mut [IoSliceMut::new(&mut [0])],
            &mut control,
            RecvFlags::CMSG_CLOEXEC,
        )
        .map_err(Error::of(CALL))?;
        let file = control.drain().find_map(|message| match message {
            RecvAncillaryMessage::ScmRights(mut files) => files.next(),
            _ => None,
        });
        // The kernel drops a descriptor that there is no room for, and reports no error.
        let file = file.ok_or(Error { call: CALL, errno: Errno::MFILE })?;
        Mapping::open(Descriptor::from(file), Self::LEN).map(Self)
    }
}
