//! Programs that are built with the flags that byway prints: by nvcc, and with each MPI.

use std::process::Command;

use byway_harness::hosts::Hosts;
use byway_harness::nvshmem::{self, ROOT};
use byway_harness::{Isolation, Job, Rank};

use crate::*;

/// Runs a script in the rank's folder, with the repository in `$root`, and gives its output.
fn shell(rank: &Rank, script: &str) -> String {
    let mut command = Command::new("bash");
    command.args(["-ec", script]).current_dir(rank.dir()).env("XDG_CACHE_HOME", rank.dir());
    let output = command.env("root", ROOT).env("built", nvshmem::built()).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// A host of its own, outside any job, unless the test has to be skipped.
fn beside_launchers() -> Option<Job> {
    if skips_on_a_card() {
        return None;
    } else if std::env::var_os("TESTBED_LAUNCHERS").is_none() {
        let reason = "TESTBED_LAUNCHERS is not set; scripts/install-launchers prints its value";
        assert!(std::env::var_os("CI").is_none(), "{reason}");
        byway_harness::skip(reason);
        return None;
    }
    let job = on_a_gpu(1).on(Hosts::new(1, 1)).isolate(Isolation::OwnDevShm);
    Some(job.env_remove("RANK").env_remove("WORLD_SIZE").env_remove("BYWAY_RENDEZVOUS"))
}

#[test]
fn nvcc_builds_the_examples_and_the_scenes_without_a_warning() {
    if skips_on_a_card() {
        return;
    }
    Job::new(1).deadline(std::time::Duration::from_secs(1200)).run(|rank| {
        let script = r#"nvcc="$($root/scripts/install-nvcc $built/../nvcc-13) -Werror all-warnings -Xcompiler -Wall,-Wextra,-Werror"
            $nvcc -arch=sm_75 -DNDEBUG $root/examples/nvshmem_ring.cu $(byway nvshmem-flags) -o ring
            $nvcc -arch=sm_90 -rdc=true $root/examples/nvshmem_jacobi.cu $(byway nvshmem-flags) -o jacobi
            ./ring 2>&1 || echo "status $?""#;
        // It has found the library, which has found no driver.
        if byway_sys::cuda::driver().is_err() {
            let output = shell(rank, script);
            assert_says(&output, "byway: NVSHMEM needs a GPU");
            assert_says(&output, "status 1");
        } else {
            assert_says(&shell(rank, script), "PE 0 got 1000, which is right");
        }
        if byway_harness::only_in_full() {
            assert!(nvshmem::build("nvshmem-card", true).is_file());
        }
    });
}

#[test]
fn a_c_program_starts_from_a_communicator_of_either_mpi() {
    if let Some(job) = beside_launchers() {
        job.run(starts_from_each_mpi);
    }
}

fn starts_from_each_mpi(rank: &Rank) {
    for (mpi, order) in
        [("openmpi5", "EARLY"), ("openmpi5", "LATE"), ("mpich5", "EARLY"), ("mpich5", "LATE")]
    {
        let script = format!(
            r#"mpi=$TESTBED_LAUNCHERS/{mpi}
                echo 'typedef void *cudaStream_t; int cudaStreamSynchronize(cudaStream_t);' >cuda_runtime.h
                cc -std=c99 -Wall -Wextra -pedantic -Werror -D{order} -I. -isystem $mpi/include $root/testbed/nvshmem/with_mpi.c \
                    $(byway nvshmem-flags) -L$mpi/lib -Wl,-rpath,$mpi/lib -lmpi -o program
                export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_MCA_pml=ob1 OMPI_MCA_accelerator=null \
                    OMPI_MCA_coll=^ucc PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe UCX_MODULES=^cuda TMPDIR=$PWD
                PATH=$mpi/bin:$PATH timeout 120 mpiexec -n 4 ./program >said
                sort said"#
        );
        assert_eq!(shell(rank, &script), said_by_four_ranks(), "{mpi} {order}");
    }
}

fn said_by_four_ranks() -> String {
    let each = |pe| format!("PE {pe} of 2 is MPI's {pe}, and got {}\n", 1 - pe).repeat(2);
    each(0) + &each(1)
}

#[test]
fn a_c_program_needs_no_mpi_but_byways() {
    if skips_on_a_card() {
        return;
    }
    on_a_gpu(1).env_remove("RANK").env_remove("WORLD_SIZE").env_remove("BYWAY_RENDEZVOUS").run(|rank| {
        for order in ["EARLY", "LATE"] {
            let script = format!(
                r#"echo 'typedef void *cudaStream_t; int cudaStreamSynchronize(cudaStream_t);' >cuda_runtime.h
                cc -std=c99 -Wall -Wextra -pedantic -Werror -D{order} -I. $root/testbed/nvshmem/with_mpi.c \
                    $(byway nvshmem-flags) $(byway mpi-flags) -o program
                byway run -n 4 ./program >said
                sort said"#
            );
            assert_eq!(shell(rank, &script), said_by_four_ranks(), "{order}");
        }
    });
}

#[test]
fn ranks_of_mpirun_in_network_namespaces_are_nodes_of_their_own() {
    let Some(job) = beside_launchers() else { return };
    job.run(|rank| {
        let said = shell(rank, "TMPDIR=$PWD $root/testbed/nvshmem/apart 3 $TESTBED_NVSHMEM_CLIENT mapping signals 2>&1");
        assert_eq!(said.matches("maps 1, and is 0 of 1 on its node").count(), 3, "{said}");
        assert_says(&said, "by `tcp`, not `shm`");
    });
}
