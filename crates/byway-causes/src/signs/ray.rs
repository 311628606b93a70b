//! The wordings of Ray.

use super::{Sign, follows, harmless, leaves, proves};
use crate::Cause::*;

#[rustfmt::skip]
pub(super) const SIGNS: &[Sign] = &[
    proves(HostOutOfMemory, "killed due to the node running low on memory|killed due to memory pressure|RayOutOfMemoryError"),
    proves(WrongLibraryLoaded, "Version mismatch: The cluster was started with"),
    proves(MoreRanksThanGpus, "Total available GPUs ~ is less than total desired"),
    proves(LaunchRefused, "Could not find any running Ray instance"),
    leaves(&[ThreadLimit, OpenFileLimit, PeerDied], "Unable to register worker with raylet"),
    follows(&[PeerDied, Firewall, WrongInterface], "Failed to connect to GCS|Unable to connect to GCS|Failed to connect to the GCS|Timed out while waiting for GCS").survivable(),
    follows(&[PeerDied, Firewall, SlowRank], "has been marked dead because"),
    follows(&[PeerDied], "ActorDiedError|RayActorError|actor died unexpectedly|A worker died or was killed|WorkerCrashedError"),
    follows(&[], "RayTaskError|WorkerGroupError|TrainingFailedError"),
    harmless("The object store is using /tmp instead of /dev/shm", "Ray goes on, and only loses speed."),
];
