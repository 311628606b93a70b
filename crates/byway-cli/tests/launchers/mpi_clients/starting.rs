//! A C program on the library starts and aborts, alone and under each launcher.

use std::path::{Path, PathBuf};
use std::process::Command;

use byway_harness::{Job, program};

use super::{assert_says, testbed};
use crate::launcher::{Launcher, transcript};

fn build_ring(dir: &Path) -> PathBuf {
    let mut build = Command::new("bash");
    build.args(["-ec", r#"cc -Wall -Wextra -Werror "$1" $("$0" mpi-flags) -o ring"#]);
    build.arg(program().unwrap()).arg(testbed().join("ring.c"));
    let output = build.current_dir(dir).env("XDG_CACHE_HOME", dir).output().unwrap();
    assert!(output.status.success(), "{}", transcript(&output));
    dir.join("ring")
}

/// `ring` gives the command that starts `size` ranks of the program.
fn starts_and_aborts(size: usize, keeps_status: bool, ring: impl Fn() -> Command) {
    let output = ring().output().unwrap();
    let said = transcript(&output);
    assert!(output.status.success() && !said.contains("never took effect"), "{said}");
    let (last, sum) = (size - 1, (0..size).sum::<usize>());
    for rank in 0..size {
        let left = (rank + last) % size;
        assert_says(
            &said,
            &format!("byway: rank {rank} of {size} follows {left}, and the sum is {sum}\n"),
        );
    }

    let output = ring().arg("42").output().unwrap();
    let said = transcript(&output);
    assert!(!output.status.success() && !said.contains("follows"), "{said}");
    assert!(!keeps_status || output.status.code() == Some(42), "{said}");
    assert_says(&said, &format!("rank {last} called MPI_Abort with error code 42"));
}

#[test]
fn alone_it_is_a_world_of_one() {
    let job = Job::new(1).env_remove("RANK").env_remove("WORLD_SIZE");
    job.env_remove("BYWAY_RENDEZVOUS").run(|host| {
        let ring = build_ring(host.dir());
        starts_and_aborts(1, true, || Command::new(&ring));
    });
}

fn under(launcher: Launcher) {
    launcher.run(
        |site| {
            let ring = build_ring(site.command(1).get_current_dir().unwrap());
            // Hydra reports the signal with which it has killed the other ranks.
            let keeps_status = !matches!(launcher, Launcher::Mpich4 | Launcher::Mpich5);
            starts_and_aborts(3, keeps_status, || {
                let mut command = site.command(3);
                command.arg(program().unwrap()).args(["run", "--replace", "mpi"]).arg(&ring);
                command
            });
        },
        |_| unreachable!("the ranks are the program"),
    );
}

macro_rules! launchers {
    ($($test:ident: $launcher:expr;)*) => {$(
        #[test]
        fn $test() {
            use Launcher::*;
            under($launcher);
        }
    )*};
}

launchers! {
    open_mpi_4: OpenMpi4;
    open_mpi_5: OpenMpi5;
    mpich_4: Mpich4;
    mpich_5: Mpich5;
    srun_plain: Srun("none");
    srun_pmi2: Srun("pmi2");
    srun_pmix: Srun("pmix");
}
