//! Requests between ranks, and what the owner of a heap in host memory does for them.
//!
//! A *batch* is one message of records, each a header and for a put its bytes. The owner carries them
//! out in order, and replies with what they have read. The engine delivers each message once and in
//! order whatever fails, so nothing here numbers or repeats anything.

use std::sync::atomic::Ordering::SeqCst;

use byway_sys::os::Mapping;
use zerocopy::little_endian::{U16, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::kernels::heap_layout::{Atomic, Request};

/// The most bytes that one record moves.
pub(super) const PIECE: usize = 256 << 10;
/// A batch takes no more records once it, or its reply, is this long.
pub(super) const FULL: usize = PIECE;
pub(super) const LONGEST: usize = FULL + size_of::<Header>() + PIECE;

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Header {
    code: U16,
    offset: U64,
    len: U64,
    operands: [U64; 2],
}

/// Begins a record. A put's bytes must follow.
pub(super) fn record(
    batch: &mut Vec<u8>,
    request: Request,
    offset: usize,
    len: usize,
    operands: [u64; 2],
) {
    let [offset, len] = [offset, len].map(|it| U64::new(it as u64));
    let header =
        Header { code: request.code().into(), offset, len, operands: operands.map(U64::new) };
    batch.extend_from_slice(header.as_bytes());
}

/// Carries a batch out and gives the reply, or says what is wrong with it.
pub(super) fn serve(heap: &Mapping, mut batch: &[u8]) -> Result<Vec<u8>, String> {
    let mut reply = Vec::new();
    while !batch.is_empty() {
        let header;
        (header, batch) = Header::read_from_prefix(batch).map_err(|_| "half a request")?;
        let (offset, len) = (header.offset.get() as usize, header.len.get() as usize);
        if offset > heap.size() || len > heap.size() - offset {
            let size = heap.size();
            return Err(format!(
                "a request for {len} bytes at offset {offset} of a heap of {size}"
            ));
        } else if len > PIECE || reply.len() >= FULL {
            return Err("a request for more than a batch may move".into());
        }
        match Request::of_code(header.code.get()) {
            Some(Request::Put) => {
                let bytes;
                (bytes, batch) = batch.split_at_checked(len).ok_or("half a put")?;
                write(heap, offset, bytes);
            }
            Some(Request::Get) => append(&mut reply, heap, offset, len),
            Some(Request::Atomic(op)) if matches!(len, 4 | 8) && offset.is_multiple_of(len) => {
                let old = atomic(heap, op, offset, len, header.operands.map(U64::get));
                reply.extend(old.to_le_bytes());
            }
            _ => return Err("a request of no known kind".into()),
        }
    }
    Ok(reply)
}

/// An aligned word is written whole, since a kernel may be waiting for it.
pub(super) fn write(to: &Mapping, offset: usize, bytes: &[u8]) {
    match *bytes {
        _ if !offset.is_multiple_of(bytes.len().max(1)) => to.write(offset, bytes),
        [a, b] => to.quarter(offset).store(u16::from_ne_bytes([a, b]), SeqCst),
        [a, b, c, d] => to.half(offset).store(u32::from_ne_bytes([a, b, c, d]), SeqCst),
        _ => match bytes.try_into() {
            Ok(word) => to.word(offset).store(u64::from_ne_bytes(word), SeqCst),
            Err(_) => to.write(offset, bytes),
        },
    }
}

/// An aligned word is read whole.
pub(super) fn read(from: &Mapping, offset: usize, into: &mut [u8]) {
    match into.len() {
        len if !offset.is_multiple_of(len.max(1)) => from.read(offset, into),
        2 => into.copy_from_slice(&from.quarter(offset).load(SeqCst).to_ne_bytes()),
        4 => into.copy_from_slice(&from.half(offset).load(SeqCst).to_ne_bytes()),
        8 => into.copy_from_slice(&from.word(offset).load(SeqCst).to_ne_bytes()),
        _ => from.read(offset, into),
    }
}

pub(super) fn append(to: &mut Vec<u8>, from: &Mapping, offset: usize, len: usize) {
    let start = to.len();
    to.resize(start + len, 0);
    read(from, offset, &mut to[start..]);
}

/// `width` is 4 or 8, and divides `offset`.
pub(super) fn atomic(
    heap: &Mapping,
    op: Atomic,
    offset: usize,
    width: usize,
    [value, expected]: [u64; 2],
) -> u64 {
    let next = |old| op.apply(old, value, expected);
    let (Ok(old) | Err(old)) = match width {
        8 => heap.word(offset).fetch_update(SeqCst, SeqCst, next),
        _ => {
            let next = |old: u32| next(old.into()).map(|it| it as u32);
            heap.half(offset).fetch_update(SeqCst, SeqCst, next).map(u64::from).map_err(u64::from)
        }
    };
    old
}

#[cfg(test)]
mod tests {
    use super::*;

    fn one(request: Request, offset: usize, len: usize, bytes: &[u8]) -> Vec<u8> {
        let mut batch = Vec::new();
        record(&mut batch, request, offset, len, [1, 0]);
        [&batch, bytes].concat()
    }

    #[test]
    fn records_take_effect_in_order_and_a_narrow_atomic_spares_its_neighbour() {
        let heap = Mapping::private(4096).unwrap();
        let add = Request::Atomic(Atomic::Add);
        let batch =
            [one(Request::Put, 8, 8, &[255; 8]), one(add, 8, 4, &[]), one(Request::Get, 8, 8, &[])];
        let [ones, zeroes] = [[255; 4], [0; 4]];
        assert_eq!(serve(&heap, &batch.concat()).unwrap(), [ones, zeroes, zeroes, ones].concat());
    }

    #[test]
    fn what_a_peer_sends_is_checked_before_it_touches_anything() {
        let (len, swap) = (4 * PIECE, Request::Atomic(Atomic::Swap));
        let heap = Mapping::private(len).unwrap();
        for (batch, complaint) in [
            (one(Request::Put, len - 1, 2, &[1, 1]), "2 bytes at offset 1048575"),
            (one(Request::Put, usize::MAX, 2, &[1, 1]), "of a heap of"),
            (one(Request::Get, 8, usize::MAX, &[]), "of a heap of"),
            (one(swap, len, 8, &[]), "of a heap of"),
            (one(swap, 4, 8, &[]), "no known kind"),
            (one(swap, 0, 2, &[]), "no known kind"),
            (one(Request::Lock, 0, 0, &[]), "no known kind"),
            (one(Request::Put, 0, 2, &[1]), "half a put"),
            (vec![0; 3], "half a request"),
            (one(Request::Get, 0, PIECE + 1, &[]), "more than a batch"),
            (one(Request::Get, 0, PIECE, &[]).repeat(2), "more than a batch"),
        ] {
            let said = serve(&heap, &batch).unwrap_err();
            assert!(said.contains(complaint), "{said}");
        }
        let mut all = Vec::new();
        append(&mut all, &heap, 0, len);
        assert!(all.iter().all(|&byte| byte == 0));
    }
}
