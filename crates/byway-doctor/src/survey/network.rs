//! Interfaces, the host's name, and whether the hosts can dial each other.

use std::io::{Read, Write};
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener, TcpStream, ToSocketAddrs, UdpSocket};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use rustix::io::Errno;
use rustix::net::{self, AddressFamily, SocketFlags, SocketType, sockopt};
use serde::{Deserialize, Serialize};

const RESOLVING: Duration = Duration::from_secs(2);
/// Long enough for TCP to send a lost SYN again.
const DIALLING: Duration = Duration::from_secs(2);
const MAX_LISTENERS: usize = 16;

/// A host's side of the network.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Network {
    /// Those that are up and have an address, in the kernel's order.
    pub interfaces: Vec<Interface>,
    /// The first address of the host's name that can be bound, or why there is none.
    pub own_address: Result<IpAddr, String>,
    /// PyTorch's port, if another process holds it.
    pub taken_port: Option<Port>,
    /// This host's attempts to reach others. Only its first rank makes any.
    pub dials: Vec<Dial>,
}

/// A network interface.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Interface {
    /// Its name.
    pub name: String,
    /// Its addresses, less IPv6 link-local ones.
    pub addresses: Vec<IpAddr>,
}

/// The port on which PyTorch's store would listen.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Port {
    /// Its number.
    pub number: u16,
    /// `MASTER_PORT` names it. Otherwise it is the default.
    pub chosen: bool,
}

/// A socket on a random port, which greets whoever dials it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Listener {
    rank: usize,
    address: SocketAddr,
    greeting: u64,
}

/// An attempt on another host's [`Listener`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Dial {
    /// That host's first rank.
    pub rank: usize,
    /// Where it listened.
    pub address: SocketAddr,
    /// Why no greeting came from it.
    pub error: Option<String>,
}

impl Interface {
    /// Whether it is `lo`.
    pub fn is_loopback(&self) -> bool {
        self.addresses.iter().any(IpAddr::is_loopback)
    }
}

impl Network {
    pub(super) fn survey(name: &str, port: Option<Port>) -> Self {
        let mut interfaces: Vec<Interface> = Vec::new();
        for found in if_addrs::get_if_addrs().unwrap_or_default() {
            match interfaces.iter_mut().find(|known| known.name == found.name) {
                Some(known) => known.addresses.push(found.ip()),
                None => {
                    interfaces.push(Interface { addresses: vec![found.ip()], name: found.name })
                }
            }
        }
        interfaces.retain(|interface| is_up(&interface.name));
        let taken_port = port.filter(|port| is_taken(port.number));
        Self { interfaces, own_address: own_address(name), taken_port, dials: Vec::new() }
    }

    /// The interfaces but for loopback.
    pub(crate) fn outward(&self) -> impl Iterator<Item = &Interface> {
        self.interfaces.iter().filter(|interface| !interface.is_loopback())
    }

    pub(crate) fn has_address(&self, address: IpAddr) -> bool {
        self.interfaces.iter().any(|interface| interface.addresses.contains(&address))
    }

    /// Listens on each outward address, for the rest of the process's life.
    pub fn open_listeners(&self, rank: usize, greeting: u64) -> Vec<Listener> {
        let open = |&address: &IpAddr| {
            let listener = TcpListener::bind((address, 0)).ok()?;
            let address = listener.local_addr().ok()?;
            thread::spawn(move || {
                for mut caller in listener.incoming().map_while(Result::ok) {
                    let _ = caller.write_all(&greeting.to_le_bytes());
                }
            });
            Some(Listener { rank, address, greeting })
        };
        self.outward().flat_map(|it| &it.addresses).filter_map(open).take(MAX_LISTENERS).collect()
    }

    /// Dials all of `listeners` at once.
    pub fn dial(&mut self, listeners: &[&Listener]) {
        let dial = |listener: &Listener| {
            let error = match self.has_address(listener.address.ip()) {
                true => Some("both hosts have this address".into()),
                false => listener.probe().err(),
            };
            Dial { rank: listener.rank, address: listener.address, error }
        };
        self.dials = thread::scope(|scope| {
            let threads: Vec<_> =
                listeners.iter().map(|listener| scope.spawn(|| dial(listener))).collect();
            threads.into_iter().filter_map(|thread| thread.join().ok()).collect()
        });
    }
}

impl Listener {
    fn probe(&self) -> Result<(), String> {
        let mut greeting = [0; 8];
        let greeted = TcpStream::connect_timeout(&self.address, DIALLING).and_then(|mut stream| {
            stream.set_read_timeout(Some(DIALLING))?;
            stream.read_exact(&mut greeting)
        });
        greeted.map_err(|error| error.to_string())?;
        let is_right = greeting == self.greeting.to_le_bytes();
        is_right.then_some(()).ok_or_else(|| "another program answered".into())
    }
}

/// sysfs may show another network namespace than the process's, so only a clear answer counts.
fn is_up(name: &str) -> bool {
    let flags = super::files::text(format!("/sys/class/net/{name}/flags"));
    !u32::from_str_radix(flags.trim_start_matches("0x"), 16).is_ok_and(|flags| flags & 1 == 0)
}

/// The address that Gloo and TensorPipe would give their peers.
fn own_address(name: &str) -> Result<IpAddr, String> {
    let ((answer, answered), query) = (mpsc::channel(), (name.to_owned(), 0));
    // A look-up cannot be cancelled, so a slow one is left behind.
    thread::spawn(move || answer.send(query.to_socket_addrs()));
    let found = answered.recv_timeout(RESOLVING).map_err(|_| format!("no answer in {RESOLVING:?}"));
    let found: Vec<_> = found?.map_err(|error| error.to_string())?.collect();
    let bindable = found.iter().find(|address| UdpSocket::bind(address).is_ok());
    bindable.map(SocketAddr::ip).ok_or_else(|| {
        let found: Vec<_> = found.iter().map(|address| address.ip().to_string()).collect();
        format!("it gives {}, which cannot be bound here", found.join(", "))
    })
}

/// Binds as a server would. It never listens, so no rank that is dialling the port gets through.
fn is_taken(port: u16) -> bool {
    let socket =
        net::socket_with(AddressFamily::INET, SocketType::STREAM, SocketFlags::CLOEXEC, None);
    let bound = socket.and_then(|socket| {
        sockopt::set_socket_reuseaddr(&socket, true)?;
        net::bind(&socket, &SocketAddr::from((Ipv4Addr::UNSPECIFIED, port)))
    });
    bound == Err(Errno::ADDRINUSE)
}
