//! What each endpoint publishes, and what follows from the addresses of two.

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};

use std::sync::{Arc, Mutex};

use byway_base::error::{Error, ErrorKind, Result};
use byway_base::text::printable_fault;
use byway_base::thread::Locked;
use byway_proto::route::{Fault, Verdict};
use byway_sys::os::Process;
use serde::{Deserialize, Serialize};

use crate::numbering::Numbering;
use crate::paths::cma::allow_ptrace_by_launcher;
use crate::paths::{Access, Nonce, Path, PathSet};

/// The most processes that one world can meet in its life.
const MOST_PEERS: usize = 1 << 20;

/// A key of Curve25519.
pub(crate) type Key = [u8; 32];

/// Where a rank listens.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct TcpAddress {
    pub socket: SocketAddr,
    /// The same for the addresses of one interface.
    pub interface: u8,
    /// The length of its subnet's prefix.
    pub prefix: u8,
}

impl TcpAddress {
    /// Whether `other` is on this address's subnet.
    pub(crate) fn subnet_contains(&self, other: &Self) -> bool {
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
pub(crate) struct Address {
    /// The lower of a pair leads it, and of two that are equal the one with the lower key.
    pub rank: usize,
    /// The public key by which the rank is known in handshakes.
    pub key: Key,
    pub nonce: Nonce,
    /// The kernel's boot id. Like the namespaces it only hints at what to try, and what to blame.
    pub host: String,
    pub network_namespace: u64,
    pub pid_namespace: u64,
    pub pid: u32,
    /// The same for every rank of a process.
    pub process: u64,
    /// How many CPUs it may run on, and a digest of which.
    pub cpus: (u32, u32),
    pub unix: Result<(), Fault>,
    pub tcp: Result<Vec<TcpAddress>, Fault>,
    pub paths: PathSet,
    pub strict: bool,
    pub encrypt: Option<bool>,
}

impl Address {
    /// A name that no other rank has.
    pub(crate) fn name(&self) -> String {
        blake3::hash(&self.key).to_hex()[..24].to_owned()
    }

    pub(crate) fn network(&self) -> (&str, u64) {
        (&self.host, self.network_namespace)
    }

    pub(crate) fn addresses(&self) -> &[TcpAddress] {
        self.tcp.as_deref().unwrap_or_default()
    }
}

/// The addresses of an endpoint and of its peers, which can be added at any time. A peer's index means
/// something only here, since endpoints know each other by their keys.
pub struct AddressTable {
    own: usize,
    addresses: boxcar::Vec<Address>,
    indices: Mutex<HashMap<Key, usize>>,
    numbering: Numbering,
    private_key: Key,
    /// This host's addresses that the settings leave out.
    excluded_ips: Vec<IpAddr>,
}

impl AddressTable {
    /// `own` is the index of the address whose private key that is.
    pub(crate) fn new(
        own: usize,
        private_key: Key,
        excluded_ips: Vec<IpAddr>,
        addresses: &[Vec<u8>],
    ) -> Result<Self> {
        let table = Self {
            own,
            addresses: boxcar::Vec::new(),
            indices: Mutex::default(),
            numbering: Numbering::default(),
            private_key,
            excluded_ips,
        };
        for address in read(addresses)? {
            table.indices.locked().insert(address.key, table.addresses.push(address));
        }
        table.allow_ptrace(0..table.size());
        Ok(table)
    }

    /// Makes these the [members](Self::members), and returns their indices. This endpoint must be one. A peer is
    /// turned away until it has been among them.
    pub fn set_members(&self, addresses: &[Vec<u8>]) -> Result<Arc<[usize]>> {
        let (addresses, mut indices) = (read(addresses)?, self.indices.locked());
        let invalid = |text: String| Err(Error::new(ErrorKind::Rendezvous, text));
        let mut places = HashMap::new();
        for (place, address) in addresses.iter().enumerate() {
            if let Some(first) = places.insert(address.key, place) {
                return invalid(format!("ranks {first} and {place} have the same handle"));
            }
        }
        if !places.contains_key(&self.own().key) {
            return invalid("this process's own handle is not among those given".into());
        }
        self.check_room(places.keys().filter(|key| !indices.contains_key(*key)).count())?;
        let index = |it: Address| *indices.entry(it.key).or_insert_with(|| self.addresses.push(it));
        let members: Arc<[usize]> = addresses.into_iter().map(index).collect();
        self.numbering.set(members.clone());
        self.allow_ptrace(members.iter().copied());
        Ok(members)
    }

    /// Lets whoever has this endpoint's key put questions to it, and has peers be [added](Self::add) one by one. They
    /// become no members, and each is shown by the rank in its own address. It fails if nobody could connect.
    pub fn admit_strangers(&self) -> Result<()> {
        if let Err(fault) = &self.own().tcp
            && (fault.verdict != Verdict::Excluded || self.own().unix.is_err())
        {
            let text = format!("it cannot listen: {}", fault.evidence);
            return Err(Error::new(ErrorKind::NoPath, text));
        }
        self.numbering.set_alone(self.own, self.own().rank);
        Ok(())
    }

    /// For a table that admits strangers. Returns the peer's index, which it may have had already.
    pub fn add(&self, address: Vec<u8>) -> Result<usize> {
        let (address, mut indices) = (read(&[address])?.remove(0), self.indices.locked());
        if let Some(&index) = indices.get(&address.key) {
            return Ok(index);
        }
        self.check_room(1)?;
        let (key, rank, index) = (address.key, address.rank, self.addresses.push(address));
        self.numbering.name(index, rank);
        indices.insert(key, index);
        self.allow_ptrace(0..self.size());
        Ok(index)
    }

    fn check_room(&self, more: usize) -> Result<()> {
        let text = || format!("a world can meet {MOST_PEERS} processes in its life");
        let has_room = self.size() + more <= MOST_PEERS;
        has_room.then_some(()).ok_or_else(|| Error::new(ErrorKind::Limit, text()))
    }

    /// A table in which this endpoint has the address `own` and the index 0, and knows only `other`.
    pub(crate) fn of_two(&self, own: Address, other: Address) -> Self {
        Self {
            own: 0,
            indices: Mutex::new([(own.key, 0), (other.key, 1)].into()),
            addresses: [own, other].into_iter().collect(),
            numbering: Numbering::default(),
            private_key: self.private_key,
            excluded_ips: self.excluded_ips.clone(),
        }
    }

    fn allow_ptrace(&self, peers: impl Iterator<Item = usize>) {
        let may_ptrace = |peer: usize| {
            self.visible_process(peer).filter(|_| self.excluded(peer, Path::Cma).is_none())
        };
        allow_ptrace_by_launcher(&Vec::from_iter(peers.filter_map(may_ptrace)));
    }

    /// This endpoint's own index.
    pub fn rank(&self) -> usize {
        self.own
    }

    /// How many indices there are.
    pub fn size(&self) -> usize {
        self.addresses.count()
    }

    pub fn numbering(&self) -> &Numbering {
        &self.numbering
    }

    /// The [number](Numbering) by which users know a rank.
    pub fn shown(&self, peer: usize) -> usize {
        self.numbering.shown(peer)
    }

    /// The indices of the latest membership, by place. At first those are all.
    pub fn members(&self) -> Arc<[usize]> {
        self.numbering.members().unwrap_or_else(|| (0..self.size()).collect())
    }

    /// A name that no other job has.
    pub fn job_name(&self) -> String {
        self.get(self.numbering.members().map_or(0, |it| it[0])).name()
    }

    /// For each of some peers, the place of the first that is on its host and in its network namespace.
    pub fn hosts(&self, peers: impl IntoIterator<Item = usize>) -> Vec<usize> {
        let mut hosts = HashMap::new();
        let first = |(place, peer)| *hosts.entry(self.get(peer).network()).or_insert(place);
        peers.into_iter().enumerate().map(first).collect()
    }

    /// How many members there are for each CPU, among those that run on the very same CPUs as this endpoint.
    pub fn ranks_per_cpu(&self) -> usize {
        let cpus = self.own().cpus;
        let shares_cpus = |peer: &&usize| self.same_host(**peer) && self.get(**peer).cpus == cpus;
        self.members().iter().filter(shares_cpus).count() / cpus.0.max(1) as usize
    }

    /// The same for the ranks of one process, whatever their tables, and for no others.
    pub fn process_of(&self, peer: usize) -> u64 {
        self.get(peer).process
    }

    /// A peer's process, if this one can see it.
    pub fn visible_process(&self, peer: usize) -> Option<Process> {
        let is_near =
            self.same_host(peer) && self.get(peer).pid_namespace == self.own().pid_namespace;
        is_near.then(|| Process(self.get(peer).pid as i32))
    }

    /// Whether each of these may share memory with those of its host.
    pub fn may_share_memory(&self, peers: &[usize]) -> bool {
        let shares = |path: Path| path.provider().access == Access::SharedMemory;
        peers.iter().all(|&peer| self.get(peer).paths.iter().any(shares))
    }

    pub(crate) fn get(&self, peer: usize) -> &Address {
        &self.addresses[peer]
    }

    pub(crate) fn own(&self) -> &Address {
        self.get(self.own)
    }

    pub(crate) fn excludes(&self, own: IpAddr) -> bool {
        self.excluded_ips.contains(&own)
    }

    pub(crate) fn private_key(&self) -> &Key {
        &self.private_key
    }

    pub(crate) fn index_of(&self, key: &Key) -> Option<usize> {
        self.indices.locked().get(key).copied()
    }

    /// Whether this end decides for the pair.
    pub(crate) fn leads(&self, peer: usize) -> bool {
        (self.own().rank, self.own().key) < (self.get(peer).rank, self.get(peer).key)
    }

    /// The pair's two ends, the leader first.
    pub(crate) fn pair(&self, peer: usize) -> [usize; 2] {
        if self.leads(peer) { [self.own, peer] } else { [peer, self.own] }
    }

    pub(crate) fn same_host(&self, peer: usize) -> bool {
        self.own().host == self.get(peer).host
    }

    pub(crate) fn same_network(&self, peer: usize) -> bool {
        self.own().network() == self.get(peer).network()
    }

    /// The refusal of a path that either end's settings leave out.
    pub(crate) fn excluded(&self, peer: usize, path: Path) -> Option<Fault> {
        let bypasses_encryption =
            |it: &Address| it.encrypt == Some(true) && path.provider().access == Access::Nic;
        self.pair(peer).into_iter().find_map(|rank| match self.get(rank) {
            it if !it.paths.contains(path) => Some(excluded().on_rank(self.shown(rank))),
            it => bypasses_encryption(it).then(|| {
                Fault::new(Verdict::Excluded, "it cannot be encrypted, and BYWAY_ENCRYPT is 1")
                    .on_rank(self.shown(rank))
            }),
        })
    }

    /// Whether this end wants a link between these addresses encrypted. Behind a NAT the other end sees
    /// other addresses, and one wish is enough.
    pub(crate) fn wants_encryption(&self, peer: usize, ends: [IpAddr; 2]) -> bool {
        let by_default = !self.same_network(peer) && ends.into_iter().any(is_public);
        // Of two settings that differ, `true` is the greater.
        self.own().encrypt.max(self.get(peer).encrypt).unwrap_or(by_default)
    }

    /// The refusal of a path that needs both ends on one host, if they are not.
    pub(crate) fn apart(&self, peer: usize) -> Option<Fault> {
        (!self.same_host(peer))
            .then(|| Fault::new(Verdict::Absent, "the ranks are on different hosts"))
    }
}

fn read(addresses: &[Vec<u8>]) -> Result<Vec<Address>> {
    let read = |(rank, bytes): (usize, &Vec<u8>)| {
        let text = || format!("rank {rank} runs another version of byway");
        let unreadable = |_| Error::new(ErrorKind::Rendezvous, text()).about(rank);
        let it: Address = postcard::from_bytes(bytes).map_err(unreadable)?;
        Ok(Address {
            unix: it.unix.map_err(printable_fault),
            tcp: it.tcp.map_err(printable_fault),
            ..it
        })
    };
    addresses.iter().enumerate().map(read).collect()
}

pub(crate) fn excluded() -> Fault {
    Fault::new(Verdict::Excluded, "BYWAY_PATHS leaves it out")
}

/// Whether an address is outside the loopback, private, shared and link-local ranges.
fn is_public(address: IpAddr) -> bool {
    !match address.to_canonical() {
        IpAddr::V4(ip) => {
            let is_shared = matches!(ip.octets(), [100, 64..128, ..]);
            ip.is_loopback() || ip.is_private() || ip.is_link_local() || is_shared
        }
        IpAddr::V6(ip) => ip.is_loopback() || ip.is_unique_local() || ip.is_unicast_link_local(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_addresses_that_cannot_cross_the_internet_are_trusted() {
        let inside = "10.0.0.1 172.31.0.1 192.168.1.1 100.64.0.1 100.127.0.1 169.254.1.1 127.0.1.1 \
            fd00::1 fe80::1 ::1 ::ffff:10.0.0.1";
        let outside = "192.0.2.1 172.32.0.1 100.63.0.1 100.128.0.1 2001:db8::1 ::ffff:192.0.2.1";
        for (addresses, expected) in [(inside, false), (outside, true)] {
            for address in addresses.split_whitespace() {
                assert_eq!(is_public(address.parse().unwrap()), expected, "{address}");
            }
        }
    }
}
