//! Sets a GPU connection up: tries each placement that the ranks' routes allow, best first.

use std::cell::OnceCell;
use std::sync::Arc;

use byway_base::error::{Error, ErrorKind, Result};
use byway_base::log::ONCE;
use byway_base::text::printable_fault;
use byway_proto::route::{Fault, Site, Sites, Verdict};
use byway_proto::stream::SLOTS;
use byway_sys::os::Mapping;
use byway_transport::memory::descriptors::DescriptorSocket;
use byway_transport::memory::gate::are_streams_parked;
use byway_transport::memory::ipc::{Attached, Export};
use byway_transport::memory::{NicBuffer, PAGE_ALIGNMENT, deferred};
use byway_transport::paths::Path;
use byway_transport::{StreamAccess, gpu, os_fault};
use serde::{Deserialize, Serialize};

use super::exchange::SetupExchange;
use super::{Backing, Config, GpuConnection, Peer, Placement, Users, gpus, proof};
use crate::device::{Device, setup_error};
use crate::page::Page;

/// What a rank's routes to all the others allow.
#[derive(Clone, Serialize, Deserialize)]
struct Offer {
    shares_memory: bool,
    through_host: bool,
    by_nic: bool,
    /// Its staging buffer on its GPU, if it has peer access to them all.
    buffer: Option<Export>,
}

pub(super) struct Setup<'a> {
    device: &'a Device,
    exchange: SetupExchange<'a>,
    config: &'a Config,
    peers: Vec<Peer>,
    /// The page of shared memory. It can be pinned only once, whichever placements are tried.
    shared_page: OnceCell<Result<Arc<Page>, Fault>>,
}

impl GpuConnection {
    /// `members` are places in the group, in order. A pair always gets a connection, and others `None`
    /// unless they can share memory.
    pub(crate) fn open(
        device: &Device,
        members: &[usize],
        config: &Config,
    ) -> Result<Option<Self>> {
        let connection = Self::set_up(device, members, config);
        // Left for later, the frees of the proofs could meet a stream that the program has parked.
        deferred::flush_if_quiet();
        connection
    }

    fn set_up(device: &Device, members: &[usize], config: &Config) -> Result<Option<Self>> {
        let (setup, context) = (Setup::new(device, members, config)?, device.context());
        let access = setup.access()?;
        let all = |has: fn(&StreamAccess) -> bool| access.iter().all(has);
        let is_direct = all(|it| it.peer_memory.is_some());
        let wants_gpu = is_direct && config.users != Users::All { on_gpus: false };
        let buffer =
            wants_gpu.then(|| Attached::allocate(context, config.staging_lens[0]).ok()).flatten();
        let offers = setup.exchange.all_gather(Offer {
            shares_memory: is_direct || all(|it| it.shares_memory),
            through_host: all(|it| it.through_host.is_some()),
            by_nic: all(|it| it.nic.is_some()),
            buffer: buffer.as_ref().map(|(_, export)| *export),
        })?;
        let (every, first) = (|has: fn(&Offer) -> bool| offers.iter().all(has), access.first());
        let shared = if every(|it| it.shares_memory) { setup.share()? } else { None };
        if let Some(shared) = shared.as_ref().filter(|_| every(|it| it.buffer.is_some())) {
            let exports = Vec::from_iter(offers.iter().map(|offer| offer.buffer));
            let attached = setup.attach(shared, &exports, first.and_then(|it| it.peer_memory));
            let whole = attached.and_then(|(it, failure)| failure.map_or(Ok(it), Err));
            if let Ok(connection) = setup.prove(whole)? {
                return Ok(Some(connection));
            }
        }
        // A path that has just been retired may be an error in strict mode.
        setup.access()?;
        let (through_host, len) = (first.and_then(|it| it.through_host), config.staging_lens[1]);
        if let Some(shared) = shared.filter(|_| every(|it| it.through_host)) {
            match setup.prove(setup.in_host_memory(
                &shared,
                Placement::SharedHost,
                through_host,
                len,
            ))? {
                Ok(connection) => return Ok(Some(connection)),
                Err(fault) => setup.warn_of_host_memory(&fault),
            }
        }
        if config.users != Users::Pair {
            return Ok(None);
        } else if every(|it| it.by_nic)
            && let Some(connection) = setup.for_nic()?
            && let Ok(connection) = setup.prove(Ok(connection))?
        {
            return Ok(Some(connection));
        } else if !every(|it| it.through_host) {
            let peer = setup.exchange.rank_at(1 - setup.exchange.own());
            let text = format!(
                "streams cannot reach the GPU memory of rank {peer}, and the route has no path through host memory"
            );
            return Err(Error::new(ErrorKind::NoPath, text).about(peer));
        }
        setup.access()?;
        let private = setup.in_private_memory(Placement::PrivateHost, through_host);
        setup.prove(private)?.map(Some).map_err(setup_error)
    }
}

impl<'a> Setup<'a> {
    pub(super) fn new(
        device: &'a Device,
        members: &'a [usize],
        config: &'a Config,
    ) -> Result<Self> {
        let exchange = SetupExchange::new(device.group(), members, config.purpose);
        let peers = exchange.all_gather(Peer::of(device)?)?;
        Ok(Self { device, exchange, config, peers, shared_page: OnceCell::new() })
    }

    pub(super) fn exchange(&self) -> &SetupExchange<'a> {
        &self.exchange
    }

    fn page_len(&self) -> usize {
        self.config.page_len.next_multiple_of(PAGE_ALIGNMENT)
    }

    /// Of the page and all the staging buffers. What is never pinned costs nothing.
    fn len(&self) -> usize {
        self.page_len() + self.peers.len() * self.config.staging_lens[1]
    }

    fn sites(&self, at: usize) -> Sites {
        let [own, peer] = [self.exchange.own(), at].map(|at| usize::from(self.peers[at].ordinal));
        Sites { own: Site::gpu(own), peer: Site::gpu(peer.min(Site::MAX_GPU)) }
    }

    /// Whether a rank runs kernels on the others' staging buffers.
    fn reaches(&self, at: usize) -> bool {
        let gpus = gpus(&self.peers);
        self.config.users != Users::OnePerGpu || !gpus[..at].contains(&gpus[at])
    }

    /// What the route to each other rank allows, once it is proved.
    pub(super) fn access(&self) -> Result<Vec<StreamAccess>> {
        let peers =
            || self.exchange.others().map(|at| (self.exchange.index_at(at), self.sites(at)));
        // All the proofs begin before any is waited for.
        for (rank, sites) in peers() {
            self.device.group().engine().lock().pair(rank).stream_access(sites)?;
        }
        peers()
            .map(|(rank, sites)| {
                self.exchange.wait(rank, |engine| engine.pair(rank).stream_access(sites))
            })
            .collect()
    }

    /// The first rank makes the host memory, and passes it to the others.
    pub(super) fn share(&self) -> Result<Option<Mapping>> {
        let socket = DescriptorSocket::open().ok();
        let addresses = self.exchange.all_gather(socket.as_ref().map(DescriptorSocket::address))?;
        let made = (self.exchange.own() == 0).then(|| Mapping::create(self.len()).ok()).flatten();
        for (address, (_, file)) in addresses[1..].iter().flatten().zip(made.iter().cycle()) {
            // If this fails, that rank finds no descriptor.
            let _ = address.send(file);
        }
        self.exchange.all_gather(())?;
        let received = || Mapping::open(socket?.receive().ok()?, self.len()).ok();
        let mapping = made.map(|(mapping, _)| mapping).or_else(received);
        let all_have_it = self.exchange.all(mapping.is_some())?;
        Ok(mapping.filter(|_| all_have_it))
    }

    fn connection(
        &self,
        page: &Mapping,
        placement: Placement,
        path: Option<Path>,
        (staging, staging_len): (Vec<u64>, usize),
        backing: Backing,
    ) -> Result<GpuConnection, Fault> {
        let pin = || Page::pin(self.device.context(), page, 0..self.page_len()).map(Arc::new);
        let is_shared = matches!(placement, Placement::Gpu | Placement::SharedHost);
        let page = if is_shared { self.shared_page.get_or_init(pin).clone() } else { pin() }?;
        Ok(GpuConnection {
            peers: self.peers.clone(),
            own: self.exchange.own(),
            placement,
            path,
            page,
            staging,
            staging_len,
            backing,
            nic_buffer: None,
        })
    }

    /// Attaches the staging buffers that have an export. With the connection comes the first failure to
    /// attach one, whose address is then 0.
    pub(super) fn attach(
        &self,
        shared: &Mapping,
        exports: &[Option<Export>],
        path: Option<Path>,
    ) -> Result<(GpuConnection, Option<Fault>), Fault> {
        let (own, context) = (self.exchange.own(), self.device.context());
        let (mut staging, mut buffers, mut failure) = (vec![0; exports.len()], Vec::new(), None);
        for (at, export) in exports.iter().enumerate() {
            let Some(export) = export.filter(|_| at == own || self.reaches(own)) else { continue };
            // Only the cache keeps the buffer of a rank in this process alive.
            let kept = Attached::cached(context, &export);
            if kept.is_none() && self.peers[at].is_in_this_process() {
                return Err(Fault::new(Verdict::NotTestable, "the peer's staging buffer is gone"));
            }
            match Attached::new(context, &export).map_err(gpu::fault) {
                Ok(buffer) => {
                    staging[at] = buffer.address();
                    buffers.push(buffer);
                }
                Err(fault) => {
                    self.retire(at, path, fault.clone().on_rank(self.exchange.own_rank()));
                    failure.get_or_insert(fault);
                }
            }
        }
        let (backing, len) = (Backing::Gpu { _buffers: buffers }, self.config.staging_lens[0]);
        Ok((self.connection(shared, Placement::Gpu, path, (staging, len), backing)?, failure))
    }

    pub(super) fn in_host_memory(
        &self,
        whole: &Mapping,
        placement: Placement,
        path: Option<Path>,
        len: usize,
    ) -> Result<GpuConnection, Fault> {
        let own = self.exchange.own();
        let used = if self.reaches(own) { 0..self.peers.len() } else { own..own + 1 };
        let [start, end] = [used.start, used.end].map(|at| self.page_len() + at * len);
        let buffers = Page::pin(self.device.context(), whole, start..end)?;
        let address =
            |at| if used.contains(&at) { buffers.address((at - used.start) * len) } else { 0 };
        let staging = (0..self.peers.len()).map(address).collect();
        self.connection(whole, placement, path, (staging, len), Backing::Host(buffers))
    }

    fn in_private_memory(
        &self,
        placement: Placement,
        path: Option<Path>,
    ) -> Result<GpuConnection, Fault> {
        proof::prove_host_memory(self.device)?;
        let whole = Mapping::private(self.len()).map_err(os_fault)?;
        self.in_host_memory(&whole, placement, path, self.config.staging_lens[1])
    }

    /// `None` unless a NIC can fill a buffer on each rank's GPU. A pair sends from host memory, since bytes that
    /// were only on the GPU would need a copy if the NIC failed.
    fn for_nic(&self) -> Result<Option<GpuConnection>> {
        let (own, engine) = (self.exchange.own(), self.device.group().engine());
        let (rank, sites) =
            (self.exchange.index_at(1 - own), Sites { peer: Site::HOST, ..self.sites(1 - own) });
        let access = self.exchange.wait(rank, |engine| engine.pair(rank).stream_access(sites))?;
        let open = |path| {
            let connection = self.in_private_memory(Placement::Nic, Some(path)).ok()?;
            let (all, len) = (connection.host_buffers()?.mapping(), connection.staging_len);
            let buffer = NicBuffer::new(self.device.context(), len, &all.part(own * len, len))?;
            let is_registered = engine.lock().pair(rank).register(sites, path, &buffer);
            is_registered.then_some(GpuConnection { nic_buffer: Some(buffer), ..connection })
        };
        // In a large group every chunk is so short that it would land in the mirror.
        let is_worthwhile =
            |path: &Path| self.config.staging_lens[1] / SLOTS >= path.provider().least;
        let connection = access.nic.filter(is_worthwhile).and_then(open);
        let both_have_one = self.exchange.all(connection.is_some())?;
        Ok(connection.filter(|_| both_have_one))
    }

    /// Takes a path off the route to a rank, which warns of it.
    pub(super) fn retire(&self, at: usize, path: Option<Path>, fault: Fault) {
        let (rank, mut engine) = (self.exchange.index_at(at), self.device.group().engine().lock());
        if let Some(path) =
            path.filter(|_| at != self.exchange.own() && engine.check_present(rank).is_ok())
        {
            engine.pair(rank).retire(self.sites(at), path, fault);
        }
    }

    /// Gives the connection if every rank has one, and kernels move bytes through it unchanged. Otherwise
    /// all get the same fault.
    pub(super) fn prove(
        &self,
        connection: Result<GpuConnection, Fault>,
    ) -> Result<Result<GpuConnection, Fault>> {
        let own = self.exchange.own_rank();
        let first_fault = |own| {
            Result::<_>::Ok(
                self.exchange
                    .all_gather::<Option<Fault>>(own)?
                    .into_iter()
                    .flatten()
                    .next()
                    .map(printable_fault),
            )
        };
        if let Some(fault) =
            first_fault(connection.as_ref().err().map(|it| it.clone().on_rank(own)))?
        {
            return Ok(Err(fault));
        }
        let (connection, mut faults) =
            (connection.expect("it would have had a fault"), Vec::<(usize, Fault)>::new());
        let has_kernels = match connection.placement {
            Placement::PrivateHost => false,
            // Such a kernel touches only its own GPU, and is not worth the risk of waiting behind a parked stream.
            Placement::Nic => self.exchange.all(!are_streams_parked())?,
            _ => true,
        };
        for at in self.exchange.others().filter(|_| has_kernels) {
            let writes = [self.exchange.own(), at].map(|it| self.reaches(it));
            let is_stuck = faults.iter().any(|(_, fault)| fault.verdict == Verdict::TimedOut);
            faults.extend(
                proof::prove(self.device, &self.exchange, &connection, at, writes, is_stuck)?
                    .err()
                    .map(|it| (at, it)),
            );
        }
        // Only once all have come this far is it certain that no failure of the group has stopped a kernel.
        let failure = first_fault(faults.first().map(|(_, fault)| fault.clone()))?;
        let path = connection
            .path
            .filter(|_| matches!(connection.placement, Placement::Gpu | Placement::Nic));
        for (at, fault) in
            faults.into_iter().filter(|(_, fault)| fault.verdict != Verdict::NotTestable)
        {
            self.retire(at, path, fault);
        }
        Ok(failure.map_or(Ok(connection), Err))
    }

    pub(super) fn warn_of_host_memory(&self, fault: &Fault) {
        let (log, own) = (self.device.log(), self.exchange.own_rank());
        log.warn_of("shared-staging", ONCE, format_args!(
            "GPU streams of rank {own} cannot use pinned memory that ranks share, so its data goes as messages, which is slower: {}.",
            fault.evidence
        ));
    }
}
