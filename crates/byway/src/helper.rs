//! A [helper](byway_transport::helper) process, which proves pairs of GPUs for the rank that has started it.

use std::mem::ManuallyDrop;
use std::process::ExitCode;

use byway_base::log::LevelFilter;
use byway_base::thread;
use byway_causes::Cause;
use byway_proto::route::Fault;
use byway_transport::config::Config;
use byway_transport::helper::{Rank, Report, Request, Requests};
use byway_transport::memory::gate::NoFrees;
use byway_transport::{Endpoint, gpu};

use crate::handle::HandleKey;
use crate::settings::{MAX_TIMEOUT, Settings};
use crate::world::World;

/// The body of `byway prove-gpu-pair`.
pub fn serve_gpu_proof() -> ExitCode {
    let mut requests = Requests::of_stdin().peekable();
    if requests.peek().is_none() {
        eprintln!(
            "byway: prove-gpu-pair is for the library's own use; `byway doctor` is the command to run"
        );
        return ExitCode::FAILURE;
    }
    // A free would hold up the other pairs' copies, and the process is soon killed.
    let _no_frees = NoFrees::begin();
    for (rank, request) in requests {
        // Where a pair cannot be served its socket closes, which the rank sees.
        let _ = thread::spawn("byway-pair", move || _ = serve(&rank, &request));
    }
    byway_sys::os::exit_now(0)
}

fn serve(rank: &Rank, request: &Request) -> Option<()> {
    // This can take many seconds or fail, and says nothing of the pair. So it comes first.
    let driver = gpu::driver().ok()?;
    let ordinal = driver.ordinal_of(request.gpu)?;
    driver.primary(ordinal).ok()?;
    // The other helper may need it after this one has its verdict.
    let world = ManuallyDrop::new(join(rank, request)?);
    world.prove_host(1 - world.rank()).ok()?;
    rank.begin()?;
    rank.report(&prove(&world, ordinal, request));
    Some(())
}

fn join(rank: &Rank, request: &Request) -> Option<World> {
    let config = Config { is_helper: true, ..Config::default() };
    let endpoint = Endpoint::open(request.rank, request.paths, config.clone()).ok()?;
    let mut addresses = [endpoint.address(), rank.swap_addresses(&endpoint.address())?];
    addresses.rotate_left(request.rank);
    // Its rank keeps the deadline, and knows whether the other rank runs.
    let settings = Settings {
        paths: request.paths,
        config,
        timeout: MAX_TIMEOUT,
        log: LevelFilter::Off,
        handle_key: HandleKey::of_secret(b""),
    };
    World::start(request.rank, endpoint, &addresses, &settings).ok()
}

fn prove(world: &World, ordinal: usize, request: &Request) -> Report {
    let (mut theirs, peer) = ([0_usize], 1 - world.rank());
    world.send(&[ordinal], peer, 0).and_then(|_| world.recv(&mut theirs, peer, 0)).ok()?;
    let route = world.prove_gpus(peer, ordinal, theirs[0]).ok()?;
    let Some(refusal) = route.refused.into_iter().find(|refusal| refusal.path == request.path)
    else {
        return Some(Ok(()));
    };
    let fault = Fault::new(refusal.verdict, refusal.evidence)
        .because(refusal.cause.and_then(Cause::from_id));
    // The GPU may have no room for the proof's buffers beside the helper's context.
    let is_tested = route.devices != [None, None] && fault.cause != Some(Cause::GpuOutOfMemory);
    is_tested.then_some(Err(fault))
}
