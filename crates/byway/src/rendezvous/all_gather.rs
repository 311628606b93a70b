//! A start without a root: an all-gather brings every rank every claim, and each checks them all.

use super::message::{self, Claim, Frame, MAX_CLAIM, Message, Nonce, Seal};
use super::{Addresses, Bootstrap, Failure};

/// Stands in for the greeting that nobody sends.
const GREETING: Nonce = [0; 16];

/// This rank's claim. No two are equal.
pub(super) fn entry(bootstrap: &Bootstrap<'_>) -> Result<Vec<u8>, Failure> {
    let claim = Message::Claim(bootstrap.claim(message::fresh_nonce()?));
    Ok(Seal::new(&bootstrap.member.secret, &GREETING).close(&claim))
}

/// The addresses in `entries`, which are in the order of the ranks and may be padded.
pub(super) fn addresses<'a>(
    bootstrap: &Bootstrap<'_>,
    entries: impl Iterator<Item = &'a [u8]>,
) -> Result<Addresses, Failure> {
    let seal = Seal::new(&bootstrap.member.secret, &GREETING);
    let address = |(place, mut entry): (usize, &[u8])| {
        let Some(Message::Claim(claim)) = Frame::take(&mut entry).and_then(|it| seal.open(&it))
        else {
            let text = format!("rank {place} has another BYWAY_SECRET, or its claim was damaged");
            return Err(Failure::about(place, text));
        };
        if let Some(text) = bootstrap.objection(&claim) {
            return Err(Failure::about(place, text));
        }
        let Claim { rank, address, .. } = claim;
        if rank != place {
            let text = format!("the process in place {place} claims rank {rank}");
            return Err(Failure::about(place, text));
        }
        Ok(address)
    };
    entries.enumerate().map(address).collect()
}

/// Meets through the caller's all-gather, which needs pieces of one length: the first call
/// settles that length.
pub(super) fn gather_with(
    bootstrap: &Bootstrap<'_>,
    mut all_gather: impl FnMut(&[u8], &mut [u8]) -> Result<(), String>,
) -> Result<Addresses, Failure> {
    let (rank, size) = (bootstrap.member.rank, bootstrap.member.size);
    let mut exchange = |own: &[u8]| {
        let mut all = vec![0; own.len() * size];
        all_gather(own, &mut all).map_err(Failure::new).map(|()| all)
    };
    let mut entry = entry(bootstrap)?;
    let lengths = exchange(&(entry.len() as u32).to_le_bytes())?;
    let longest = lengths.as_chunks().0.iter().map(|len| u32::from_le_bytes(*len) as usize).max();
    let Some(len) = longest.filter(|len| (entry.len()..=2 * MAX_CLAIM).contains(len)) else {
        return Err(Failure::new("it did not return what the ranks gave it"));
    };
    entry.resize(len, 0);
    let entries = exchange(&entry)?;
    let addresses = addresses(bootstrap, entries.chunks(len))?;
    if entries[rank * len..][..len] != entry {
        return Err(Failure::new(format!("two processes claim rank {rank}")));
    }
    Ok(addresses)
}
