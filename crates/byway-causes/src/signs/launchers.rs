//! The wordings of Slurm, ssh, DeepSpeed's launcher and the shell, and what all launchers say.

use super::common::LOST_A_PEER;
use super::{Sign, follows, proves, suggests};
use crate::Cause::*;

/// How launchers name the rank that failed first. It is the last number of the wording.
pub const FIRST_TO_FAIL: &[&str] = &[
    "Root Cause (first observed failure) ~~ local_rank",
    "ProcessRaisedException ~ terminated with the following error",
    "The first process to do so was ~ Exit code",
    "byway: rank + $digit ~ exited with status",
    "srun: error ~ task ~ Exited with exit code",
];

/// What follows one of these in a log belongs to a restart.
pub(super) const AN_ATTEMPT_FAILED: &[&str] = &[
    "failed (exitcode ~ local_rank",
    "will restart worker group|restarting worker group",
    "restart_count|restart count|restart attempt + $nonzero",
];

pub(super) const SEVERAL_HOSTS: &[&str] = &[
    "nnodes|num_nodes|num_machines + 2*|3*|4*|5*|6*|7*|8*|9*|10|12|16",
    "node_rank|machine_rank + $nonzero",
    "RayWorkerWrapper pid ~ ip",
];

const OVER_SSH: &[&str] = &["mpirun|mpiexec|prterun|ORTE|PRTE|pdsh|horovodrun|deepspeed|hydra"];

#[rustfmt::skip]
pub(super) const SIGNS: &[Sign] = &[
    proves(NotEnoughSlots, "More processors requested than permitted|Requested node configuration is not available"),
    proves(LaunchRefused, "slurmstepd ~ execve()"),
    proves(LaunchRefused, "torchrun: error|srun: unrecognized option|Invalid generic resource (gres) specification"),
    suggests(LaunchRefused, "Batch job submission failed|srun: error: Unable to allocate resources|srun: error: Unable to create step"),
    proves(NotEnoughSlots, "step creation temporarily disabled").unless(&["Step created"]).survivable(),
    proves(LaunchRefused, "can't open file ~~ Errno").with(&["failed (exitcode: 2|return code = 2|exit code: 2"]),
    proves(LaunchRefused, "unable to proceed with launching|not found in hostfile|no extra nodes available via hostfile|launcher 'pdsh' not installed"),
    proves(MoreRanksThanGpus, "No slot ~ specified on host"),
    proves(NoGpuVisible, "Unable to proceed, no GPU resources available"),
    proves(RemoteStartFailed, "was not reachable via ssh"),
    proves(LauncherVariablesMissing, "rendezvous: environment variable ~ expected, but not set").survivable(),
    proves(LauncherVariablesMissing, "raise KeyError(key) from None ~ KeyError + RANK|LOCAL_RANK|WORLD_SIZE|MASTER_ADDR|MASTER_PORT|SLURM_|OMPI_COMM_WORLD"),
    suggests(ApplicationError, "error: unrecognized arguments|error: the following arguments are required"),
    proves(LauncherPmiMismatch, "Couldn't find the specified plugin name for mpi|cannot find mpi plugin|Invalid MPI plugin name|invalid MPI type|can not load PMIx library"),
    suggests(LauncherPmiMismatch, "mpi/pmi2 + failed to|invalid|no value for|request not begin"),
    proves(RemoteStartFailed, "Host key verification failed|Permission denied (publickey|ssh: connect to host").with(OVER_SSH),
    suggests(RemoteStartFailed, "Host key verification failed|Permission denied (publickey").unless(&["git clone|github.com"]),

    suggests(PeerDied, "Signal 9 (SIGKILL)|failed (exitcode: -9|terminated with signal SIGKILL|exited on signal 9|return code = -9|died with <Signals.SIGKILL|EXIT CODE: 9|Killed (signal 9)|KILLED BY SIGNAL: 9"),
    suggests(PeerDied, "srun: error ~ Node failure on"),
    suggests(PeerDied, "DUE TO NODE FAILURE"),
    follows(&[PeerDied], "srun: error ~ Killed|Exited with exit code 137"),
    // The job may have hung until then.
    follows(&[SlowRank, CollectiveMismatch, P2pSilentFailure, PeerDied, Firewall, StoppedBySignal], "DUE TO TIME LIMIT"),
    proves(StoppedBySignal, "Received 1 death signal|Received Signals.SIGHUP death signal|closing signal SIGHUP|DUE TO PREEMPTION"),
    proves(StoppedBySignal, "SignalException ~ got signal: 1"),
    // Launchers also send this signal when another host's rank has failed.
    follows(&[StoppedBySignal, PeerDied], "Received 15 death signal|Received Signals.SIGTERM death signal|got signal: 15").unless(&[LOST_A_PEER]),
    follows(&[], "srun: error|sbatch: error|slurmstepd: error|srun: Job step aborted|Killing subprocess"),
    follows(&[], "exit code|exitcode|exit status|exited with code|exited with status|exits with return code|exited with return code + $nonzero"),
    follows(&[], "command not found").survivable(),
];
