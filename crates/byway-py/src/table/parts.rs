//! Messages of a header and several buffers, which the RPC agent sends.

use std::mem;

use byway::front;

use super::abi::{Buffer, Envelope, Failure};
use super::arguments::list;
use super::{Claim, Group, Operation, Stage, attempt, start};

pub unsafe extern "C" fn start_parts(
    member: &Group,
    envelope: &Envelope,
    parts: *const Buffer,
    started: &mut *mut Operation,
) -> *mut Failure {
    // SAFETY: the shim gives lists of these lengths, and lends the buffers.
    start(member, started, |group| unsafe {
        let header = list(envelope.header.cast(), envelope.header_len);
        let parts = list(parts, envelope.count).iter().map(|it| it.raw()).collect();
        group.isend_parts(header, parts, envelope.peer, envelope.tag).without_buffer()
    })
}

/// Reserves the next message from anyone. If `wary`, it first looks whether every other rank is
/// gone, and then waits only for this one's own.
pub extern "C" fn start_claim(member: &Group, wary: bool, made: &mut *mut Claim) -> *mut Failure {
    attempt(member, || {
        // SAFETY: the claim keeps the member, which does not move, for longer than its stage.
        let group = unsafe { &*std::ptr::from_ref(&member.group) };
        let source = (wary && group.try_probe(None, None).is_err()).then(|| group.rank());
        let stage = Stage::Awaited(front::Claim::start(group, source, None)?);
        *made = Box::into_raw(Box::new(Claim { stage, member: member.clone() }));
        Ok(())
    })
}

/// What `await_any` takes, or 0 once the claim can be opened.
pub extern "C" fn claim_pending(claim: &mut Claim) -> u64 {
    match &claim.stage {
        Stage::Awaited(it) if !front::has_ended(&claim.member.group, it.pending(), false) => {
            it.pending().bits()
        }
        _ => 0,
    }
}

/// Describes the message. The envelope's lists last until the claim is received or dropped.
pub extern "C" fn open_claim(claim: &mut Claim, envelope: &mut Envelope) -> *mut Failure {
    attempt(&claim.member, || {
        let Stage::Awaited(awaited) = mem::replace(&mut claim.stage, Stage::Spent) else {
            panic!("a claim was opened twice")
        };
        let claimed = awaited.finish()?;
        let found = claimed.envelope();
        let lens: Vec<_> = found.parts.iter().map(|it| it.len).collect();
        *envelope = Envelope {
            peer: found.source,
            tag: found.tag,
            header: found.header.as_ptr().cast(),
            header_len: found.header.len(),
            lens: lens.as_ptr(),
            count: lens.len(),
        };
        claim.stage = Stage::Open(claimed, lens);
        Ok(())
    })
}

pub unsafe extern "C" fn receive_claim(
    claim: &mut Claim,
    parts: *const Buffer,
    started: &mut *mut Operation,
) -> *mut Failure {
    start(&claim.member, started, |_| {
        let Stage::Open(claimed, lens) = mem::replace(&mut claim.stage, Stage::Spent) else {
            panic!("a claim that is not open was received")
        };
        // SAFETY: the shim lends a buffer for each part.
        unsafe {
            let parts = list(parts, lens.len()).iter().map(|it| it.raw()).collect();
            claimed.irecv_parts(parts).without_buffer()
        }
    })
}

/// A message that has not been received is put back.
pub extern "C" fn drop_claim(_: Box<Claim>) {}
