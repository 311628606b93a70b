//! A rendezvous by unique id: `tcp://`, hosted by a rank in the process that made the id, or by a thread there.

use std::collections::VecDeque;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::os::fd::OwnedFd;
use std::sync::{Mutex, OnceLock};
use std::time::Duration;
use std::{fs, io};

use rustix::io::Errno;

use super::message::{self, Nonce};
use super::{Addresses, Bootstrap, Failure, NO_RANK, dial, tcp_client, tcp_root};
use crate::settings::{Invitation, Membership, Options, Settings};
use crate::{Error, ErrorKind, Result, UniqueId};
use byway_base::clock::Instant;
use byway_base::thread::Locked;

/// How many unused ids keep their ports. An older one works unless something has taken its port.
const MAX_RESERVED: usize = 64;

/// The least timeout of a root thread, which starts before any rank does.
const ROOT_WAIT: Duration = Duration::from_secs(1800);
/// A root thread listens before its id exists. So if its port refuses connections for this long, it is gone.
const REFUSED: Duration = Duration::from_secs(3);

/// Sockets that are bound, but do not listen. The kernel gives their ports to nobody else.
static RESERVED: Mutex<VecDeque<(u16, OwnedFd)>> = Mutex::new(VecDeque::new());

impl UniqueId {
    /// Makes an id for a job in which this process will be a rank, of any number.
    ///
    /// The ranks will meet at a port of this machine, chosen within `BYWAY_PORTS` and
    /// `BYWAY_INTERFACES`.
    pub fn new() -> Result<Self> {
        let settings = Settings::resolve(&Options::default())?;
        invite(&settings).map(Self::fitted).map_err(cannot_invite)
    }

    /// An id at which a thread of this process brings the ranks together, once. None of them need be here.
    pub(crate) fn with_own_root(settings: &Settings) -> Result<Self> {
        let invitation = invite(settings).map_err(cannot_invite)?;
        let (port, secret) = (invitation.port, invitation.secret.into());
        let listener = tcp_root::listen(&tcp_root::ANYWHERE, port);
        RESERVED.locked().retain(|(taken, _)| *taken != port);
        let listener = listener.map_err(|errno| cannot_invite(errno.into()))?;
        let (timeout, encrypt) = (settings.timeout.max(ROOT_WAIT), settings.config.encrypt);
        byway_base::thread::spawn("byway-root", move || {
            let root = Membership { rank: NO_RANK, size: 0, place: None, secret, encrypt };
            // The ranks are told of a failure.
            let _ = tcp_root::serve(&Bootstrap::new(&root, &[], timeout), listener);
        })?;
        Ok(Self::fitted(Invitation { process: Default::default(), ..invitation }))
    }
}

fn cannot_invite(error: io::Error) -> Error {
    Error::new(ErrorKind::System, format!("a unique id cannot be made: {error}"))
}

fn invite(settings: &Settings) -> io::Result<Invitation> {
    let mut reserved = RESERVED.locked();
    // From the top, because the ranks' own listeners come later and would share a reserved port.
    let ports = settings.config.ports.clone().unwrap_or(0..=0).rev();
    let mut ports = ports.filter(|port| reserved.iter().all(|(taken, _)| taken != port));
    let socket = ports.find_map(|port| match tcp_root::bind(&tcp_root::ANYWHERE, port) {
        Err(Errno::ADDRINUSE) => None,
        result => Some(result),
    });
    let socket =
        socket.ok_or_else(|| io::Error::other("no port that BYWAY_PORTS allows is free"))??;
    let port = SocketAddr::try_from(rustix::net::getsockname(&socket)?)?.port();
    if reserved.len() == MAX_RESERVED {
        reserved.pop_front();
    }
    reserved.push_back((port, socket));

    let mut addresses = own_addresses(|name| settings.config.interfaces.allows(name))?;
    addresses.sort_by_key(IpAddr::is_ipv6);
    let secret = message::fresh_nonce()?;
    Ok(Invitation {
        secret,
        process: this_process()?,
        network: this_network(),
        port,
        group_size: 0,
        addresses,
    })
}

fn own_addresses(allows: impl Fn(&str) -> bool) -> io::Result<Vec<IpAddr>> {
    let all = if_addrs::get_if_addrs()?.into_iter();
    let usable = all.filter(|it| allows(&it.name) && !it.is_loopback() && !it.is_link_local());
    Ok(usable.map(|it| it.ip()).collect())
}

/// Identifies this process. A forked child gets another value.
fn this_process() -> io::Result<[u8; 8]> {
    static RANDOM: OnceLock<Nonce> = OnceLock::new();
    let fresh = message::fresh_nonce()?;
    Ok(fingerprint(&[RANDOM.get_or_init(|| fresh), &std::process::id().to_le_bytes()]))
}

/// Identifies the kernel and the network namespace. Without `/proc` it is random, so it matches no other.
fn this_network() -> [u8; 8] {
    match (fs::read("/proc/sys/kernel/random/boot_id"), fs::read_link("/proc/thread-self/ns/net")) {
        (Ok(boot), Ok(namespace)) => {
            fingerprint(&[&boot, namespace.as_os_str().as_encoded_bytes()])
        }
        _ => fastrand::u64(..).to_le_bytes(),
    }
}

fn fingerprint(parts: &[&[u8]]) -> [u8; 8] {
    std::array::from_fn(|at| blake3::hash(&parts.concat()).as_bytes()[at])
}

pub(super) fn run(bootstrap: &Bootstrap<'_>, id: &Invitation) -> Result<Addresses, Failure> {
    if id.process == this_process()? {
        // Of several ranks in this process the first hosts. Two that listen at once may both fail.
        let listener = {
            let _turn = RESERVED.locked();
            tcp_root::listen(&tcp_root::ANYWHERE, id.port)
        };
        if !matches!(listener, Err(Errno::ADDRINUSE)) {
            let addresses = tcp_root::serve(bootstrap, listener.map_err(io::Error::from)?)?;
            RESERVED.locked().retain(|(port, _)| *port != id.port);
            return Ok(addresses);
        }
    }
    let mut addresses = vec![Ipv4Addr::LOCALHOST.into()];
    if id.network != this_network() {
        // An address that both hosts own, such as a container bridge's, leads back here.
        let own = own_addresses(|_| true)?;
        addresses.clone_from(&id.addresses);
        addresses.sort_by_key(|address| own.contains(address));
    }
    let addresses: Vec<_> = addresses.into_iter().map(|ip| SocketAddr::new(ip, id.port)).collect();
    let (has_own_root, mut refused_since) = (id.process == [0; 8], None);
    let judge = |error: &io::Error| {
        let is_refused = has_own_root && error.kind() == io::ErrorKind::ConnectionRefused;
        refused_since = is_refused.then(|| refused_since.unwrap_or_else(Instant::now));
        match refused_since.is_some_and(|since| since.elapsed() > REFUSED) {
            true => Err(Failure::new(format!(
                "port {} refuses connections: the id has been used already, or the process that \
                 made it has ended, or a firewall rejects that port",
                id.port
            ))),
            false => Ok(()),
        }
    };
    tcp_client::join_unless(bootstrap, || dial::race(&addresses, bootstrap.deadline), judge)
}
