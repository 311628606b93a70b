//! The mailboxes of a group whose ranks have a GPU each. Each pair that proves its peer access gets a
//! mailbox on either GPU, and each rank one in host memory for the rest.

use std::sync::{Arc, Mutex};

use byway_base::error::Result;
use byway_base::log::{Level, ONCE};
use byway_base::thread::Locked;
use byway_proto::route::{Fault, Verdict};
use byway_proto::stream::PeerAccess;
use byway_sys::os::Mapping;
use byway_transport::memory::ipc::{Attached, Export};
use byway_transport::memory::{PAGE_ALIGNMENT, deferred};
use byway_transport::paths::Path;
use serde::{Deserialize, Serialize};

use super::placement::Setup;
use super::{Config, GpuConnection, Placement, Users, proof};
use crate::device::{Device, setup_error};
use crate::kernels::mesh::{FLAGGED_LEN, Mailboxes};
use crate::page::Page;

/// The length of one half for the simple protocol, summed over all the mailboxes on one GPU.
const ON_GPU: usize = 8 << 20;
/// The length of such a half in host memory, and a smaller one for when so much cannot be pinned.
const IN_HOST: [usize; 2] = [2 << 20, 128 << 10];

const fn mailbox_len(half: usize) -> usize {
    (FLAGGED_LEN + 2 * half).next_multiple_of(PAGE_ALIGNMENT)
}

/// What a rank's routes to the others allow.
#[derive(Serialize, Deserialize)]
struct Offer {
    shares_memory: bool,
    through_host: bool,
    /// By rank.
    has_peer_access: Vec<bool>,
    /// Its GPU's mailboxes.
    buffer: Option<Export>,
}

pub(crate) struct MeshConnection {
    page: Arc<Page>,
    mailboxes: Mailboxes,
    proved: PeerAccess,
    /// What bytes count as: by peer access, and through host memory.
    paths: [Option<Path>; 2],
    on_gpus: Option<GpuConnection>,
    in_host: Mutex<Option<GpuConnection>>,
}

impl MeshConnection {
    /// `None` unless every pair can share memory. The page begins as zeroes. `members` are places
    /// in the group, in order.
    pub(crate) fn open(
        device: &Device,
        members: &[usize],
        page_len: usize,
    ) -> Result<Option<Self>> {
        let connection = Self::set_up(device, members, page_len);
        // Left for later, the frees of the proofs could meet a stream that the program has parked.
        deferred::flush_if_quiet();
        connection
    }

    fn set_up(device: &Device, members: &[usize], page_len: usize) -> Result<Option<Self>> {
        let size = members.len();
        let half = ON_GPU / (size - 1) / 4096 * 4096;
        let staging_lens = [(size - 1) * mailbox_len(half), mailbox_len(IN_HOST[0])];
        let config =
            Config { purpose: 0, page_len, staging_lens, users: Users::All { on_gpus: true } };
        let setup = Setup::new(device, members, &config)?;
        let (own, access) = (setup.exchange().own(), setup.access()?);
        let paths = [
            access.iter().find_map(|it| it.peer_memory),
            access.iter().find_map(|it| it.through_host),
        ];
        let buffer =
            paths[0].and_then(|_| Attached::allocate(device.context(), staging_lens[0]).ok());
        let mut has_peer_access = Vec::from_iter(access.iter().map(|it| it.peer_memory.is_some()));
        has_peer_access.insert(own, false);
        let offers = setup.exchange().all_gather(Offer {
            shares_memory: access.iter().all(|it| it.shares_memory || it.peer_memory.is_some()),
            through_host: access.iter().all(|it| it.through_host.is_some()),
            has_peer_access,
            buffer: buffer.as_ref().map(|(_, export)| *export),
        })?;
        let shared = if offers.iter().all(|it| it.shares_memory) { setup.share()? } else { None };
        let Some(shared) = shared else { return Ok(None) };

        let (on_gpus, proved) = on_gpus(device, &setup, &shared, &offers, paths[0])?;
        // A path that has just been retired may be an error in strict mode.
        setup.access()?;
        let in_host = match offers.iter().all(|it| it.through_host) {
            true => in_host(device, &setup, &shared, paths[1], !proved.has_all(size))?,
            false => None,
        };
        let Some(either) =
            in_host.as_ref().map(|it| &it.0).or(on_gpus.as_ref().filter(|_| proved.has_all(size)))
        else {
            return Ok(None);
        };

        let (page, mut mailboxes) =
            (either.page.clone(), Mailboxes { own, size, ..Mailboxes::default() });
        // A GPU has no mailbox for its own rank.
        let offset = |writer: usize, reader| {
            ((writer - usize::from(writer > reader)) * mailbox_len(half)) as u64
        };
        for (peer, buffers) in
            (0..size).filter(|&it| proved.has(own, it)).zip(on_gpus.iter().cycle())
        {
            let incoming = buffers.staging[own] + offset(peer, own);
            mailboxes.on_gpus[peer] = [buffers.staging[peer] + offset(own, peer), incoming];
            proof::fill(device, incoming, &vec![0; FLAGGED_LEN]).map_err(setup_error)?;
        }
        mailboxes.halves = [half, in_host.as_ref().map_or(0, |it| it.1)];
        if let Some((buffers, _)) = &in_host {
            mailboxes.in_host[..size].copy_from_slice(&buffers.staging);
            let memory = buffers.host_buffers().expect("it is in host memory").mapping();
            memory.write(own * buffers.staging_len, &vec![0; FLAGGED_LEN]);
        }
        setup.exchange().all_gather(())?;
        let in_host = Mutex::new(in_host.map(|it| it.0));
        Ok(Some(Self { page, mailboxes, proved, paths, on_gpus, in_host }))
    }

    pub(crate) fn page(&self) -> &Page {
        &self.page
    }

    pub(crate) fn mailboxes(&self) -> &Mailboxes {
        &self.mailboxes
    }

    pub(crate) fn gpu_bytes(&self) -> usize {
        self.on_gpus.as_ref().map_or(0, GpuConnection::gpu_bytes)
    }

    pub(crate) fn proved(&self) -> PeerAccess {
        self.proved
    }

    /// The path that bytes count as.
    pub(crate) fn path(&self, is_peer_access: bool) -> Path {
        self.paths[usize::from(!is_peer_access)].expect("it has been proved")
    }

    pub(crate) fn has_host_mailboxes(&self) -> bool {
        self.in_host.locked().is_some()
    }

    /// For when no call will use them.
    pub(crate) fn unpin_host_mailboxes(&self) {
        self.in_host.locked().take();
    }
}

/// The pairs whose kernels reach each other's GPU, and this rank's buffers if it is in any.
fn on_gpus(
    device: &Device,
    setup: &Setup,
    shared: &Mapping,
    offers: &[Offer],
    path: Option<Path>,
) -> Result<(Option<GpuConnection>, PeerAccess)> {
    let (exchange, size) = (setup.exchange(), offers.len());
    let (own, holds) = (exchange.own(), |list: &Vec<bool>, at: usize| list.get(at) == Some(&true));
    let agreed = |own: Vec<bool>| {
        let all = exchange.all_gather(own)?;
        Result::<_>::Ok(PeerAccess::new(size, |a, b| holds(&all[a], b)))
    };
    let offered = PeerAccess::new(size, |a, b| {
        offers[a].buffer.is_some() && holds(&offers[a].has_peer_access, b)
    });
    let exports =
        (0..size).map(|at| offers[at].buffer.filter(|_| at == own || offered.has(own, at)));
    let connection = setup.attach(shared, &Vec::from_iter(exports), path).ok().map(|it| it.0);
    let reaches =
        |at| connection.as_ref().is_some_and(|it| it.staging[at] != 0 && it.staging[own] != 0);
    let attached = agreed((0..size).map(reaches).collect())?;

    let (mut passed, mut faults) = (vec![false; size], Vec::new());
    for (at, connection) in
        (0..size).filter(|&at| attached.has(own, at)).zip(connection.iter().cycle())
    {
        let is_stuck =
            faults.iter().any(|(_, fault): &(_, Fault)| fault.verdict == Verdict::TimedOut);
        match proof::prove(device, exchange, connection, at, [true; 2], is_stuck)? {
            Ok(()) => passed[at] = true,
            Err(fault) => faults.push((at, fault)),
        }
    }
    // Only once all have come this far is it certain that no failure of the group has stopped a kernel.
    let proved = agreed(passed)?;
    for (at, fault) in faults.into_iter().filter(|it| it.1.verdict != Verdict::NotTestable) {
        setup.retire(at, path, fault);
    }
    Ok((connection.filter(|_| (0..size).any(|at| proved.has(own, at))), proved))
}

/// The mailboxes in host memory, and the length of their halves. Unless they `are_needed` they are only
/// to be timed against peer access.
fn in_host(
    device: &Device,
    setup: &Setup,
    shared: &Mapping,
    path: Option<Path>,
    are_needed: bool,
) -> Result<Option<(GpuConnection, usize)>> {
    let open = |half| {
        setup.prove(setup.in_host_memory(shared, Placement::SharedHost, path, mailbox_len(half)))
    };
    let (log, own) = (device.log(), setup.exchange().own_rank());
    let fault = match open(IN_HOST[0])? {
        Ok(connection) => return Ok(Some((connection, IN_HOST[0]))),
        Err(fault) => fault,
    };
    if !are_needed {
        log.say(
            Level::Info,
            format_args!(
                "rank {own} cannot time collectives through host memory: {}",
                fault.evidence
            ),
        );
        return Ok(None);
    } else if fault.verdict == Verdict::Failed {
        // Ranks that did pin the pages must first let go of them.
        deferred::flush_if_quiet();
        if let Ok(connection) = open(IN_HOST[1])? {
            log.warn_of("small-staging", ONCE, format_args!(
                "GPU collectives of rank {own} use less pinned memory than they would like, so long ones are slower: {}.",
                fault.evidence
            ));
            return Ok(Some((connection, IN_HOST[1])));
        }
    }
    setup.warn_of_host_memory(&fault);
    Ok(None)
}
