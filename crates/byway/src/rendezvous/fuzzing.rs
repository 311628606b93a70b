//! The `rendezvous` fuzz target. The first byte picks a parser.
//!
//! A fuzzer cannot forge a seal, so scripts can ask for their frames to be sealed.

use std::collections::BTreeMap;
use std::fs;
use std::io::Write;
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::sync::LazyLock;
use std::time::Duration;

use rustix::net::{self, AddressFamily, SendFlags, SocketFlags, SocketType, sockopt};

use super::claims::{Claims, Heard};
use super::client::Client;
use super::file::{self, Log};
use super::message::{self, Claim, Frame, MAX_CLAIM, Message, Nonce, Seal};
use super::rounds::KeyValueSpace;
use super::store_client::Store;
use super::{
    Addresses, Bootstrap, Failure, MAX_ADDRESS, WIRE_VERSION, all_gather, pmi, tcp_client,
};
use crate::UniqueId;
use crate::fuzzing::{Input, assert_printable};
use crate::settings::Membership;
use byway_base::clock::Instant;
use byway_transport::Endpoint;

const SECRET: &[u8] = b"secret";
const GREETING: Nonce = [0; 16];
const ADDRESS: &[u8] = b"own address";
/// No parser waits for this long, since its input is all there and ends.
const PATIENCE: Duration = Duration::from_secs(600);

pub(crate) fn run(mut input: Input) {
    let parsers = [
        host,
        client,
        guest_at_a_port,
        all_gather,
        file,
        pmi,
        store,
        unique_id,
        published_addresses,
    ];
    let parser = parsers[input.below(parsers.len())];
    let size = 2 + input.below(4);
    let member = Membership {
        rank: input.below(size),
        size,
        place: None,
        secret: SECRET.into(),
        encrypt: None,
    };
    parser(&Bootstrap::new(&member, ADDRESS, PATIENCE), input);
}

/// A frame or any bytes, and the message if it was sealed with the job's secret.
fn any_frame(bootstrap: &Bootstrap, input: &mut Input) -> (Vec<u8>, Option<Message>) {
    let nonce = [input.byte(); 16];
    let message = match input.below(5) {
        0 | 1 => {
            let (size, rank) = (bootstrap.member.size, input.number() as usize);
            let address = input.piece().repeat(if nonce[0] == u8::MAX { 17 } else { 1 });
            Message::Claim(Claim { version: WIRE_VERSION, size, rank, nonce, address })
        }
        2 => Message::Leave(nonce),
        3 => postcard::from_bytes(input.piece()).unwrap_or(Message::Leave(nonce)),
        _ => return (input.piece().to_vec(), None),
    };
    let genuine = input.byte() < 0xf0;
    let frame = Seal::new(if genuine { SECRET } else { b"" }, &GREETING).close(&message);
    (frame, genuine.then_some(message))
}

fn belongs(bootstrap: &Bootstrap, claim: &Claim) -> bool {
    let size = bootstrap.member.size;
    (claim.version, claim.size) == (WIRE_VERSION, size)
        && claim.rank < size
        && claim.address.len() <= MAX_ADDRESS
}

/// The root ends the bootstrap exactly when a model does, and with the model's table.
fn host(bootstrap: &Bootstrap, mut input: Input) {
    let mut claims = Claims::new(bootstrap, GREETING);
    let mut model = BTreeMap::from([(bootstrap.member.rank, (None, ADDRESS.to_vec()))]);
    let mut conflict = false;
    while !input.is_empty() && !conflict && model.len() < bootstrap.member.size {
        assert!(claims.outcome().is_none());
        let (bytes, message) = any_frame(bootstrap, &mut input);
        let Some(frame) = Frame::take(&mut &bytes[..]) else { continue };
        match (claims.hear(&frame), message) {
            (Heard::Claim(_), Some(Message::Claim(claim))) => {
                conflict = !belongs(bootstrap, &claim)
                    || model.insert(claim.rank, (Some(claim.nonce), claim.address)).is_some();
            }
            (Heard::Leave(nonce), Some(Message::Leave(_))) => {
                claims.withdraw(nonce);
                model.retain(|_, (claimant, _)| *claimant != Some(nonce));
            }
            (Heard::Stranger(reply), None) => assert!(reply.len() <= bytes.len()),
            (
                Heard::Nothing,
                None | Some(Message::Answer { .. } | Message::Key(_) | Message::Encrypted { .. }),
            ) => {}
            _ => panic!("a frame was taken for what it is not"),
        }
    }
    let Some(outcome) = claims.outcome() else {
        return assert!(!conflict && model.len() < bootstrap.member.size);
    };
    let told = Seal::new(SECRET, &GREETING).open(&Frame::take(&mut &outcome.frame[..]).unwrap());
    let Some(Message::Answer { result, .. }) = told else { panic!("the answer does not open") };
    let table = (!conflict).then(|| model.into_values().map(|(_, address)| address).collect());
    assert_eq!([result.ok(), outcome.result.ok()], [table.clone(), table]);
}

#[track_caller]
fn assert_sound(bootstrap: &Bootstrap, result: &Result<Addresses, Failure>) {
    match result {
        Ok(addresses) => assert_eq!(addresses.len(), bootstrap.member.size),
        Err(failure) => assert_printable(&failure.text),
    }
}

/// A client believes only a sealed answer to its own claim, and checks that too.
fn client(bootstrap: &Bootstrap, mut input: Input) {
    let (client, seal) = (Client::new(bootstrap, &GREETING).unwrap(), Seal::new(SECRET, &GREETING));
    let hear = |bytes: Vec<u8>| client.hear(&Frame::take(&mut &bytes[..])?);
    assert!(hear(any_frame(bootstrap, &mut input).0).is_none());
    let own = seal.open(&Frame::take(&mut client.claim()).unwrap());
    let Some(Message::Claim(own)) = own else { panic!("the claim does not open") };
    if let Ok(result) = postcard::from_bytes(input.rest()) {
        let answer = seal.close(&Message::Answer { to: vec![own.nonce], result });
        assert_sound(bootstrap, &hear(answer).unwrap());
    }
}

/// Both ends of a loopback connection, on which the second has said `bytes` and no more.
fn connection(bytes: &[u8]) -> (TcpStream, TcpStream) {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    let mut server = listener.accept().unwrap().0;
    // A reset leaves no port waiting, of which a fuzzer would soon run out.
    for end in [&client, &server] {
        sockopt::set_socket_linger(end, Some(Duration::ZERO)).unwrap();
    }
    server.write_all(bytes).unwrap();
    server.shutdown(Shutdown::Write).unwrap();
    (client, server)
}

/// Nothing that a stranger says at the port starts a world.
fn guest_at_a_port(bootstrap: &Bootstrap, mut input: Input) {
    let greeting = if input.flag() { Vec::new() } else { message::greeting(&GREETING) };
    let (client, _server) = connection(&[&greeting, input.rest()].concat());
    let once = Bootstrap::new(bootstrap.member, ADDRESS, Duration::ZERO);
    assert_printable(&tcp_client::join(&once, || client.try_clone()).unwrap_err().text);
}

/// An all-gather's table is accepted exactly if each place holds a sound claim to that rank.
fn all_gather(bootstrap: &Bootstrap, mut input: Input) {
    let places = 0..bootstrap.member.size;
    let entries: Vec<_> = places.map(|_| any_frame(bootstrap, &mut input)).collect();
    let address = |(place, (_, message)): (usize, &(_, _))| match message {
        Some(Message::Claim(it)) if belongs(bootstrap, it) && it.rank == place => {
            Some(it.address.clone())
        }
        _ => None,
    };
    let addresses = all_gather::addresses(bootstrap, entries.iter().map(|(bytes, _)| &bytes[..]));
    assert_sound(bootstrap, &addresses);
    assert_eq!(addresses.ok(), entries.iter().enumerate().map(address).collect());

    let broken = all_gather::gather_with(bootstrap, |_, all| {
        all.iter_mut().zip(input.piece()).for_each(|(to, from)| *to = *from);
        Ok(())
    });
    assert_printable(&broken.unwrap_err().text);
}

/// A file that is not byway's is left alone. In one that is, a reader gets every whole frame once,
/// however the writes were cut.
fn file(bootstrap: &Bootstrap, mut input: Input) {
    let name = format!("byway-fuzz-{:x}", fastrand::u128(..));
    let path = std::env::temp_dir().join(name);
    let greeting = if input.flag() { Vec::new() } else { message::greeting(&GREETING) };
    let stale = [&greeting, input.piece()].concat();
    fs::write(&path, &stale).unwrap();
    let Ok(host) = Log::create(bootstrap, &path) else {
        assert!(greeting.is_empty() && fs::read(&path).unwrap() == stale);
        return fs::remove_file(&path).unwrap();
    };
    let mut reader = Log::find(bootstrap, &path).unwrap().unwrap();
    let (mut written, mut read, mut frames) = (Vec::new(), Vec::new(), 0);
    for _ in 0..input.below(8) {
        let (bytes, _) = any_frame(bootstrap, &mut input);
        for piece in bytes.chunks(bytes.len() / 2 + usize::from(input.byte()) + 1) {
            host.append(piece).unwrap();
            let news = reader.read().unwrap().unwrap();
            frames += file::frames(&news).count();
            read.extend(news);
        }
        written.extend(bytes);
    }
    assert!(written.starts_with(&read));
    assert_eq!(frames, file::frames(&written).count());
    host.remove();
    assert!(reader.read().unwrap().is_none());
}

/// A client of a PMI server that gives these replies, and the server's end.
fn pmi_client(replies: &[Vec<u8>]) -> (Result<pmi::Pmi, Failure>, std::os::fd::OwnedFd) {
    // Packets keep apart the replies that wait in the socket.
    let (family, kind) = (AddressFamily::UNIX, SocketType::SEQPACKET);
    let (client, server) = net::socketpair(family, kind, SocketFlags::CLOEXEC, None).unwrap();
    for reply in replies {
        net::send(&server, reply, SendFlags::DONTWAIT).unwrap();
    }
    net::shutdown(&server, net::Shutdown::Write).unwrap();
    (pmi::Pmi::open(client.into(), 0, Instant::now() + PATIENCE), server)
}

/// Any replies give a bounded entry or a printable error, and sound ones give the entry back.
fn pmi(_: &Bootstrap, mut input: Input) {
    const STARTS: [&str; 4] =
        ["cmd=response_to_init ", "cmd=my_kvsname kvsname=k", "cmd=get_result value=x", ""];
    let line = |start: usize, rest: &[u8]| [STARTS[start].as_bytes(), rest, b"\n"].concat();
    if input.flag() {
        let entry = &input.0[..input.0.len().min(MAX_CLAIM)];
        let hex: String = entry.iter().map(|byte| format!("{byte:02x}")).collect();
        let values = hex.as_bytes().chunks(2 * pmi::PIECE).chain([&[][..]]);
        let replies = [line(0, b""), line(1, b"")].into_iter().chain(values.map(|it| line(2, it)));
        let (client, _server) = pmi_client(&replies.collect::<Vec<_>>());
        return assert_eq!(client.unwrap().read(0, 0).unwrap(), entry);
    }
    let reply = |turn: usize| {
        let mut reply = line(if input.flag() { 3 } else { turn.min(2) }, input.piece());
        reply.truncate(reply.len() - usize::from(input.flag()));
        reply
    };
    let (client, _server) = pmi_client(&(0..8).map(reply).collect::<Vec<_>>());
    match client.and_then(|mut client| client.read(0, 0)) {
        Ok(entry) => assert!(entry.len() <= 2 * MAX_CLAIM),
        Err(failure) => assert_printable(&failure.text),
    }
}

/// The store's client takes each reply whole, and no more.
fn store(_: &Bootstrap, mut input: Input) {
    let mut calls = input.byte();
    let (client, _server) = connection(input.0);
    let mut store = Store::open(client, Instant::now() + PATIENCE).unwrap();
    let mut take = |len: u64| input.0.split_off(..len as usize);
    for _ in 0..8 {
        let number = take(8).map(|bytes| u64::from_ne_bytes(bytes.try_into().unwrap()));
        if calls & 1 == 1 {
            assert_eq!(store.count("key").ok(), number);
        } else {
            let value = number.and_then(&mut take);
            let expected = value.map(|value| (value != b"?").then(|| value.to_vec()));
            assert_eq!(store.get("key").ok(), expected);
            if value.is_none() {
                return;
            }
        }
        calls >>= 1;
    }
}

/// An id has one encoding, and any invitation fits it.
fn unique_id(_: &Bootstrap, input: Input) {
    if let Ok(id) = UniqueId::from_bytes(input.0) {
        assert_eq!(id.to_bytes(), input.0);
    }
    let Ok((invitation, rest)) = postcard::take_from_bytes(input.0) else { return };
    let id = UniqueId::fitted(invitation);
    let mut bytes = id.to_bytes();
    assert_eq!(UniqueId::from_bytes(&bytes).unwrap(), id);
    for [at, change] in rest.as_chunks().0 {
        bytes[usize::from(*at) % UniqueId::LEN] ^= change;
    }
    if let Ok(other) = UniqueId::from_bytes(&bytes) {
        assert_eq!(other.to_bytes(), bytes);
    }
}

/// A peer's address, made up or altered, is read or is blamed on that peer.
fn published_addresses(_: &Bootstrap, mut input: Input) {
    // Without `cma` no pid in an address is acted on, and without `tcp` no port is opened.
    static ENDPOINT: LazyLock<Endpoint> =
        LazyLock::new(|| Endpoint::open(0, "shm".parse().unwrap(), Default::default()).unwrap());
    let own = ENDPOINT.address();
    let (start, cut) = (input.below(256).min(own.len()), input.below(256));
    let theirs = [&own[..start], input.rest(), &own[own.len().min(start + cut)..]].concat();
    let unchanged = theirs == own;
    if let Err(error) = ENDPOINT.table(0, &[own, theirs]) {
        assert!(!unchanged && error.rank() == Some(1), "{error}");
    }
}
