//! Finds an interface by which the job's other hosts have really been reached.
//!
//! NCCL's bootstrap uses sockets of its own, at the address of the first interface that it finds. The ranks cannot try
//! the interfaces together beforehand, since one rank makes the unique id while the others wait outside NCCL. But their
//! launcher has connected the hosts by then, and its connections show a way that works.

use std::collections::{BTreeMap, HashSet};
use std::net::{IpAddr, SocketAddr};
use std::{env, fs, iter};

use byway::front;
use byway_sys::os::Process;
use if_addrs::Interface;

/// An established TCP connection.
#[derive(Debug, PartialEq)]
struct Connection {
    local: SocketAddr,
    remote: SocketAddr,
    inode: u64,
}

/// The kernel prints an address as 32-bit words in its own byte order.
fn read_address(text: &str) -> Option<SocketAddr> {
    let (ip, port) = text.split_once(':')?;
    let word = |at: usize| Some(u32::from_str_radix(ip.get(at..at + 8)?, 16).ok()?.to_ne_bytes());
    let bytes = (0..ip.len()).step_by(8).map(word).collect::<Option<Vec<_>>>()?.concat();
    let v4 = <[u8; 4]>::try_from(&bytes[..]).map(IpAddr::from);
    let ip = v4.or_else(|_| <[u8; 16]>::try_from(&bytes[..]).map(IpAddr::from)).ok()?;
    Some((ip.to_canonical(), u16::from_str_radix(port, 16).ok()?).into())
}

/// From a line of `/proc/net/tcp` or `tcp6`.
fn read_connection(line: &str) -> Option<Connection> {
    let [_, local, remote, "01", _, _, _, _, _, inode, ..] =
        Vec::from_iter(line.split_whitespace())[..]
    else {
        return None;
    };
    let (local, remote) = (read_address(local)?, read_address(remote)?);
    Some(Connection { local, remote, inode: inode.parse().ok()? })
}

/// It is empty for another user's process.
fn sockets_of(process: Process) -> HashSet<u64> {
    let inode = |link: &str| link.strip_prefix("socket:[")?.strip_suffix(']')?.parse().ok();
    let files = fs::read_dir(format!("/proc/{}/fd", process.0)).into_iter().flatten().flatten();
    files.filter_map(|it| inode(fs::read_link(it.path()).ok()?.to_str()?)).collect()
}

/// Those with PyTorch's store, or else those of the nearest ancestor that has any, such as torchrun or mpirun's daemon.
fn of_the_launcher(all: &[Connection]) -> Option<Vec<&Connection>> {
    let select = |is_it: &dyn Fn(&Connection) -> bool| {
        Some(Vec::from_iter(all.iter().filter(|it| is_it(it)))).filter(|it| !it.is_empty())
    };
    let port = env::var("MASTER_PORT").ok().and_then(|it| it.trim().parse().ok());
    select(&|it| port.is_some_and(|port| [it.local.port(), it.remote.port()].contains(&port)))
        .or_else(|| {
            front::place_in_job().ok()?.filter(|&(_, size)| size > 1)?;
            let parent = Process(std::process::id() as i32).parent();
            let mut ancestors = iter::successors(parent, |it| it.parent()).map(sockets_of);
            ancestors.find_map(|sockets| select(&|it| sockets.contains(&it.inode)))
        })
}

/// The one that has most of the launcher's connections with other hosts, if it has an address of the family that
/// `NCCL_SOCKET_FAMILY` asks for.
pub fn proved_interface(family: Option<&str>) -> Option<Interface> {
    let interfaces = if_addrs::get_if_addrs().ok()?;
    let is_own = |ip: IpAddr| ip.is_loopback() || interfaces.iter().any(|it| it.ip() == ip);
    let tables = ["tcp", "tcp6"].map(|it| fs::read_to_string(format!("/proc/self/net/{it}")));
    let all = tables.iter().flatten().flat_map(|it| it.lines()).filter_map(read_connection);
    let all = Vec::from_iter(all.filter(|it| !is_own(it.remote.ip())));
    let mut counts = BTreeMap::<_, usize>::new();
    of_the_launcher(&all)?.iter().for_each(|it| *counts.entry(it.local.ip()).or_default() += 1);
    let (ip, _) = counts.into_iter().max_by_key(|it| it.1)?;
    let proved = interfaces.iter().find(|it| it.ip() == ip)?;
    let fits = |it: &Interface| match family {
        Some("AF_INET") => it.ip().is_ipv4(),
        Some("AF_INET6") => it.ip().is_ipv6(),
        _ => true,
    };
    interfaces.iter().any(|it| it.name == proved.name && fits(it)).then(|| proved.clone())
}
