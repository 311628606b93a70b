//! Which of two ranks' RDMA ports to join, and by which of their addresses.

use std::cmp::Reverse;

use serde::{Deserialize, Serialize};

/// The most pairs of ports that carry one route.
pub const MAX_RAILS: usize = 4;
/// The most pairs that are tried when none of those works.
const MAX_OTHERS: usize = 16;

/// What kind of address a GID is, best first. Only two of a kind can reach each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Kind {
    /// Of an InfiniBand or Omni-Path port.
    InfiniBand,
    /// RoCE v2 over IPv4.
    V4,
    /// RoCE v2 over IPv6, which routers pass on.
    V6,
    /// RoCE v2 over IPv6, within one link.
    LinkLocal,
    /// RoCE v1, likewise.
    V1,
}

impl Kind {
    /// Of a RoCE port's GID.
    pub fn of_roce(gid: [u8; 16], is_v1: bool) -> Self {
        let address = std::net::Ipv6Addr::from(gid);
        match address.to_ipv4_mapped() {
            _ if is_v1 => Self::V1,
            Some(_) => Self::V4,
            None if address.is_unicast_link_local() => Self::LinkLocal,
            None => Self::V6,
        }
    }
}

/// An active port with one of its addresses.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Endpoint {
    /// Such as `mlx5_0`.
    pub device: String,
    /// From 1.
    pub port: u8,
    /// The GID's place in the port's table.
    pub index: u8,
    /// That place was the user's choice.
    pub is_forced: bool,
    /// The global address.
    pub gid: [u8; 16],
    /// What kind that is.
    pub kind: Kind,
    /// The address within an InfiniBand subnet.
    pub lid: u16,
    /// Packets need a global route header whoever they are for.
    pub needs_route: bool,
    /// As `enum ibv_mtu`.
    pub mtu: u8,
    /// The longest message.
    pub max_message: u32,
    /// In tenths of a gigabit per second.
    pub rate: u32,
    /// How far it is from the memory to be moved.
    pub distance: u8,
}

impl Endpoint {
    /// Such as `mlx5_0:1`.
    pub fn name(&self) -> String {
        format!("{}:{}", self.device.escape_debug(), self.port)
    }

    fn shares_port(&self, other: &Self) -> bool {
        (&self.device, self.port) == (&other.device, other.port)
    }

    /// How many leading bits two addresses share, of those that usually name a network.
    pub fn likeness(&self, other: &Self) -> u32 {
        let alike =
            (u128::from_be_bytes(self.gid) ^ u128::from_be_bytes(other.gid)).leading_zeros();
        alike.min(if self.kind == Kind::V4 { 120 } else { 64 })
    }
}

/// A place in each of two lists of endpoints.
pub type PortPair = [usize; 2];

/// The pairs of ports to try: first some that share no port and are all about as good, and then, should
/// none of those work, others. Pairs of ranks with different `turn`s begin with different ports.
pub fn joints(ends: [&[Endpoint]; 2], turn: usize) -> [Vec<PortPair>; 2] {
    let of = |[a, b]: PortPair| [&ends[0][a], &ends[1][b]];
    let mut all: Vec<PortPair> = (0..ends[0].len())
        .flat_map(|a| (0..ends[1].len()).map(move |b| [a, b]))
        .filter(|&pair| of(pair)[0].kind == of(pair)[1].kind)
        .collect();
    let rate = |pair| u64::from(of(pair)[0].rate.min(of(pair)[1].rate));
    let fastest = all.iter().map(|&pair| rate(pair)).max().unwrap_or(0);
    let class = |pair| {
        let [a, b] = of(pair);
        (2 * rate(pair) < fastest, u16::from(a.distance) + u16::from(b.distance), a.kind)
    };
    // The ports of a list, counted from 0. Like hosts are cabled alike.
    let places = ends.map(|list| {
        let changes =
            |at: usize| list[..=at].windows(2).filter(|it| !it[0].shares_port(&it[1])).count();
        (0..list.len()).map(changes).collect::<Vec<_>>()
    });
    let ports = places[0].last().map_or(1, |last| last + 1);
    all.sort_by_cached_key(|&pair| {
        let ([a, b], [here, there]) = (of(pair), [places[0][pair[0]], places[1][pair[1]]]);
        (class(pair), Reverse(a.likeness(b)), here != there, (here + ports - turn % ports) % ports)
    });
    let ports_of = |[a, b]: PortPair| [places[0][a], places[1][b]];
    let mut first = Vec::new();
    for &pair in &all {
        let fits = |&taken: &PortPair| {
            class(taken) == class(pair)
                && (0..2).all(|end| ports_of(taken)[end] != ports_of(pair)[end])
        };
        if first.len() < MAX_RAILS && first.iter().all(fits) {
            first.push(pair);
        }
    }
    // Whatever has stopped the first pairs would stop similar ones, so each kind of alternative gets a share.
    let mut tried = first.clone();
    let shares = [(Way::SamePlace, 1), (Way::OtherKind, 2), (Way::OtherPorts, 4), (Way::Any, 4)];
    for (way, quarters) in shares {
        for &pair in &all {
            let [here, there] = ports_of(pair);
            let twins = || tried.iter().filter(|&&it| ports_of(it) == [here, there]);
            let is_new = twins().next().is_none();
            let fits = match way {
                Way::SamePlace => is_new && here == there,
                Way::OtherKind => !is_new && twins().all(|&it| of(it)[0].kind != of(pair)[0].kind),
                Way::OtherPorts => is_new,
                Way::Any => !tried.contains(&pair),
            };
            if fits && tried.len() < first.len() + MAX_OTHERS * quarters / 4 {
                tried.push(pair);
            }
        }
    }
    all.retain(|pair| tried[first.len()..].contains(pair));
    [first, all]
}

/// How a pair of ports may work where those before it have not.
enum Way {
    /// Some fabrics join a port only to those in the same place.
    SamePlace,
    OtherKind,
    OtherPorts,
    Any,
}

#[cfg(test)]
mod tests {
    use std::net::Ipv6Addr;

    use super::*;

    fn roce(device: usize, address: &str) -> Endpoint {
        let gid = address.parse::<Ipv6Addr>().unwrap().octets();
        Endpoint {
            device: format!("mlx5_{device}"),
            port: 1,
            index: 0,
            is_forced: false,
            gid,
            kind: Kind::of_roce(gid, false),
            lid: 0,
            needs_route: true,
            mtu: 5,
            max_message: 1 << 30,
            rate: 2000,
            distance: 0,
        }
    }

    /// A host with a port on each of these networks.
    fn host(number: u8, networks: &[u8]) -> Vec<Endpoint> {
        let address = |network| format!("::ffff:10.0.{network}.{number}");
        networks.iter().enumerate().map(|(at, network)| roce(at, &address(network))).collect()
    }

    #[test]
    fn ports_of_one_network_are_joined_whatever_their_names() {
        let [first, others] = joints([&host(1, &[1, 2]), &host(2, &[2, 1])], 0);
        assert_eq!((first, others.len()), (vec![[0, 1], [1, 0]], 2));
    }

    #[test]
    fn pairs_of_ranks_spread_over_many_ports() {
        let ends = [host(1, &[0; 8]), host(2, &[0; 8])];
        let [first, others] = joints([&ends[0], &ends[1]], 6);
        assert_eq!(first, [[6, 6], [7, 7], [0, 0], [1, 1]]);
        assert_eq!(others.len(), MAX_OTHERS);
    }

    #[test]
    fn a_gpu_gets_only_its_nearest_ports() {
        let mut ends = [host(1, &[0; 3]), host(2, &[0; 3])];
        for (list, distances) in ends.iter_mut().zip([[4, 1, 4], [4, 4, 1]]) {
            list.iter_mut().zip(distances).for_each(|(end, distance)| end.distance = distance);
        }
        assert_eq!(joints([&ends[0], &ends[1]], 0)[0], [[1, 2]]);
    }

    #[test]
    fn the_others_include_ports_in_the_same_place_and_other_kinds_of_address() {
        let ends = [(1, 0), (2, 5)].map(|(number, gpu)| {
            let addresses = |port: usize| {
                let distance =
                    [[1, 3], [9, 9]][usize::from(port / 4 != gpu / 4)][usize::from(port != gpu)];
                [
                    format!("::ffff:10.0.{port}.{number}"),
                    format!("fe80::{port}:{number}"),
                    format!("fe80::1:{port}:{number}"),
                ]
                .map(|address| Endpoint { distance, ..roce(port, &address) })
            };
            (0..8).flat_map(addresses).collect::<Vec<_>>()
        });
        let [first, others] = joints([&ends[0], &ends[1]], 0);
        assert_eq!((first, others.len()), (vec![[0, 15]], MAX_OTHERS));
        assert!([[0, 0], [15, 15], [1, 16]].iter().all(|it| others.contains(it)), "{others:?}");
    }

    #[test]
    fn a_slow_port_is_a_last_resort() {
        let mut ends = [host(1, &[1, 2]), host(2, &[1, 2])];
        ends[1][0].rate = 250;
        let [first, others] = joints([&ends[0], &ends[1]], 0);
        assert_eq!(first, [[1, 1]]);
        assert!(others.contains(&[0, 0]));
    }

    #[test]
    fn addresses_of_a_kind_are_joined_and_routable_ones_first() {
        let ends = [
            [roce(0, "fe80::1"), roce(0, "::ffff:10.0.0.1"), roce(0, "fd00::1")],
            [roce(0, "fe80::2"), roce(0, "fd00::2"), roce(0, "::ffff:10.9.0.2")],
        ];
        assert_eq!(joints([&ends[0], &ends[1]], 0), [vec![[1, 2]], vec![[2, 1], [0, 0]]]);
        assert_eq!(joints([&ends[0][..1], &ends[1][1..]], 0), [Vec::<PortPair>::new(), vec![]]);
    }
}
