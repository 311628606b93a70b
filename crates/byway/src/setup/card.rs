//! What each rank publishes at the rendezvous, and what follows from two ranks' cards.

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use byway_proto::path::{Path, PathSet};
use byway_proto::route::{Fault, Verdict};
use byway_sys::os::Process;
use serde::{Deserialize, Serialize};

use super::Doors;
use super::connect::keys::Key;
use crate::engine::{GroupId, Member, Orders, Roll};
use crate::error::{Error, ErrorKind, Result};
use crate::paths::rdma::Nics;
use crate::paths::{self, Janitor, Nonce};
use crate::poller::Bell;
use crate::report::printable_fault;
use crate::settings::Settings;

/// Where a rank listens.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Address {
    pub socket: SocketAddr,
    /// The same for the addresses of one interface.
    pub interface: u8,
    /// The length of its subnet's prefix.
    pub prefix: u8,
}

impl Address {
    /// Whether `other` is on this address's subnet.
    pub(super) fn is_beside(&self, other: &Self) -> bool {
        let alike = match (self.socket.ip(), other.socket.ip()) {
            (IpAddr::V4(own), IpAddr::V4(other)) => {
                (own.to_bits() ^ other.to_bits()).leading_zeros()
            }
            (IpAddr::V6(own), IpAddr::V6(other)) => {
                (own.to_bits() ^ other.to_bits()).leading_zeros()
            }
            _ => return false,
        };
        alike >= self.prefix.into()
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Card {
    /// The public key by which the rank is known in handshakes.
    pub key: Key,
    pub nonce: Nonce,
    /// The kernel's boot id. Like the namespaces it only hints at what to try, and what to blame.
    pub host: String,
    pub network_namespace: u64,
    pub pid_namespace: u64,
    pub pid: u32,
    /// Random, and the same for every rank of a process.
    pub process: u64,
    pub unix: Result<(), Fault>,
    pub tcp: Result<Vec<Address>, Fault>,
    pub paths: PathSet,
    pub strict: bool,
}

impl Card {
    /// A name that no other rank has.
    pub(super) fn name(&self) -> String {
        blake3::hash(&self.key).to_hex()[..24].to_owned()
    }

    pub(super) fn addresses(&self) -> &[Address] {
        self.tcp.as_deref().unwrap_or_default()
    }
}

/// The job as one rank's set-up threads see it.
pub(crate) struct Roster {
    pub(super) rank: usize,
    pub(super) cards: Vec<Card>,
    /// This rank's private key.
    pub(super) key: Key,
    /// This host's addresses that the settings leave out.
    pub(super) shunned: Vec<IpAddr>,
    pub(super) nics: Nics,
    pub(super) orders: Arc<Orders>,
    /// This process is a helper, which exists to risk the GPU proof.
    pub(super) is_helper: bool,
    /// Rung for good when the world closes.
    pub(super) closing: Bell,
    pub(crate) janitor: Janitor,
}

impl Roster {
    pub(crate) fn new(
        rank: usize,
        doors: &Doors,
        cards: &[Vec<u8>],
        orders: Arc<Orders>,
    ) -> Result<Self> {
        let read = |(rank, card): (usize, &Vec<u8>)| {
            let card: Card = postcard::from_bytes(card).map_err(|_| {
                Error::new(
                    ErrorKind::Rendezvous,
                    format!("rank {rank} runs another version of byway"),
                )
                .about(rank)
            })?;
            Ok(Card {
                unix: card.unix.map_err(printable_fault),
                tcp: card.tcp.map_err(printable_fault),
                ..card
            })
        };
        let cards = cards.iter().enumerate().map(read).collect::<Result<Vec<_>>>()?;
        let roster = Self {
            rank,
            cards,
            key: doors.key,
            shunned: doors.shunned.clone(),
            nics: Nics::new(doors.nics.clone()),
            orders,
            is_helper: doors.is_helper,
            closing: Bell::new()?,
            janitor: Janitor::default(),
        };
        let own = roster.own();
        let neighbours = (0..roster.cards.len()).filter(|&peer| {
            roster.same_host(peer)
                && roster.cards[peer].pid_namespace == own.pid_namespace
                && roster.excluded(peer, Path::Cma).is_none()
        });
        paths::allow_ptrace_by_launcher(
            &neighbours.map(|peer| Process(roster.cards[peer].pid as i32)).collect::<Vec<_>>(),
        );
        Ok(roster)
    }

    pub(crate) fn job_name(&self) -> String {
        self.cards[0].name()
    }

    /// The group of all ranks.
    pub(crate) fn roll(&self) -> Roll {
        let mut hosts = HashMap::new();
        let members = self.cards.iter().enumerate().map(|(rank, card)| {
            let host = *hosts.entry((&card.host, card.network_namespace)).or_insert(rank);
            Member { rank, id: GroupId::WORLD, host }
        });
        Roll::new(
            members.collect(),
            self.rank,
            self.cards.iter().all(|card| card.paths.contains(Path::Shm)),
        )
    }

    pub(super) fn own(&self) -> &Card {
        &self.cards[self.rank]
    }

    pub(super) fn same_host(&self, peer: usize) -> bool {
        self.own().host == self.cards[peer].host
    }

    pub(super) fn same_network(&self, peer: usize) -> bool {
        self.same_host(peer) && self.own().network_namespace == self.cards[peer].network_namespace
    }

    pub(super) fn same_process(&self, peer: usize) -> bool {
        let (own, peer) = (self.own(), &self.cards[peer]);
        (own.process, own.pid, own.pid_namespace) == (peer.process, peer.pid, peer.pid_namespace)
    }

    /// The pair's two ranks, the lower first.
    pub(super) fn pair(&self, peer: usize) -> [usize; 2] {
        [self.rank.min(peer), self.rank.max(peer)]
    }

    /// The refusal of a path that either rank's settings leave out.
    pub(super) fn excluded(&self, peer: usize, path: Path) -> Option<Fault> {
        let rank =
            self.pair(peer).into_iter().find(|&rank| !self.cards[rank].paths.contains(path))?;
        Some(excluded().on_rank(rank))
    }

    /// The refusal of a path that needs both ranks on one host, if they are not.
    pub(super) fn apart(&self, peer: usize) -> Option<Fault> {
        (!self.same_host(peer))
            .then(|| Fault::new(Verdict::Absent, "the ranks are on different hosts"))
    }

    /// What both ranks make of their two outcomes: both values, or the more telling fault.
    pub(super) fn merge<T>(
        &self,
        peer: usize,
        own: Result<T, Fault>,
        theirs: Result<T, Fault>,
    ) -> Result<[T; 2], Fault> {
        match (own, theirs.map_err(printable_fault)) {
            (Ok(own), Ok(theirs)) => Ok([own, theirs]),
            (Err(fault), Ok(_)) | (Ok(_), Err(fault)) => Err(fault),
            (Err(own), Err(theirs)) if self.rank < peer => Err(Fault::more_telling(own, theirs)),
            (Err(own), Err(theirs)) => Err(Fault::more_telling(theirs, own)),
        }
    }
}

pub(super) fn excluded() -> Fault {
    Fault::new(Verdict::Excluded, "BYWAY_PATHS leaves it out")
}

/// Whether a rank with these settings has any use for a Unix socket.
pub(super) fn wants_unix(settings: &Settings) -> bool {
    settings.paths.contains(Path::Shm) || settings.paths.contains(Path::Cma)
}
