//! The part of an address that is enough to put a [question](super::query) to its endpoint.

use std::net::IpAddr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::query::{Silence, ask};
use crate::address::{self, Address, AddressTable, Key, TcpAddress};

/// Only an endpoint whose table [admits strangers](AddressTable::admit_strangers) answers one that it does not know.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Contact {
    key: Key,
    /// The same within one network namespace of one host.
    network: [u8; 8],
    has_unix_socket: bool,
    port: u16,
    /// The most useful first.
    ips: Vec<IpAddr>,
}

fn network_of(address: &Address) -> [u8; 8] {
    let (host, namespace) = address.network();
    let hash = blake3::hash(&[host.as_bytes(), &namespace.to_le_bytes()].concat());
    *hash.as_bytes().first_chunk().expect("a hash is longer")
}

impl Contact {
    pub fn own(table: &AddressTable) -> Self {
        let own = table.own();
        let mut ips = Vec::from_iter(own.addresses().iter().map(|it| it.socket.ip()));
        ips.sort_by_key(|ip| (ip.is_loopback(), ip.is_ipv6()));
        let port = own.addresses().first().map_or(0, |it| it.socket.port());
        Self {
            key: own.key,
            network: network_of(own),
            has_unix_socket: own.unix.is_ok(),
            port,
            ips,
        }
    }

    /// Leaves out its last IP address. Returns false if it has none.
    pub fn shorten(&mut self) -> bool {
        self.ips.pop().is_some()
    }

    /// Its endpoint's index, if the table has that.
    pub fn index_in(&self, table: &AddressTable) -> Option<usize> {
        table.index_of(&self.key)
    }

    /// Dials all of its addresses at once, as the owner of `table`.
    pub fn ask(
        &self,
        table: &AddressTable,
        question: Vec<u8>,
        patience: Duration,
    ) -> Result<Vec<u8>, Silence> {
        let mut own = table.own().clone();
        let is_near = self.network == network_of(&own);
        // With no subnet of its own, it has no reason to prefer one address.
        own.tcp.iter_mut().flatten().for_each(|it| it.prefix = u8::MAX);
        let at = |&ip| TcpAddress { socket: (ip, self.port).into(), interface: 0, prefix: u8::MAX };
        let other = Address {
            key: self.key,
            host: if is_near { own.host.clone() } else { format!("not {}", own.host) },
            unix: if self.has_unix_socket { Ok(()) } else { Err(address::excluded()) },
            tcp: Ok(self.ips.iter().map(at).collect()),
            ..own.clone()
        };
        ask(&table.of_two(own, other), &[(1, question)], patience, &|| true).remove(0)
    }
}

impl std::fmt::Display for Contact {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let remote = self.ips.iter().enumerate().filter(|(at, ip)| *at == 0 || !ip.is_loopback());
        let ips = Vec::from_iter(remote.map(|(_, ip)| ip.to_string()));
        write!(f, "port {} of {}", self.port, ips.join(", "))
    }
}
