//! Legacy IPC handles.

use std::ffi::c_uint;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{LazyLock, Mutex};

use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::abi::*;
use crate::block::{Block, Share};
use crate::region::{self, Kind, Region};
use crate::{context, counters, lock, script, stream};

const MAGIC: u64 = u64::from_be_bytes(*b"stand-in");
const LAZY_ENABLE_PEER_ACCESS: c_uint = 1;

/// Tells this process from others, whose pids may be the same in another namespace.
static PROCESS: LazyLock<u64> = LazyLock::new(|| fastrand::u64(..) ^ u64::from(std::process::id()));
/// Held while a mapping's count of opens changes.
static OPENING: Mutex<()> = Mutex::new(());

/// `CUipcMemHandle`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct IpcHandle([u8; 64]);

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Contents {
    magic: u64,
    process: u64,
    segment: i64,
    token: u64,
    gpu: usize,
    len: usize,
    unused: [u8; 16],
}

pub fn export(handle: Out<IpcHandle>, address: u64) -> Result {
    context::current()?;
    let exportable = |region: &Region| {
        matches!(region.kind, Kind::Plain)
            && !script::get().export_fails_for_sizes.contains(&region.len)
    };
    let region = region::find(address).filter(|region| exportable(region));
    let Some(block) = region.and_then(|region| region.block.clone()) else {
        counters::FAILED_EXPORTS.add();
        return Err(INVALID_VALUE);
    };
    let share = block.share()?;
    let contents = Contents {
        magic: MAGIC,
        process: *PROCESS,
        segment: share.segment.into(),
        token: share.token,
        gpu: block.gpu,
        len: block.len,
        unused: [0; 16],
    };
    handle.set(IpcHandle(zerocopy::transmute!(contents)))
}

pub fn open(address: Out<u64>, handle: IpcHandle, flags: c_uint) -> Result {
    let context = context::current()?;
    let contents: Contents = zerocopy::transmute!(handle.0);
    ensure(
        flags == LAZY_ENABLE_PEER_ACCESS && contents.magic == MAGIC,
        INVALID_VALUE,
    )?;
    ensure(contents.process != *PROCESS, INVALID_CONTEXT)?;
    let reachable =
        context.gpu == contents.gpu || script::get().are_peers(context.gpu, contents.gpu);
    ensure(reachable, PEER_ACCESS_UNSUPPORTED)?;

    let _opening = lock(&OPENING);
    let token = contents.token;
    let already_open = region::select(|region| {
        matches!(region.kind, Kind::Imported { token: known, .. } if known == token)
            && region.context_id() == Some(context.id)
    });
    if let Some(region) = already_open.first()
        && let Kind::Imported { opens, .. } = &region.kind
    {
        opens.fetch_add(1, Ordering::SeqCst);
        return address.set(region.base);
    }

    let share = Share {
        segment: contents.segment as _,
        token,
    };
    let block = Block::attach(share, contents.gpu, contents.len).ok_or(INVALID_VALUE)?;
    let base = region::claim_addresses(block.len, 0)?;
    let kind = Kind::Imported {
        token,
        opens: AtomicUsize::new(1),
    };
    address.set(region::insert(
        Region::new(kind, base, block, context),
        OUT_OF_MEMORY,
    )?)
}

pub fn close(address: u64) -> Result {
    context::current()?;
    let region = region::find(address)
        .filter(|region| region.base == address)
        .ok_or(INVALID_VALUE)?;
    let Kind::Imported { opens, .. } = &region.kind else {
        return Err(INVALID_VALUE);
    };
    stream::when_all_idle(|| {
        let _opening = lock(&OPENING);
        if opens.fetch_sub(1, Ordering::SeqCst) == 1 {
            region::remove(&region);
        }
    });
    Ok(())
}
