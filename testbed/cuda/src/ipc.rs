//! Legacy IPC handles.

use std::ffi::c_uint;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{LazyLock, Mutex};

use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::abi::*;
use crate::block::Block;
use crate::context::Context;
use crate::pages::{self, Pages, Share};
use crate::region::{self, Kind, Region};
use crate::{context, counters, lock, script, stream};

const MAGIC: u64 = u64::from_be_bytes(*b"stand-in");
const LAZY_ENABLE_PEER_ACCESS: c_uint = 1;

/// Tells this process from others, whose pids may be the same in another namespace.
static PROCESS: LazyLock<u64> = LazyLock::new(|| fastrand::u64(..) ^ u64::from(std::process::id()));
/// A segment that nobody else attaches, so it exists for as long as this process does.
static BEACON: LazyLock<Result<Share>> =
    LazyLock::new(|| Box::leak(Box::new(Pages::new(0)?)).share());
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
    beacon: i64,
    segment: i64,
    token: u64,
    gpu: usize,
    offset: usize,
    len: usize,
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
    let share = block.pages.share()?;
    let contents = Contents {
        magic: MAGIC,
        process: *PROCESS,
        beacon: (*BEACON)?.segment.into(),
        segment: share.segment.into(),
        token: share.token,
        gpu: block.gpu,
        offset: block.offset,
        len: block.len,
    };
    handle.set(IpcHandle(zerocopy::transmute!(contents)))
}

pub fn open(address: Out<u64>, handle: IpcHandle, flags: c_uint) -> Result {
    let context = context::current()?;
    let contents: Contents = zerocopy::transmute!(handle.0);
    ensure(flags == LAZY_ENABLE_PEER_ACCESS && contents.magic == MAGIC, INVALID_VALUE)?;
    ensure(contents.process != *PROCESS, INVALID_CONTEXT)?;
    let reachable =
        context.gpu == contents.gpu || script::get().are_peers(context.gpu, contents.gpu);
    ensure(reachable, PEER_ACCESS_UNSUPPORTED)?;

    let _opening = lock(&OPENING);
    if let Some(base) = reopen(&context, &contents)? {
        return address.set(base);
    }
    pages::segment_len(contents.beacon as _).ok_or(INVALID_HANDLE)?;
    let (segment, token) = (contents.segment as _, contents.token);
    let block =
        Block::attach(Share { segment, token }, contents.gpu, contents.offset, contents.len);
    let block = block.ok_or(INVALID_VALUE)?;
    let base = region::claim_addresses(block.len, 0)?;
    let kind = Kind::Imported { token, opens: AtomicUsize::new(1) };
    address.set(region::insert(Region::new(kind, base, block, context), OUT_OF_MEMORY)?)
}

/// Counts another open of a mapping that is already there. A handle for other bounds that overlap
/// it is refused, and so is a second context on the same GPU.
fn reopen(context: &Context, wanted: &Contents) -> Result<Option<u64>> {
    let of_same_pages = region::select(|region| {
        matches!(region.kind, Kind::Imported { token, .. } if token == wanted.token)
            && region.ordinal == context.ordinal
    });
    for region in of_same_pages {
        let (Kind::Imported { opens, .. }, Some(block)) = (&region.kind, &region.block) else {
            continue;
        };
        ensure(region.context_id() == Some(context.id), INVALID_HANDLE)?;
        if (block.offset, block.len) == (wanted.offset, wanted.len) {
            opens.fetch_add(1, Ordering::SeqCst);
            return Ok(Some(region.base));
        }
        let apart = block.offset + block.len <= wanted.offset
            || wanted.offset.saturating_add(wanted.len) <= block.offset;
        ensure(apart, ALREADY_MAPPED)?;
    }
    Ok(None)
}

pub fn close(address: u64) -> Result {
    context::current()?;
    let region =
        region::find(address).filter(|region| region.base == address).ok_or(INVALID_VALUE)?;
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
