//! The memory that two ranks of one host share, and how each hands its half to the other.

use std::sync::atomic::AtomicU64;

use byway_sys::os::{Descriptor, Error, Mapping};

use super::{PATH_COUNT, Path};
use crate::memory::{PAGE_ALIGNMENT, descriptors};

/// The bytes for each path's table of grants, for the ring of frames, and for staging GPU memory.
pub(super) const TABLE_LEN: usize = 8 << 10;
pub(super) const RING_LEN: usize = 576 << 10;
pub(super) const STAGING_LEN: usize = 8 << 20;

const TABLES: usize = 4096;
const RING: usize = TABLES + PATH_COUNT * TABLE_LEN;
const STAGING: usize = (RING + RING_LEN).next_multiple_of(PAGE_ALIGNMENT);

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
    pub(crate) const LEN: usize = STAGING + STAGING_LEN;

    /// Set once the sender has taken a buffer back without waiting for the receiver's consent.
    pub(crate) fn took_back(&self) -> &AtomicU64 {
        self.0.word(0)
    }

    /// A mover's table of grants.
    pub(crate) fn table(&self, path: Path) -> Mapping {
        self.0.part(TABLES + path as usize * TABLE_LEN, TABLE_LEN)
    }

    pub(super) fn ring(&self) -> Mapping {
        self.0.part(RING, RING_LEN)
    }

    pub(crate) fn staging(&self) -> Mapping {
        self.0.part(STAGING, STAGING_LEN)
    }

    /// A new segment, and the descriptor to [`give`](Self::give) the peer.
    pub(crate) fn create() -> Result<(Self, Descriptor), Error> {
        Mapping::create(Self::LEN).map(|(mapping, file)| (Self(mapping), file))
    }

    /// Sends one byte over a Unix socket, with the descriptor.
    pub(crate) fn give(socket: &Descriptor, file: &Descriptor) -> Result<(), Error> {
        descriptors::send(socket, &[0], file)
    }

    /// Maps what the peer gave, which must be next on the socket.
    pub(crate) fn take(socket: &Descriptor) -> Result<Self, Error> {
        Mapping::open(descriptors::receive(socket, [0])?, Self::LEN).map(Self)
    }
}
