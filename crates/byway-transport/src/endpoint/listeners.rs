//! The sockets on which a rank can be reached. They are opened before the rendezvous, and one that
//! cannot be costs only the paths behind it.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::unix::fs::MetadataExt;

use byway_proto::route::{Fault, Verdict};
use byway_sys::os::{Descriptor, Error};
use if_addrs::IfAddr;
use rustix::io::Errno;
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType, sockopt};
use rustix::thread::{CpuSet, sched_getaffinity};

use super::keys;
use crate::address::{self, Address, AddressTable, Key, TcpAddress};
use crate::config::Config;
use crate::fault::os_fault;
use crate::memory::descriptors::random;
use crate::memory::ipc::process_id;
use crate::paths::{Nonce, Path, PathSet};
use byway_base::doorbell::Doorbell;

const BACKLOG: i32 = 4096;
/// The most addresses that a rank advertises.
const MAX_ADDRESSES: usize = 64;

pub(super) struct Listeners {
    /// The Unix socket and the TCP socket.
    sockets: [Option<Descriptor>; 2],
    private_key: Key,
    /// This host's addresses that the settings leave out.
    excluded: Vec<IpAddr>,
    address: Address,
    /// Peers read this through the kernel, where the address says that it is.
    _nonce: Box<[u8; 16]>,
}

impl Listeners {
    pub(super) fn open(
        rank: usize,
        paths: PathSet,
        config: &Config,
    ) -> byway_base::error::Result<Self> {
        // What is read below must not be missed for want of a descriptor.
        drop(Doorbell::new()?);
        let (nonce, [private_key, key]) = (Box::new(random()?), keys::generate()?);
        let namespace = |name: &str| {
            std::fs::metadata(format!("/proc/thread-self/ns/{name}")).map_or(0, |file| file.ino())
        };
        let mut address = Address {
            rank,
            key,
            nonce: Nonce { address: std::hint::black_box(nonce.as_ptr()) as u64, value: *nonce },
            host: std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default(),
            network_namespace: namespace("net"),
            pid_namespace: namespace("pid"),
            pid: std::process::id(),
            process: process_id(),
            cpus: own_cpus(),
            unix: Err(address::excluded()),
            tcp: Err(address::excluded()),
            paths,
            strict: config.strict,
            encrypt: config.encrypt,
        };
        let (mut unix, mut tcp, mut excluded) = (None, None, Vec::new());
        if paths.contains(Path::Shm) || paths.contains(Path::Cma) {
            address.unix =
                listen_unix(&address).map(|socket| unix = Some(socket)).map_err(os_fault);
        }
        if paths.contains(Path::Tcp) {
            address.tcp = listen_tcp(config, &mut excluded).map(|(socket, addresses)| {
                tcp = Some(socket);
                addresses
            });
        }
        Ok(Self { sockets: [unix, tcp], private_key, excluded, address, _nonce: nonce })
    }

    pub(super) fn sockets(&self) -> &[Option<Descriptor>; 2] {
        &self.sockets
    }

    pub(super) fn address(&self) -> &Address {
        &self.address
    }

    pub(super) fn table(
        &self,
        own: usize,
        addresses: &[Vec<u8>],
    ) -> byway_base::error::Result<AddressTable> {
        AddressTable::new(own, self.private_key, self.excluded.clone(), addresses)
    }
}

fn own_cpus() -> (u32, u32) {
    let Ok(set) = sched_getaffinity(None) else { return (u32::MAX, 0) };
    let cpus = (0..CpuSet::MAX_CPU).filter(|&cpu| set.is_set(cpu));
    (set.count(), cpus.fold(0, |digest: u32, cpu| digest.wrapping_mul(65_599) ^ cpu as u32))
}

pub(super) fn socket(family: AddressFamily) -> Result<Descriptor, Error> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    Descriptor::open(|| net::socket_with(family, SocketType::STREAM, flags, None))
        .map_err(Error::of("socket"))
}

/// A name in the abstract namespace, which vanishes with its socket.
pub(super) fn unix_address(address: &Address) -> SocketAddrUnix {
    SocketAddrUnix::new_abstract_name(format!("byway-{}", address.name()).as_bytes())
        .expect("the name is short")
}

fn listen_unix(address: &Address) -> Result<Descriptor, Error> {
    let socket = socket(AddressFamily::UNIX)?;
    net::bind(&socket, &unix_address(address)).map_err(Error::of("bind"))?;
    net::listen(&socket, BACKLOG).map_err(Error::of("listen"))?;
    Ok(socket)
}

fn listen_tcp(
    config: &Config,
    excluded: &mut Vec<IpAddr>,
) -> Result<(Descriptor, Vec<TcpAddress>), Fault> {
    let mut found = if_addrs::get_if_addrs().map_err(|error| {
        os_fault(Error {
            call: "getifaddrs",
            errno: Errno::from_io_error(&error).unwrap_or(Errno::IO),
        })
    })?;
    excluded
        .extend(found.extract_if(.., |it| !config.interfaces.allows(&it.name)).map(|it| it.ip()));
    // An IPv6 link-local address means nothing without a scope, which differs from host to host.
    found.retain(|it| !matches!(it.ip(), IpAddr::V6(ip) if ip.is_unicast_link_local()));
    found.truncate(MAX_ADDRESSES);
    let socket = bind_tcp(Ipv6Addr::UNSPECIFIED.into(), config).or_else(|_| {
        found.retain(|it| it.ip().is_ipv4());
        bind_tcp(Ipv4Addr::UNSPECIFIED.into(), config)
    });
    let socket = socket.map_err(os_fault)?;
    let bound =
        net::getsockname(&socket).and_then(SocketAddr::try_from).map_err(Error::of("getsockname"));
    let port = bound.map_err(os_fault)?.port();
    if found.is_empty() {
        return Err(Fault::new(Verdict::Absent, "no network interface has an address"));
    }
    let addresses = found.iter().map(|it| TcpAddress {
        socket: SocketAddr::new(it.ip(), port),
        interface: found.iter().take_while(|other| other.name != it.name).count() as u8,
        prefix: match &it.addr {
            IfAddr::V4(address) => address.prefixlen,
            IfAddr::V6(address) => address.prefixlen,
        },
    });
    Ok((socket, addresses.collect()))
}

/// Listens on the first free port that the settings allow.
fn bind_tcp(any: IpAddr, config: &Config) -> Result<Descriptor, Error> {
    let attempt = |port| {
        let socket =
            socket(if any.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 })?;
        if any.is_ipv6() {
            sockopt::set_ipv6_v6only(&socket, false)
                .map_err(Error::of("setsockopt(IPV6_V6ONLY)"))?;
        }
        sockopt::set_socket_reuseaddr(&socket, true)
            .map_err(Error::of("setsockopt(SO_REUSEADDR)"))?;
        net::bind(&socket, &SocketAddr::new(any, port)).map_err(Error::of("bind"))?;
        net::listen(&socket, BACKLOG).map_err(Error::of("listen"))?;
        Ok(socket)
    };
    let taken = |result: &Result<_, Error>| {
        result.as_ref().is_err_and(|error| error.errno == Errno::ADDRINUSE)
    };
    let mut results = config.ports.clone().unwrap_or(0..=0).map(attempt);
    results
        .find(|result| !taken(result))
        .unwrap_or(Err(Error { call: "bind", errno: Errno::ADDRINUSE }))
}
