//! Starting a job: under the real launchers with no byway setting, and without a launcher.

mod cases;
mod clients;
mod direct;
mod launcher;
mod mpi;
mod mpi_clients;
mod nccl;
mod nccl_plugin;
mod pytorch;
mod slurm;
mod soak;
mod status;
mod torchft;
mod torchrun;

use launcher::Launcher;

macro_rules! suite {
    ($($module:ident: $launcher:expr $(=> $($extra:ident),+)?;)*) => {$(
        mod $module {
            use super::Launcher::*;
            suite!(@tests $launcher, worlds_start_and_failed_starts_can_be_retried,
                a_rank_that_never_arrives_is_an_error, the_program_joins_the_job $($(, $extra)+)?);
        }
    )*};
    (@tests $launcher:expr, $($case:ident),+) => {$(
        #[test]
        fn $case() {
            super::cases::$case($launcher);
        }
    )+};
}

suite! {
    open_mpi_4: OpenMpi4 => an_mpi_starts_first, an_mpi_starts_later, libpmix_is_the_launchers;
    open_mpi_5: OpenMpi5 => an_mpi_starts_first, an_mpi_starts_later, libpmix_is_the_launchers;
    mpich_4: Mpich4 => an_mpi_starts_first, an_mpi_starts_later;
    mpich_5: Mpich5 => an_mpi_starts_first, an_mpi_starts_later;
    srun_plain: Srun("none");
    srun_pmi2: Srun("pmi2") => an_mpi_starts_first;
    srun_pmix: Srun("pmix") => an_mpi_starts_first;
    torchrun_static: Torchrun("--nnodes=1 --master-port=29500");
}
