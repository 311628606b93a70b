//! A [helper](byway_transport::helper) process, which proves a pair of GPUs for the rank that has started it.

use std::process::ExitCode;

use byway_base::log::LevelFilter;
use byway_causes::Cause;
use byway_proto::route::Fault;
use byway_transport::config::Config;
use byway_transport::helper::{Rank, Report, Request};
use byway_transport::{Endpoint, gpu};

use crate::settings::{MAX_TIMEOUT, Settings};
use crate::world::World;

/// The body of `byway prove-gpu-pair`.
pub fn serve_gpu_proof() -> ExitCode {
    let joined =
        Rank::of_stdin().and_then(|(rank, request)| Some((join(&rank, &request)?, rank, request)));
    let Some((world, rank, request)) = joined else {
        eprintln!(
            "byway: prove-gpu-pair is for the library's own use; `byway doctor` is the command to run"
        );
        return ExitCode::FAILURE;
    };
    std::thread::scope(|scope| {
        // The rank sends nothing more, so a read returns only when it has hung up or died.
        scope.spawn(|| {
            let _ = rustix::io::read(std::io::stdin(), &mut [0]);
            byway_sys::os::exit_now(0)
        });
        rank.report(&prove(&world, &request));
    });
    ExitCode::SUCCESS
}

fn join(rank: &Rank, request: &Request) -> Option<World> {
    let config = Config { is_helper: true, ..Config::default() };
    let endpoint = Endpoint::open(request.rank, request.paths, config.clone()).ok()?;
    let mut addresses = [endpoint.address(), rank.swap_addresses(&endpoint.address())?];
    addresses.rotate_left(request.rank);
    // Its rank keeps the deadline, and knows whether the other rank runs.
    let settings =
        Settings { paths: request.paths, config, timeout: MAX_TIMEOUT, log: LevelFilter::Off };
    World::start(request.rank, endpoint, &addresses, &settings).ok()
}

fn prove(world: &World, request: &Request) -> Report {
    const UNSEEN: usize = usize::MAX;
    let find = |driver: &byway_sys::cuda::Driver| {
        (0..driver.device_count().ok()?).find(|&gpu| driver.uuid(gpu) == Ok(request.gpu))
    };
    let (own, mut theirs, peer) =
        ([gpu::driver().ok().and_then(find).unwrap_or(UNSEEN)], [UNSEEN], 1 - world.rank());
    world.send(&own, peer, 0).and_then(|_| world.recv(&mut theirs, peer, 0)).ok()?;
    let route = world.prove_gpus(peer, own[0], theirs[0]).ok()?;
    let Some(refusal) = route.refused.into_iter().find(|refusal| refusal.path == request.path)
    else {
        return Some(Ok(()));
    };
    let fault = Fault::new(refusal.verdict, refusal.evidence)
        .because(refusal.cause.and_then(Cause::from_id));
    // A helper needs a context of its own, for which a GPU may have no room or no leave.
    let is_tested = route.devices != [None, None] && fault.cause != Some(Cause::GpuOutOfMemory);
    is_tested.then_some(Err(fault))
}
