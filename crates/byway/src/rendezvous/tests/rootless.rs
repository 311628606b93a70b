//! The caller's all-gather, and launchers that misbehave.

use std::io::{BufRead, BufReader};
use std::os::unix::net::UnixStream;
use std::sync::{Barrier, Mutex};

use super::*;

/// Meets by an all-gather between threads. Each has a rank, a version and a secret.
fn meet(processes: &[(usize, u32, &str)]) -> Vec<Result<Addresses, Failure>> {
    let size = processes.len();
    let (pieces, barrier) = (Mutex::new(vec![Vec::new(); size]), Barrier::new(size));
    at_once(size, |place| {
        let (rank, version, secret) = processes[place];
        let member = Membership { rank, size, place: None, secret: secret.into(), encrypt: None };
        let address = vec![place as u8; place * MAX_ADDRESS / 2];
        let bootstrap = Bootstrap { version, ..Bootstrap::new(&member, &address, PATIENCE) };
        all_gather::gather_with(&bootstrap, |own, all| {
            pieces.lock().unwrap()[place] = own.to_vec();
            barrier.wait();
            all.copy_from_slice(&pieces.lock().unwrap().concat());
            barrier.wait();
            Ok(())
        })
    })
}

#[test]
fn an_all_gather_carries_addresses_of_different_lengths() {
    for addresses in meet(&[(0, 1, "s"), (1, 1, "s"), (2, 1, "s")]) {
        assert_eq!(addresses.unwrap(), [vec![], vec![1; MAX_ADDRESS / 2], vec![2; MAX_ADDRESS]]);
    }
}

#[test]
fn disagreements_in_an_all_gather_fail_every_rank() {
    for (second, words) in [
        ((0, 1, ""), "the process in place 1 claims rank 0"),
        ((1, 7, ""), "version 7"),
        ((1, 1, "other"), "another BYWAY_SECRET"),
    ] {
        for result in meet(&[(0, 1, ""), second]) {
            let text = result.unwrap_err().text;
            assert!(text.contains(words), "{text}");
        }
    }
}

#[test]
fn a_broken_all_gather_is_an_error() {
    let member = Membership { rank: 0, size: 2, place: None, secret: Vec::new(), encrypt: None };
    assert_fails(gather_with(&member, b"", |_, _| Err("no luck".into())), "failed: no luck");
    for byte in [0, 0xff] {
        let all_gather = |_: &[u8], all: &mut [u8]| {
            all.fill(byte);
            Ok(())
        };
        assert_fails(gather_with(&member, b"", all_gather), "did not return what");
    }
}

/// Opens a PMI session with a server that gives these replies, and then none.
fn open_pmi(replies: &[&[u8]]) -> Result<(pmi::Pmi, UnixStream), Failure> {
    let (client, mut server) = UnixStream::pair().unwrap();
    thread::scope(|scope| {
        let opened = scope.spawn(|| pmi::Pmi::open(client, 0, Instant::now() + 6 * SHORT));
        for reply in replies {
            BufReader::new(&server).read_line(&mut String::new()).unwrap();
            server.write_all(reply).unwrap();
        }
        Ok((opened.join().unwrap()?, server))
    })
}

#[test]
fn a_bad_pmi_server_is_an_error() {
    use rounds::KeyValueSpace;
    for (replies, words) in [
        (&[][..], "does not answer"),
        (&[&b"cmd=response_to_init rc=-1\n"[..]], "rc=-1"),
        (&[b"\x1b[0m\n"], r"\u{1b}"),
        (&[&[b'a'; 5000]], "aaaa"),
    ] {
        let text = open_pmi(replies).err().expect("an error").text;
        assert!(text.contains(words) && text.len() < 200, "{text}");
    }
    let replies: [&[u8]; _] = [b"cmd=response_to_init rc=0\n", b"cmd=my_kvsname kvsname=k\n"];
    let (mut pmi, mut server) = open_pmi(&replies).unwrap();
    server.write_all("cmd=get_result rc=0 value=x0\u{e9}0\n".as_bytes()).unwrap();
    assert!(pmi.read(0, 1).unwrap_err().text.contains("answered"));
    drop(server);
    assert!(pmi.wait(Instant::now() + PATIENCE).unwrap_err().text.contains("closed"));
}

#[test]
fn a_descriptor_that_is_not_the_launchers_is_left_alone() {
    let (own, _other) = UnixStream::pair().unwrap();
    for descriptor in [std::os::fd::AsRawFd::as_raw_fd(&own), -1, i32::MAX] {
        let place = Some(Place::Pmi(descriptor));
        let member = Membership { rank: 0, size: 2, place, secret: Vec::new(), encrypt: None };
        assert_fails(gather(&member, b"", PATIENCE), "not the launcher's socket");
    }
}
