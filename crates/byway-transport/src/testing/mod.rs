//! For fuzzing, and for the tests of the layers above: a pair that needs no endpoint.

mod input;

use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use byway_proto::route::Sites;
use byway_sys::os::Process;

use crate::connection::{Connection, Wire};
pub use crate::endpoint::fuzzing::handshake;
use crate::paths::segment::{Segment, Segments};
use crate::paths::shm::ShmWire;
use crate::paths::{Nonce, PairConfig, Path, PathSet};
use crate::route::Ranking;
use crate::{Pair, Worker};
pub use input::Input;

/// Text that came from outside must be fit to print.
#[track_caller]
pub fn assert_printable(text: &str) {
    assert!(text.len() < 4096 && !text.contains(char::is_control), "{text:?}");
}

/// One end of a wire in shared memory.
pub struct End(Segments, UnixStream);

pub fn wire() -> [End; 2] {
    let ([inbound, outbound], (first, second)) =
        ([(); 2].map(|()| Segment::create().unwrap().0), UnixStream::pair().unwrap());
    let theirs = Segments { inbound: outbound.clone(), outbound: inbound.clone() };
    [End(Segments { inbound, outbound }, first), End(theirs, second)]
}

impl End {
    /// Connects a pair with every mover, and gives it a host route of the wire and these paths, unproved.
    /// The movers have shared memory only if the ends are `near`.
    pub fn connect(self, pair: &mut Pair, worker: &Arc<Worker>, paths: &[Path], near: bool) {
        static NONCE: [u8; 16] = [7; 16];
        let config = PairConfig {
            leads: worker.rank() == 0,
            same_process: false,
            process: Ok(Process(std::process::id() as i32)),
            copies: worker.copies().clone(),
            nonce: Nonce { address: NONCE.as_ptr() as u64, value: NONCE },
            segments: near.then(|| self.0.clone()),
        };
        let wire = Wire::Shm(ShmWire::new(&self.0, OwnedFd::from(self.1).into()));
        pair.connect(Connection::new(wire, config, PathSet::all(), worker.rank()), false, false)
            .unwrap();
        let mut ranking = Ranking::default();
        [&[Path::Shm], paths].concat().into_iter().for_each(|path| ranking.record(path, Ok(())));
        pair.set_route(Sites::HOST, ranking);
    }

    /// For a peer that says whatever it likes.
    pub fn raw(self) -> RawEnd {
        RawEnd(ShmWire::new(&self.0, OwnedFd::from(self.1).into()))
    }
}

pub struct RawEnd(ShmWire);

impl RawEnd {
    pub fn write(&mut self, bytes: &[u8]) -> usize {
        self.0.write(&[], bytes)
    }

    pub fn read(&mut self, into: &mut [u8]) -> usize {
        self.0.read(into).unwrap()
    }
}
