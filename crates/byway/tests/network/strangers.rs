//! Connections from outside the job at a rank's TCP port and Unix socket.

use std::io::{ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixStream};

use byway::World;
use byway_harness::hosts::{Family::V4, Network};
use byway_harness::{PATIENCE, Rank, pattern, usage, wait_until};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::support::promise::{record, report};
use crate::support::tensor::Place::Host;
use crate::support::traffic::Traffic;
use crate::support::*;
use crate::{job, two_hosts};

const PORT: u16 = 50000;
const SILENT: usize = 1000;
const WAVES: usize = 4;

/// The first bytes that each rank of another job sends to the port where it expects the other.
fn greetings_of_another_job() -> [Vec<u8>; 2] {
    [0, 1].map(|absent| {
        let first = 51000 + 2 * absent as u16;
        let builder = World::builder().paths("tcp").ports(&format!("{first}-{}", first + 1));
        let mut worlds = builder.log("off").build_local(2).unwrap();
        // After a goodbye the other would not dial.
        worlds.remove(absent).close_while(true, || true);
        let listener = TcpListener::bind(("::", first + absent as u16)).unwrap();
        let _send = worlds[0].isend(vec![0u8], absent, 0);
        let mut greeting = vec![0; 4 * KIB];
        let len = listener.accept().unwrap().0.read(&mut greeting).unwrap();
        assert!(len > 0);
        greeting[..len].to_vec()
    })
}

/// Visits the TCP port of the rank on the other host, and the Unix sockets on its own.
struct Stranger {
    other_host: usize,
    sockets: Vec<SocketAddr>,
    speeches: Vec<Vec<u8>>,
}

impl Stranger {
    /// A connection to each door. Both kinds are read and written alike.
    fn connect(&self) -> Vec<UnixStream> {
        let tcp = TcpStream::connect((V4.address(self.other_host, 0), PORT)).unwrap();
        let unix = self.sockets.iter().map(|name| UnixStream::connect_addr(name).unwrap());
        unix.chain([OwnedFd::from(tcp).into()]).collect()
    }

    /// Returns the connections that have spoken, and those that stay silent.
    fn visit(&self) -> [Vec<UnixStream>; 2] {
        let silent = (0..SILENT).flat_map(|_| self.connect()).collect();
        let speak = |speech: &Vec<u8>| {
            let streams = self.connect();
            // The rank may hang up before the end.
            streams.iter().for_each(|mut stream| _ = stream.write_all(speech));
            streams
        };
        [self.speeches.iter().flat_map(speak).collect(), silent]
    }
}

/// Shows that the rank took the connection and would have no more of it.
fn assert_hung_up(mut stream: UnixStream) {
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    let mut answer = Vec::new();
    if let Err(error) = stream.read_to_end(&mut answer) {
        assert_eq!(error.kind(), ErrorKind::ConnectionReset);
    }
    assert!(answer.len() < KIB, "a stranger was told {} bytes", answer.len());
}

fn intrude(rank: &Rank, network: &Network) {
    let limit = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }).unwrap();
    let mut speeches = greetings_of_another_job().to_vec();
    speeches.push(format!("GET / HTTP/1.1\r\nHost: host-0\r\nCookie: {:0300}\r\n\r\n", 0).into());
    speeches.push(vec![0xFF; 4 * KIB]);
    speeches.extend((0..20).map(|seed| pattern::bytes(seed, 16 * KIB)));
    // A true beginning with a false end gets past a check of the first bytes.
    speeches.push([&speeches[0][..12], &pattern::bytes(1, 16 * KIB)].concat());

    let host = rank.index() % 2;
    let open = |host| {
        network.tcp_listeners(host).iter().any(|address| address.ends_with(&format!(":{PORT}")))
    };
    wait_until("the ranks to open their listeners", || open(0) && open(1));
    let name = |name: &String| SocketAddr::from_abstract_name(&name[1..]).unwrap();
    let sockets: Vec<_> = network.unix_listeners(host).iter().map(name).collect();
    assert_eq!(sockets.len(), 1);
    let stranger = Stranger { other_host: 1 - host, sockets, speeches };

    let [spoken, mut _silent] = stranger.visit();
    assert!(!rank.has_published(0, "started"));
    rank.publish("wave-0", "");
    spoken.into_iter().for_each(assert_hung_up);
    for wave in 1..=WAVES {
        (0..2).for_each(|member| _ = rank.fetch::<String>(member, &format!("ready-{wave}")));
        let [spoken, silent] = stranger.visit();
        spoken.into_iter().for_each(assert_hung_up);
        _silent = silent;
        rank.publish(&format!("wave-{wave}"), "");
    }
    (0..2).for_each(|member| _ = rank.fetch::<String>(member, "finished"));
}

fn wait_for_wave(rank: &Rank, wave: usize) {
    (3..5).for_each(|stranger| _ = rank.fetch::<String>(stranger, &format!("wave-{wave}")));
}

fn endure(rank: &Rank, network: &Network, traffic: &Traffic) {
    let held = |wave: usize| {
        rank.publish(&format!("ready-{wave}"), "");
        wait_for_wave(rank, wave);
        traffic.flow();
        assert!(usage::descriptors().len() < SILENT, "every silent stranger is kept");
        usage::resident_bytes()
    };
    let before = usage::resident_bytes();
    let grown = (1..=WAVES).map(held).max().unwrap().saturating_sub(before);
    record(&format!("{} strangers cost {} KiB", 2 * WAVES * SILENT, grown / KIB));
    assert!(grown < 8 * MIB, "it grew by {grown} bytes");
    if rank.index() == 0 {
        // A link must be able to come back through the crowd.
        assert!(network.reset(0, 0) > 0);
    }
}

/// Ranks 0 to 2 are the job, and rank 2 holds up the start until the first wave has come. The last
/// two are the strangers.
#[test]
fn strangers_do_no_harm_during_or_after_the_start() {
    let job = job(5, two_hosts(1)).env("WORLD_SIZE", "3");
    let outcome = job.env("BYWAY_PORTS", format!("{PORT}-{}", PORT + 1)).run(|rank| {
        let (own, network) = (rank.index(), Network::of(rank));
        match own {
            3.. => return intrude(rank, &network),
            2 => wait_for_wave(rank, 0),
            _ => {}
        }
        let world = join();
        rank.publish("started", "");
        if own < 2 {
            let traffic = Traffic::new(&world, 1 - own, Host);
            traffic.run(rank, |traffic| endure(rank, &network, traffic));
            exchange(&world, 2, Host, LARGE);
            rank.publish("finished", "");
        } else {
            // These pairs first meet with the crowd at their listeners.
            wait_for_wave(rank, WAVES);
            assert_eq!(exchange(&world, 0, Host, LARGE), [byway::Path::Cma; 2]);
            exchange(&world, 1, Host, LARGE);
        }
    });
    report(&outcome, &[0, 1]);
    assert!(outcome.warnings().len() <= 1, "only the reset is news: {:#?}", outcome.warnings());
}
