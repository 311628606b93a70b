//! The `handles` fuzz target: what one process gives another by any means, so that they can meet.

use std::sync::LazyLock;

use byway_transport::Endpoint;

use super::{Input, assert_printable};
use crate::connections::{TICKET_LEN, Ticket};
use crate::handle::{Handle, HandleKey};

/// Without `cma` no pid in an address is acted on, and without `tcp` no port is opened.
static ENDPOINTS: LazyLock<[Endpoint; 2]> = LazyLock::new(|| {
    [0, 1].map(|rank| Endpoint::open(rank, "shm".parse().unwrap(), Default::default()).unwrap())
});

pub fn handles(bytes: &[u8]) {
    let mut input = Input(bytes);
    [text, members, ticket][input.below(3)](input);
}

/// `original`, with a stretch replaced by the input's bytes.
fn splice(original: &[u8], input: &mut Input) -> Vec<u8> {
    let start = (input.number() as usize).min(original.len());
    let end = original.len().min(start + input.below(256));
    [&original[..start], input.piece(), &original[end..]].concat()
}

/// A handle's text reads back under its own secret alone, and no other text reads as a handle.
fn text(mut input: Input) {
    let (key, address) = (HandleKey::of_secret(b"secret"), input.piece().to_vec());
    let handle = key.sign(address.clone());
    let text = handle.to_string();
    assert_eq!(key.address_in(&text.parse().unwrap()), Some(address));
    assert_eq!(HandleKey::of_secret(b"another").address_in(&handle), None);
    let changed = String::from_utf8_lossy(&splice(text.as_bytes(), &mut input)).into_owned();
    match changed.parse::<Handle>() {
        Ok(read) => assert!(read == handle && changed.contains(&text), "{changed:?}"),
        Err(error) => assert_printable(&error.to_string()),
    }
}

/// Lists of addresses, made up or altered by a holder of the secret, become the membership whole or not at all.
fn members(mut input: Input) {
    let known = ENDPOINTS.each_ref().map(Endpoint::address);
    let table = ENDPOINTS[0].table(0, &known[..1]).unwrap();
    while !input.is_empty() {
        let (count, before) = (input.below(5), table.members());
        let address = |_| match (&known[input.below(2)], input.flag()) {
            (address, true) => splice(address, &mut input),
            (address, false) => address.clone(),
        };
        match table.set_members(&Vec::from_iter((0..count).map(address))) {
            Ok(members) => {
                assert!(members.len() == count && members.contains(&table.rank()));
                assert!(members.iter().enumerate().all(|(place, &it)| table.shown(it) == place));
                assert!(table.hosts(members.iter().copied()).iter().all(|&host| host < count));
                assert!(table.ranks_per_cpu() <= count);
            }
            Err(error) => {
                assert_printable(&error.to_string());
                assert_eq!(table.members(), before);
            }
        }
    }
}

/// A ticket of NCCL's plugin is refused, or is one that reads back as itself.
fn ticket(mut input: Input) {
    let (is_sealed, rest) = (input.byte() < 0xf0, input.rest());
    let mut bytes = [0; TICKET_LEN];
    let start = postcard::to_extend(&crate::WIRE_VERSION, b"byway".to_vec()).unwrap();
    bytes.iter_mut().zip(start.iter().chain(rest)).for_each(|(to, from)| *to = *from);
    if let Some((body, checksum)) = bytes.split_last_chunk_mut().filter(|_| is_sealed) {
        *checksum = crc32fast::hash(body).to_le_bytes();
    }
    match Ticket::from_bytes(&bytes) {
        Ok(ticket) => assert_eq!(Ticket::from_bytes(&ticket.to_bytes()).unwrap(), ticket),
        Err(error) => assert_printable(&error.to_string()),
    }
}
