mod rootless;
mod scale;

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::{fs, thread};

use byway_harness::{PATIENCE, wait_for, wait_until};
use rustix::net::{self, AddressFamily, SocketFlags, SocketType, sockopt};

use super::message::{Frame, GREETING_LEN};
use super::*;

const SHORT: Duration = Duration::from_millis(500);

/// A place that no other test uses.
struct Venue {
    place: Place,
    dir: tempfile::TempDir,
    _reservation: Option<OwnedFd>,
}

impl Venue {
    fn tcp() -> Self {
        let (family, kind) = (AddressFamily::INET, SocketType::STREAM);
        let socket = net::socket_with(family, kind, SocketFlags::CLOEXEC, None).unwrap();
        sockopt::set_socket_reuseaddr(&socket, true).unwrap();
        net::bind(&socket, &SocketAddr::from(([127, 0, 0, 1], 0))).unwrap();
        let port = SocketAddr::try_from(net::getsockname(&socket).unwrap()).unwrap().port();
        let place = Place::Tcp { host: "127.0.0.1".into(), port };
        Self { place, _reservation: Some(socket), ..Self::file() }
    }

    fn file() -> Self {
        let dir = tempfile::tempdir().unwrap();
        Self { place: Place::File(dir.path().join("meet")), dir, _reservation: None }
    }

    fn both() -> [Self; 2] {
        [Self::tcp(), Self::file()]
    }

    fn address(&self) -> String {
        self.place.to_string().split_once("://").unwrap().1.to_owned()
    }

    fn member(&self, rank: usize, size: usize, secret: &str) -> Membership {
        Membership {
            rank,
            size,
            place: Some(self.place.clone()),
            secret: secret.into(),
            encrypt: None,
        }
    }

    fn gather(&self, rank: usize, size: usize, timeout: Duration) -> Result<Addresses> {
        gather(&self.member(rank, size, "secret"), &[rank as u8], timeout)
    }

    fn call(&self) -> TcpStream {
        wait_for("rank 0 to listen", || TcpStream::connect(self.address()).ok())
    }

    #[track_caller]
    fn assert_works_and_is_left_clean(&self) {
        for addresses in at_once(2, |rank| self.gather(rank, 2, PATIENCE)) {
            assert_eq!(addresses.unwrap(), [[0], [1]]);
        }
        assert_eq!(fs::read_dir(&self.dir).unwrap().count(), 0);
    }
}

fn at_once<T: Send>(count: usize, body: impl Fn(usize) -> T + Sync) -> Vec<T> {
    thread::scope(|scope| {
        let body = &body;
        let threads: Vec<_> = (0..count).map(|i| scope.spawn(move || body(i))).collect();
        threads.into_iter().map(|t| t.join().unwrap()).collect()
    })
}

#[track_caller]
fn assert_fails(result: Result<Addresses>, words: &str) -> Error {
    let error = result.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Rendezvous);
    assert!(error.to_string().contains(words), "{error}");
    error
}

#[test]
fn worlds_follow_each_other_at_one_place() {
    let address =
        |world: usize, rank: usize| vec![(world * 8 + rank) as u8; rank * MAX_ADDRESS / 4];
    for venue in Venue::both() {
        at_once(5, |rank| {
            for world in 0..30 {
                let addresses =
                    gather(&venue.member(rank, 5, ""), &address(world, rank), Duration::MAX);
                let expected: Addresses = (0..5).map(|rank| address(world, rank)).collect();
                assert_eq!(addresses.unwrap(), expected);
            }
        });
        venue.assert_works_and_is_left_clean();
    }
}

#[test]
fn a_table_larger_than_a_socket_buffer_arrives() {
    for venue in Venue::both() {
        at_once(100, |rank| {
            let addresses =
                gather(&venue.member(rank, 100, ""), &[rank as u8; MAX_ADDRESS], PATIENCE);
            assert!(addresses.unwrap().into_iter().eq((0..100).map(|r| [r; MAX_ADDRESS])));
        });
    }
}

#[test]
fn one_rank_needs_no_place_and_addresses_are_bounded() {
    let alone = Membership { rank: 0, size: 1, place: None, secret: Vec::new(), encrypt: None };
    assert_eq!(gather(&alone, b"address", PATIENCE).unwrap(), [b"address"]);
    let error = gather(&alone, &[0; MAX_ADDRESS + 1], PATIENCE).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Limit);
}

#[test]
fn a_missing_rank_is_named() {
    for venue in Venue::both() {
        let error = assert_fails(venue.gather(0, 2, SHORT), "rank 1 did not arrive");
        assert_eq!(error.rank(), Some(1));
        assert_fails(venue.gather(0, 20, SHORT), "14, 15, 16 and 3 more did not arrive");
        let error = assert_fails(venue.gather(1, 2, SHORT), "rank 0 did not arrive");
        assert_eq!(error.rank(), Some(0));
        venue.assert_works_and_is_left_clean();
    }
}

#[test]
fn a_rank_that_gives_up_learns_who_is_missing_and_can_return() {
    for venue in Venue::both() {
        thread::scope(|scope| {
            let host = scope.spawn(|| venue.gather(0, 3, PATIENCE));
            assert_fails(venue.gather(1, 3, 4 * SHORT), "rank 2 did not arrive");
            at_once(2, |index| venue.gather(index + 1, 3, PATIENCE).unwrap());
            assert_eq!(host.join().unwrap().unwrap(), [[0], [1], [2]]);
        });
    }
}

#[test]
fn disagreements_fail_every_rank_and_say_which() {
    // Each process's rank, size and version.
    let cases: [(&[_], _); 3] = [
        (&[(0, 3, 1), (1, 3, 1), (1, 3, 1)], "two processes claim rank 1"),
        (&[(0, 2, 1), (1, 3, 1)], "rank 1 says that the world has 3 ranks, and rank 0 says 2"),
        (&[(0, 2, 1), (1, 2, 7)], "rank 1 speaks version 7"),
    ];
    for venue in Venue::both() {
        for (processes, words) in cases {
            at_once(processes.len(), |index| {
                let (rank, size, version) = processes[index];
                let member = venue.member(rank, size, "");
                let bootstrap = Bootstrap { version, ..Bootstrap::new(&member, b"", PATIENCE) };
                assert_fails(bootstrap.run(&venue.place), words);
            });
        }
        venue.assert_works_and_is_left_clean();
    }
}

#[test]
fn a_wrong_secret_fails_only_the_rank_that_has_it() {
    for venue in Venue::both() {
        thread::scope(|scope| {
            let host = scope.spawn(|| venue.gather(0, 2, PATIENCE));
            for secret in ["", "another"] {
                let result = gather(&venue.member(1, 2, secret), b"forged", PATIENCE);
                assert_fails(result, "the same BYWAY_SECRET");
            }
            venue.gather(1, 2, PATIENCE).unwrap();
            assert_eq!(host.join().unwrap().unwrap(), [[0], [1]]);
        });
    }
}

#[test]
fn frames_hide_the_secret_and_cannot_be_replayed_or_altered() {
    let venue = Venue::file();
    let secret = "a rather long secret";
    let members = [0, 1].map(|rank| venue.member(rank, 2, secret));
    let [host, joiner] = [0, 1].map(|rank| Bootstrap::new(&members[rank], b"address", PATIENCE));
    let client = client::Client::new(&joiner, &[1; 16]).unwrap();
    let claim = Frame::take(&mut client.claim()).unwrap();

    let mut later = claims::Claims::new(&host, [2; 16]);
    assert!(matches!(later.hear(&claim), claims::Heard::Stranger(_)));
    let mut claims = claims::Claims::new(&host, [1; 16]);
    claims.hear(&claim);
    let answer = claims.outcome().unwrap().frame;
    for sent in [client.claim(), &answer] {
        assert!(!sent.windows(secret.len()).any(|w| w == secret.as_bytes()));
    }

    let believes = |client: &client::Client, mut bytes: &[u8]| {
        Frame::take(&mut bytes).is_some_and(|frame| client.hear(&frame).is_some())
    };
    assert!(believes(&client, &answer));
    assert!(!believes(&client::Client::new(&joiner, &[1; 16]).unwrap(), &answer));
    for at in 0..answer.len() {
        let mut altered = answer.clone();
        altered[at] ^= 1;
        assert!(!believes(&client, &altered));
    }
}

#[test]
fn strangers_are_dropped_without_harm() {
    let venue = Venue::tcp();
    let is_dropped = |mut stream: TcpStream| {
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        let error = stream.read_to_end(&mut Vec::new()).err();
        error.is_none_or(|error| error.kind() == std::io::ErrorKind::ConnectionReset)
    };
    thread::scope(|scope| {
        let host = scope.spawn(|| venue.gather(0, 2, PATIENCE));
        for talk in [&b"GET / HTTP/1.1\r\n\r\n"[..], &[0xff; 4], &[0; 64]] {
            let mut stream = venue.call();
            stream.write_all(talk).unwrap();
            assert!(is_dropped(stream));
        }
        let count = 2 * tcp_root::SPARE_CONNECTIONS;
        let mut silent: Vec<_> = (0..count).map(|_| venue.call()).collect();
        assert!(is_dropped(silent.remove(0)));
        venue.gather(1, 2, PATIENCE).unwrap();
        assert_eq!(host.join().unwrap().unwrap(), [[0], [1]]);
    });
}

#[test]
fn a_taken_port_is_named() {
    let venue = Venue::tcp();
    let other = TcpListener::bind(venue.address()).unwrap();
    assert_fails(venue.gather(0, 2, PATIENCE), "is taken");
    thread::scope(|scope| {
        scope.spawn(|| other.accept().unwrap().0.write_all(&[b'?'; GREETING_LEN]));
        assert_fails(venue.gather(1, 2, PATIENCE), "not byway");
    });
    assert_fails(venue.gather(1, 2, SHORT), "open, but silent");
    drop(other);
    venue.assert_works_and_is_left_clean();
}

#[test]
fn only_a_loopback_address_keeps_rank_zero_on_loopback() {
    for host in ["127.0.0.2", "::1"] {
        assert_eq!(tcp_root::listening_addresses(host)[0].to_string(), host);
    }
    for host in ["node-1", "192.0.2.1"] {
        assert!(tcp_root::listening_addresses(host)[0].is_unspecified());
    }
}

#[test]
fn a_stale_file_does_no_harm() {
    let venue = Venue::file();
    let path = venue.address();
    let stale_rank = venue.member(1, 2, "secret");
    let stale =
        client::Client::new(&Bootstrap::new(&stale_rank, b"old", PATIENCE), &[1; 16]).unwrap();
    let torn = [&message::greeting(&[1; 16]), stale.claim(), &stale.claim()[..9]].concat();

    fs::write(&path, &torn).unwrap();
    assert_fails(venue.gather(1, 2, SHORT), "rank 0 did not arrive");
    fs::write(&path, &torn).unwrap();
    thread::scope(|scope| {
        let early = scope.spawn(|| venue.gather(1, 2, PATIENCE));
        wait_until("a claim in the stale file", || fs::read(&path).unwrap() != torn);
        assert_eq!(venue.gather(0, 2, PATIENCE).unwrap(), [[0], [1]]);
        assert_eq!(early.join().unwrap().unwrap(), [[0], [1]]);
    });
    fs::write(&path, "").unwrap();
    venue.assert_works_and_is_left_clean();
}

#[test]
fn a_rank_that_is_slow_to_look_at_the_file_still_learns_why_the_start_failed() {
    let venue = Venue::file();
    let (path, member) = (venue.dir.path().join("meet"), venue.member(1, 3, "secret"));
    let bootstrap = Bootstrap::new(&member, b"", PATIENCE);
    thread::scope(|scope| {
        let host = scope.spawn(|| venue.gather(0, 2, PATIENCE));
        let mut log = wait_for("the greeting", || file::Log::find(&bootstrap, &path).unwrap());
        let greeting = message::read_greeting(&fs::read(&path).unwrap()).unwrap();
        let client = client::Client::new(&bootstrap, &greeting).unwrap();
        log.append(client.claim()).unwrap();
        thread::sleep(2 * GRACE);
        let answer = wait_for("the answer", || {
            let news = log.read().unwrap().expect("the file");
            file::frames(&news).find_map(|frame| client.hear(&frame))
        });
        assert!(answer.unwrap_err().text.contains("has 3 ranks"));
        log.append(&client.leave()).unwrap();
        assert_fails(host.join().unwrap(), "has 3 ranks");
    });
}

#[test]
fn a_second_rank_zero_at_a_file_is_noticed() {
    let venue = Venue::file();
    thread::scope(|scope| {
        let first = scope.spawn(|| venue.gather(0, 2, PATIENCE));
        wait_until("the greeting", || fs::read(venue.address()).is_ok_and(|b| !b.is_empty()));
        let second = scope.spawn(|| venue.gather(0, 2, PATIENCE));
        assert_fails(first.join().unwrap(), "two processes claim rank 0");
        venue.gather(1, 2, PATIENCE).unwrap();
        second.join().unwrap().unwrap();
    });
}

#[test]
fn another_kind_of_file_is_left_alone() {
    let venue = Venue::file();
    fs::write(venue.address(), "results").unwrap();
    for rank in 0..2 {
        assert_fails(venue.gather(rank, 2, PATIENCE), "holds something else");
    }
    assert_eq!(fs::read(venue.address()).unwrap(), b"results");
}
