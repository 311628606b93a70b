//! `gpudirect` and `staged` over `rdma`, with the stand-in driver's memory behind the wrapper.

use std::time::{Duration, Instant};

use byway::{Element, Group, Memory, Path, Reduction, Verdict, World};
use byway_harness::cuda::{self as user, Stream};
use byway_harness::{Isolation, Job, Outcome, Rank, wait_until};

use crate::conformance::Setup;
use crate::guest::*;
use crate::support::tensor::Place::{Gpu, Host};
use crate::support::tensor::Tensor;
use crate::support::*;
use crate::wrapper::{self, wrapped};

/// What a way to register GPU memory does.
const REFUSED: usize = 0;
const WORKS: usize = 1;
const LEADS_NOWHERE: usize = 2;

/// Each rank has a GPU of its own, which the other's cannot reach, and mounts of its own.
fn job() -> Job {
    let job = wrapped(apart(standin_job(2, "gpus=2"), 2)).isolate(Isolation::OwnDevShm);
    job.rank_env(0, "CUDA_VISIBLE_DEVICES", "0").rank_env(1, "CUDA_VISIBLE_DEVICES", "1")
}

fn join_with(dmabuf: usize, peermem: usize) -> World {
    wrapper::set("dmabuf", dmabuf);
    wrapper::set("peermem", peermem);
    join()
}

/// Gives the GPUs a folder in sysfs with only a `resource` file, of one BAR or none.
fn describe_gpus(bar: usize) {
    let line = if bar == 0 {
        String::new()
    } else {
        format!("0x100000000 {:#x} 0x14220c", (1 << 32) + bar - 1)
    };
    shell(&format!("cd /sys/bus/pci; mount -t tmpfs none devices
        for gpu in devices/00ff:a0:00.0 devices/00ff:a1:00.0; do mkdir $gpu; echo '{line}' >$gpu/resource; done"));
}

#[track_caller]
fn assert_gpus_take(world: &World, path: Path) {
    let peer = 1 - world.rank();
    assert_eq!(
        exchange(world, peer, Gpu(0), LARGE),
        [path; 2],
        "{}",
        route(world, peer, Memory::Gpu)
    );
}

fn is_staged_over_rdma(ways: [usize; 2], verdict: Verdict, cause: &str, evidence: &str) -> Outcome {
    job().run(|rank| {
        let world = join_with(ways[0], ways[1]);
        assert_gpus_take(&world, Path::Staged);
        let route = route(&world, 1 - rank.index(), Memory::Gpu);
        assert_degraded(&route, Path::GpuDirect, Some(cause), evidence);
        assert_eq!(refusal(&route, Path::GpuDirect).verdict, verdict);
        let before = wrapper::get("sent");
        assert_gpus_take(&world, Path::Staged);
        assert!(wrapper::get("sent") - before >= LARGE);
        assert_eq!(wrapper::get("gpu"), 0);
    })
}

#[test]
fn registration_is_refused() {
    let outcome =
        is_staged_over_rdma([REFUSED; 2], Verdict::Failed, "peermem-missing", "ibv_reg_dmabuf_mr");
    assert_one_warning(&outcome, "by `staged`, not `gpudirect`");
}

#[test]
fn a_consumer_card_is_staged_even_in_strict_mode() {
    let job = job().rank_env(1, "STANDIN_CUDA", "gpus=2;name=GeForce RTX 4090");
    let outcome = job.env("BYWAY_STRICT", "1").run(|rank| {
        let world = join_with(REFUSED, REFUSED);
        assert_gpus_take(&world, Path::Staged);
        let route = route(&world, 1 - rank.index(), Memory::Gpu);
        let refusal = refusal(&route, Path::GpuDirect);
        assert_eq!((refusal.verdict, route.degraded), (Verdict::Absent, false), "{route}");
        assert_mentions(&refusal.evidence, "no GPUDirect RDMA on rank 1");
    });
    assert_no_warning(&outcome);
}

#[test]
fn registration_is_accepted_and_nothing_arrives() {
    let outcome = is_staged_over_rdma(
        [LEADS_NOWHERE; 2],
        Verdict::Corrupted,
        "gdr-blocked-by-acs",
        "arrived changed",
    );
    assert_one_warning(&outcome, "gdr-blocked-by-acs");
}

#[test]
fn dma_buf_comes_first_and_needs_no_file_in_sysfs() {
    let outcome = job().run(|rank| {
        describe_gpus(0);
        let (world, peer) = (join_with(WORKS, WORKS), 1 - rank.index());
        assert_gpus_take(&world, Path::GpuDirect);
        assert_eq!(
            exchange(&world, peer, [Host, Gpu(0)][rank.index()], AMPLE),
            [Path::GpuDirect; 2]
        );
        assert_eq!(exchange(&world, peer, Gpu(0), 8), [Path::Staged; 2]);
        assert!(wrapper::get("by dmabuf") > 0);
        assert_eq!(["by peermem", "strictly ordered"].map(wrapper::get), [0; 2]);
    });
    assert_no_warning(&outcome);
}

#[test]
fn a_buffer_is_registered_once_and_let_go_when_it_is_freed() {
    assert_no_warning(&job().run(|rank| {
        let (world, peer) = (join_with(WORKS, WORKS), 1 - rank.index());
        assert_gpus_take(&world, Path::GpuDirect);
        // The second tensor has the first one's address.
        for _ in 0..2 {
            let tensor = Tensor::blank(Gpu(0), 5 * MIB);
            let registrations = [1, 2, 3].map(|seed| {
                let before = wrapper::get("by dmabuf");
                if rank.index() == 0 {
                    tensor.fill(seed);
                    world.send(&tensor.raw(), peer, 0).unwrap();
                } else {
                    world.recv(&mut tensor.raw(), peer, 0).unwrap();
                    tensor.check(seed);
                }
                wrapper::get("by dmabuf") - before
            });
            assert_eq!(registrations, [2, 0, 0]);
        }
        let freed = Instant::now();
        wait_until("the memory to be let go", || ["gpu", "exposed"].map(wrapper::get) == [0; 2]);
        assert!(freed.elapsed() < Duration::from_secs(5), "it has only expired");
    }));
}

#[test]
fn peer_memory_stands_in_for_a_dma_buf_that_cannot_be_mapped() {
    assert_no_warning(&job().run(|_| {
        wrapper::fail("ibv_reg_dmabuf_mr", 0, libc::ENOMEM);
        assert_gpus_take(&join_with(WORKS, WORKS), Path::GpuDirect);
    }));
}

#[test]
fn peer_memory_stands_in_for_a_dma_buf_that_is_refused_or_leads_nowhere() {
    let outcome = job().run(|rank| {
        assert_gpus_take(
            &join_with([REFUSED, LEADS_NOWHERE][rank.index()], WORKS),
            Path::GpuDirect,
        );
        assert!(wrapper::get("by peermem") > 0);
    });
    assert_no_warning(&outcome);
}

fn has_a_small_aperture(is_known: bool) {
    let outcome = job().run(|_| {
        describe_gpus(if is_known { 2 * MIB } else { 0 });
        wrapper::set("aperture", 2 * MIB);
        assert_gpus_take(&join_with(WORKS, REFUSED), Path::GpuDirect);
        assert_eq!(wrapper::get("aperture refusals") == 0, is_known);
        assert!(!is_known || wrapper::get("gpu peak") <= MIB / 2);
    });
    assert_no_warning(&outcome);
}

#[test]
fn a_small_aperture_is_shared_out() {
    has_a_small_aperture(true);
}

#[test]
fn a_small_aperture_is_found_by_trying() {
    has_a_small_aperture(false);
}

#[test]
fn a_full_aperture_leaves_staged() {
    let outcome = job().run(|rank| {
        wrapper::set("aperture", 1);
        let world = join_with(WORKS, WORKS);
        assert_gpus_take(&world, Path::Staged);
        assert_degraded(
            &route(&world, 1 - rank.index(), Memory::Gpu),
            Path::GpuDirect,
            Some("bar1-too-small"),
            "GPU memory",
        );
    });
    assert_one_warning(&outcome, "bar1-too-small");
}

#[test]
fn gpudirect_conforms() {
    const SETUP: Setup = Setup {
        paths: "rdma,gpudirect",
        places: [Gpu(0); 2],
        path: Path::GpuDirect,
        wire: Path::Rdma,
    };
    let job = job().env("BYWAY_PATHS", SETUP.paths).deadline(Duration::from_secs(1500));
    assert_no_warning(&job.run(|rank| SETUP.run_cases(&join_with(WORKS, WORKS), rank)));
}

/// An all-reduce on a stream, with `meanwhile` after it has been enqueued. Returns whether it was right.
fn sum_on_stream(
    group: &Group,
    rank: &Rank,
    count: u32,
    meanwhile: impl FnOnce(),
) -> byway::Result<()> {
    let bytes =
        |factor: u32| (0..count).flat_map(|at| (at * factor).to_ne_bytes()).collect::<Vec<_>>();
    let (stream, tensor) = (Stream::non_blocking(), Tensor::blank(Gpu(0), 4 * count as usize));
    stream.upload(tensor.address(), &bytes(1 + rank.index() as u32));
    // SAFETY: the stream and the tensor outlive the operation, for which the download waits.
    unsafe { group.on_stream(stream.handle()) }
        .all_reduce(tensor.raw().of(Element::U32), Reduction::Sum)?;
    meanwhile();
    let result = stream.download(tensor.address(), tensor.len());
    let wrong = result.iter().zip(bytes(3)).position(|(got, right)| *got != right);
    assert_eq!(wrong.is_none(), group.check().is_ok(), "byte {wrong:?} of {}", result.len());
    group.check()
}

#[test]
fn pinned_slots_are_registered_once() {
    job().env("BYWAY_PATHS", "rdma,staged").run(|rank| {
        user::enter(0);
        let world = join();
        sum_on_stream(&world, rank, 1 << 20, || ()).unwrap();
        let [registered, written] = ["ibv_reg_mr", "written"].map(wrapper::get);
        for count in [300_001, 2 << 20] {
            sum_on_stream(&world, rank, count, || ()).unwrap();
        }
        assert!(wrapper::get("written") > written + 8 * MIB);
        assert_eq!(wrapper::get("ibv_reg_mr"), registered);
        drop(world);
        wait_until("the slots to be let go", || wrapper::get("exposed") == 0);
    });
}

#[test]
fn streams_use_it_and_outlive_its_last_link() {
    let _mend = Cut::Down.mended_afterwards(1);
    job().run(|rank| {
        user::enter(0);
        let world = join_with(WORKS, WORKS);
        let group = world.split(Some(0), 0).unwrap().unwrap();
        for count in [1, 300_001, 3 << 20] {
            sum_on_stream(&group, rank, count, || ()).unwrap();
        }
        assert!(counted(&world, Path::GpuDirect)[0] > 0);
        assert_eq!(counted(&world, Path::Staged)[0], 0);
        rank.barrier();
        let (goal, freed) = (bytes_sent(0) + MIB, user::alloc(4 * MIB));
        let cut = || {
            if rank.index() == 0 {
                wait_until("the link to carry it", || bytes_sent(0) > goal);
                Cut::Down.strike(1);
            }
            // Until the stream has ended, this holds up every copy that another thread begins.
            user::free(freed);
        };
        sum_on_stream(&group, rank, 4 << 20, cut).unwrap();
        assert!(counted(&world, Path::Tcp)[0] > 4 * MIB as u64);
        sum_on_stream(&group, rank, 300_001, || ()).unwrap();
        rank.barrier();
        if rank.index() == 0 {
            Cut::Down.mend(1);
        }
        wait_until("the NICs to carry the slots again", || {
            let before = counted(&world, Path::GpuDirect)[0];
            sum_on_stream(&group, rank, 300_001, || ()).unwrap();
            let mut least = [u8::from(counted(&world, Path::GpuDirect)[0] > before)];
            world.all_reduce(&mut least, Reduction::Min).unwrap();
            least == [1]
        });
    });
}

/// There a rank's place in the list is not its index in the engine.
#[test]
fn streams_use_it_in_a_group_formed_from_handles() {
    assert_no_warning(&job().run(|rank| {
        user::enter(0);
        wrapper::set("dmabuf", WORKS);
        let own = membership::start_alone(rank);
        let group = membership::form(rank, &own, &[1, 0]);
        sum_on_stream(&group, rank, 300_001, || ()).unwrap();
        assert!(counted(&own.0, Path::GpuDirect)[0] > 0);
        assert_eq!(counted(&own.0, Path::Staged)[0], 0);
        rank.barrier();
    }));
}

#[test]
fn a_message_outlives_its_link() {
    let _mend = Cut::Drop.mended_afterwards(1);
    job().run(|rank| {
        let world = join_with(WORKS, WORKS);
        assert_gpus_take(&world, Path::GpuDirect);
        rank.barrier();
        if rank.index() == 0 {
            Cut::Drop.strike(1);
        }
        rank.barrier();
        assert_gpus_take(&world, Path::Staged);
        assert_degraded(
            &route(&world, 1 - rank.index(), Memory::Gpu),
            Path::GpuDirect,
            Some("rdma-path-unreachable"),
            "rxe",
        );
        rank.barrier();
        if rank.index() == 0 {
            Cut::Drop.mend(1);
        }
        wait_until("gpudirect to be back", || {
            exchange(&world, 1 - rank.index(), Gpu(0), AMPLE) == [Path::GpuDirect; 2]
        });
    });
}
