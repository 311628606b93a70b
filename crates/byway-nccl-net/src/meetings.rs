//! Connections that are still being made. When a start is aborted NCCL forgets them, and closes no listener that has
//! yet to accept. So they are kept here, by their communicator's context, and end with it.
//!
//! Contexts and listeners are numbers, since NCCL 2.28.3 goes on using a context that it has finalized.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};

use byway::connections::Listener;
use byway::{Error, ErrorKind, Result};
use byway_base::thread::Locked;

use crate::abi::NCCL_NET_HANDLE_MAXSIZE;
use crate::comm::Comm;
use crate::network::{self, Network};

pub type Handle = [u8; NCCL_NET_HANDLE_MAXSIZE];
type Listening = (Mutex<Listener>, Arc<Network>);

/// The context of versions before 11, which never ends.
pub const LASTING: usize = usize::MAX;

static LISTENERS: Mutex<BTreeMap<usize, (usize, Arc<Listening>)>> = Mutex::new(BTreeMap::new());
static DIALS: Mutex<BTreeMap<Handle, (usize, Weak<Network>)>> = Mutex::new(BTreeMap::new());

/// It is never 0, which NCCL passes for what it has not made.
pub fn fresh_number() -> usize {
    static NEXT: AtomicUsize = AtomicUsize::new(1);
    NEXT.fetch_add(1, Relaxed)
}

/// Gives the listener's number.
pub fn listen(context: usize) -> Result<(usize, Handle)> {
    let (network, number) = (network::for_new_connections()?, fresh_number());
    let (listener, handle) = network.listen()?;
    LISTENERS.locked().insert(number, (context, Arc::new((Mutex::new(listener), network))));
    Ok((number, handle))
}

pub fn accept(listener: usize) -> Result<Option<Comm>> {
    let listening = LISTENERS.locked().get(&listener).map(|it| it.1.clone());
    let closed = || Error::new(ErrorKind::Cancelled, "the listener's communicator has ended");
    let (listener, network) = &*listening.ok_or_else(closed)?;
    let connection = listener.locked().accept()?;
    Ok(connection.map(|it| Comm::new(it, network.clone())))
}

/// Only the first call for a handle chooses a network. If each did, a peer's loss would start it afresh for ever.
pub fn connect(context: usize, handle: &Handle) -> Result<Option<Comm>> {
    let begun = DIALS.locked().remove(handle).and_then(|it| it.1.upgrade());
    let network = begun.map_or_else(network::for_new_connections, Ok)?;
    let connection = network.connect(handle)?;
    if connection.is_none() {
        DIALS.locked().insert(*handle, (context, Arc::downgrade(&network)));
    }
    Ok(connection.map(|it| Comm::new(it, network)))
}

pub fn close(listener: usize) {
    let closed = LISTENERS.locked().remove(&listener);
    // Only now, since that takes the engine's lock.
    drop(closed);
}

pub fn end(context: usize) {
    DIALS.locked().retain(|_, it| it.0 != context);
    let closed = Vec::from_iter(LISTENERS.locked().extract_if(.., |_, it| it.0 == context));
    drop(closed);
}
