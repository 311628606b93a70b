//! The sockets on which a rank can be reached. They are opened before the rendezvous, and one that
//! cannot be costs only the paths behind it.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::sync::OnceLock;

use byway_proto::path::Path;
use byway_proto::route::{Fault, Verdict};
use byway_sys::os::Error;
use rustix::io::Errno;
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType, sockopt};

use super::card::{self, Card};
use crate::paths::{Nonce, os_fault};
use crate::settings::Settings;

const BACKLOG: i32 = 4096;
/// The most addresses that a rank advertises.
const MAX_ADDRESSES: usize = 64;

pub(crate) struct Doors {
    pub(super) unix: Option<OwnedFd>,
    pub(super) tcp: Option<OwnedFd>,
    pub(super) is_helper: bool,
    card: Card,
    /// Peers read this through the kernel, at the address on the card.
    _nonce: Box<[u8; 16]>,
}

impl Doors {
    pub(crate) fn open(settings: &Settings) -> crate::Result<Self> {
        static PROCESS: OnceLock<u64> = OnceLock::new();
        let nonce = Box::new(random()?);
        let process = u64::from_ne_bytes(random()?);
        let namespace = |name: &str| {
            std::fs::metadata(format!("/proc/thread-self/ns/{name}")).map_or(0, |file| file.ino())
        };
        let mut card = Card {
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
        let (mut unix, mut tcp) = (None, None);
        if card::wants_unix(settings) {
            card.unix = listen_unix(&card).map(|socket| unix = Some(socket)).map_err(os_fault);
        }
        if settings.paths.contains(Path::Tcp) {
            card.tcp = listen_tcp(settings).map(|(socket, addresses)| {
                tcp = Some(socket);
                addresses
            });
        }
        Ok(Self { unix, tcp, is_helper: false, card, _nonce: nonce })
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

pub(super) fn socket(family: AddressFamily) -> Result<OwnedFd, Error> {
    net::socket_with(family, SocketType::STREAM, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK, None)
        .map_err(Error::of("socket"))
}

/// A name in the abstract namespace, which vanishes with its socket.
pub(super) fn unix_address(card: &Card) -> SocketAddrUnix {
    SocketAddrUnix::new_abstract_name(format!("byway-{}", card.name()).as_bytes())
        .expect("the name is short")
}

fn listen_unix(card: &Card) -> Result<OwnedFd, Error> {
    let socket = socket(AddressFamily::UNIX)?;
    net::bind(&socket, &unix_address(card)).map_err(Error::of("bind"))?;
    net::listen(&socket, BACKLOG).map_err(Error::of("listen"))?;
    Ok(socket)
}

fn listen_tcp(settings: &Settings) -> Result<(OwnedFd, Vec<SocketAddr>), Fault> {
    let failed = |evidence: String| Fault::new(Verdict::Failed, evidence);
    let interfaces =
        if_addrs::get_if_addrs().map_err(|error| failed(format!("getifaddrs failed: {error}")))?;
    let allowed = interfaces.iter().filter(|interface| settings.interfaces.allows(&interface.name));
    // An IPv6 link-local address means nothing without a scope, which differs from host to host.
    let usable = |ip: &IpAddr| !matches!(ip, IpAddr::V6(ip) if ip.is_unicast_link_local());
    let mut ips: Vec<_> =
        allowed.map(|interface| interface.ip()).filter(usable).take(MAX_ADDRESSES).collect();
    let socket = bind_tcp(Ipv6Addr::UNSPECIFIED.into(), settings).or_else(|_| {
        ips.retain(IpAddr::is_ipv4);
        bind_tcp(Ipv4Addr::UNSPECIFIED.into(), settings)
    });
    let socket = socket.map_err(os_fault)?;
    let bound =
        net::getsockname(&socket).and_then(SocketAddr::try_from).map_err(Error::of("getsockname"));
    let port = bound.map_err(os_fault)?.port();
    if ips.is_empty() {
        return Err(Fault::new(Verdict::Absent, "no network interface has an address"));
    }
    Ok((socket, ips.into_iter().map(|ip| SocketAddr::new(ip, port)).collect()))
}

/// Listens on the first free port that the settings allow.
fn bind_tcp(any: IpAddr, settings: &Settings) -> Result<OwnedFd, Error> {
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
