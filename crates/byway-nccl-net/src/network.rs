//! The process's network, which all of NCCL's communicators share.

use std::ops::Deref;
use std::sync::{Arc, Mutex};

use byway::connections;
use byway::{Builder, Error, ErrorKind, Result, front};
use byway_base::thread::{self, Locked};
use byway_sys::nccl_conf;
use log::Level;

use crate::log::{is_verbose, say};

static CURRENT: Mutex<Option<Arc<Network>>> = Mutex::new(None);

/// It is closed by a thread of its own, since that waits for the peers.
pub struct Network(Option<connections::Network>);

impl Deref for Network {
    type Target = connections::Network;

    fn deref(&self) -> &Self::Target {
        self.0.as_ref().expect("it has not been dropped")
    }
}

impl Drop for Network {
    fn drop(&mut self) {
        let network = self.0.take();
        // Without a thread it is closed here.
        let _ = thread::spawn("byway-close", move || drop(network));
    }
}

pub fn is_open() -> bool {
    CURRENT.locked().is_some()
}

/// A peer that has been given up stays so for its network's life, although it may be there again for the next
/// communicator. So after a loss a fresh network is opened, and the old one ends with its last connection.
pub fn for_new_connections() -> Result<Arc<Network>> {
    let mut current = CURRENT.locked();
    let usable = current.clone().filter(|it| it.is_own());
    if let Some(network) = usable.clone().filter(|it| !it.has_lost_a_peer()) {
        return Ok(network);
    }
    let network = open().map(Arc::new).or_else(|error| usable.ok_or(error))?;
    Ok(current.insert(network).clone())
}

fn open() -> Result<Network> {
    let is_on = |name: &str| nccl_conf::switch(name) == Some(true);
    let tell = |level, line: std::fmt::Arguments| {
        if level <= Level::Warn || is_verbose() {
            say(level, line);
        }
    };
    let mut builder = front::follow_nccl(Builder::default(), is_on, tell)
        .map_err(|why| Error::new(ErrorKind::Setting, why))?;
    if is_verbose() && nccl_conf::variable("BYWAY_LOG").is_none() {
        builder = builder.log("info");
    }
    let network = connections::Network::open(&builder)?;
    let (version, rank) = (env!("CARGO_PKG_VERSION"), network.rank());
    tell(Level::Info, format_args!("version {version} calls this process rank {rank}"));
    Ok(Network(Some(network)))
}
