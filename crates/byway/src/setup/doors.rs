//! The sockets on which a rank can be reached. They are opened before the rendezvous, and one that
//! cannot be costs only the paths behind it.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::unix::fs::MetadataExt;
use std::sync::OnceLock;

use byway_proto::path::Path;
use byway_proto::route::{Fault, Verdict};
use byway_sys::os::{Descriptor, Error};
use if_addrs::IfAddr;
use rustix::io::Errno;
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType, sockopt};

use super::card::{self, Address, Card};
use super::connect::keys::{self, Key};
use crate::paths::{Nonce, os_fault};
use crate::poller::Bell;
use crate::settings::{NicChoice, Settings};

const BACKLOG: i32 = 4096;
/// The most addresses that a rank advertises.
const MAX_ADDRESSES: usize = 64;

pub(crate) struct Doors {
    pub(super) unix: Option<Descriptor>,
    pub(super) tcp: Option<Descriptor>,
    pub(super) is_helper: bool,
    /// The private half of the key on the card.
    pub(super) key: Key,
    pub(super) shunned: Vec<IpAddr>,
    pub(super) nics: NicChoice,
    card: Card,
    /// Peers read this through the kernel, at the address on the card.
    _nonce: Box<[u8; 16]>,
}

impl Doors {
    pub(crate) fn open(settings: &Settings) -> crate::Result<Self> {
        static PROCESS: OnceLock<u64> = OnceLock::new();
        // What is read below must not be missed for want of a descriptor.
        drop(Bell::new()?);
        let (nonce, [key, public]) = (Box::new(random()?), keys::generate()?);
        let process = u64::from_ne_bytes(random()?);
        let namespace = |name: &str| {
            std::fs::metadata(format!("/proc/thread-self/ns/{name}")).map_or(0, |file| file.ino())
        };
        let mut card = Card {
            key: public,
            nonce: Nonce { address: std::hint::black_box(nonce.as_ptr()) as u64, value: *nonce },
            host: std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default(),
            network_namespace: namespace("net"),
            pid_namespace: namespace("pid"),
            pid: std::process::id(),
            process: *PROCESS.get_or_init(|| process),
            unix: Err(card::excluded()),
            tcp: Err(card::excluded()),
            paths: settings.paths,
            strict: settings.strict,
        };
        let (mut unix, mut tcp, mut shunned) = (None, None, Vec::new());
        if card::wants_unix(settings) {
            card.unix = listen_unix(&card).map(|socket| unix = Some(socket)).map_err(os_fault);
        }
        if settings.paths.contains(Path::Tcp) {
            card.tcp = listen_tcp(settings, &mut shunned).map(|(socket, addresses)| {
                tcp = Some(socket);
                addresses
            });
        }
        Ok(Self {
            unix,
            tcp,
            is_helper: false,
            key,
            shunned,
            nics: settings.nics.clone(),
            card,
            _nonce: nonce,
        })
    }

    /// What to publish at the rendezvous.
    pub(crate) fn card(&self) -> Vec<u8> {
        postcard::to_stdvec(&self.card).expect("plain data always serialises")
    }
}

fn random<const N: usize>() -> Result<[u8; N], Error> {
    let mut bytes = [0; N];
    // Up to 256 bytes come whole or not at all.
    rustix::rand::getrandom(&mut bytes, rustix::rand::GetRandomFlags::empty())
        .map_err(Error::of("getrandom"))?;
    Ok(bytes)
}

pub(super) fn socket(family: AddressFamily) -> Result<Descriptor, Error> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    Descriptor::open(|| net::socket_with(family, SocketType::STREAM, flags, None))
        .map_err(Error::of("socket"))
}

/// A name in the abstract namespace, which vanishes with its socket.
pub(super) fn unix_address(card: &Card) -> SocketAddrUnix {
    SocketAddrUnix::new_abstract_name(format!("byway-{}", card.name()).as_bytes())
        .expect("the name is short")
}

fn listen_unix(card: &Card) -> Result<Descriptor, Error> {
    let socket = socket(AddressFamily::UNIX)?;
    net::bind(&socket, &unix_address(card)).map_err(Error::of("bind"))?;
    net::listen(&socket, BACKLOG).map_err(Error::of("listen"))?;
    Ok(socket)
}

fn listen_tcp(
    settings: &Settings,
    shunned: &mut Vec<IpAddr>,
) -> Result<(Descriptor, Vec<Address>), Fault> {
    let mut found = if_addrs::get_if_addrs().map_err(|error| {
        os_fault(Error {
            call: "getifaddrs",
            errno: Errno::from_io_error(&error).unwrap_or(Errno::IO),
        })
    })?;
    shunned
        .extend(found.extract_if(.., |it| !settings.interfaces.allows(&it.name)).map(|it| it.ip()));
    // An IPv6 link-local address means nothing without a scope, which differs from host to host.
    found.retain(|it| !matches!(it.ip(), IpAddr::V6(ip) if ip.is_unicast_link_local()));
    found.truncate(MAX_ADDRESSES);
    let socket = bind_tcp(Ipv6Addr::UNSPECIFIED.into(), settings).or_else(|_| {
        found.retain(|it| it.ip().is_ipv4());
        bind_tcp(Ipv4Addr::UNSPECIFIED.into(), settings)
    });
    let socket = socket.map_err(os_fault)?;
    let bound =
        net::getsockname(&socket).and_then(SocketAddr::try_from).map_err(Error::of("getsockname"));
    let port = bound.map_err(os_fault)?.port();
    if found.is_empty() {
        return Err(Fault::new(Verdict::Absent, "no network interface has an address"));
    }
    let addresses = found.iter().map(|it| Address {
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
fn bind_tcp(any: IpAddr, settings: &Settings) -> Result<Descriptor, Error> {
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
    let mut results = settings.ports.clone().unwrap_or(0..=0).map(attempt);
    results
        .find(|result| !taken(result))
        .unwrap_or(Err(Error { call: "bind", errno: Errno::ADDRINUSE }))
}
