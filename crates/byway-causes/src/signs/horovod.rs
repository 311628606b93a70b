//! The wordings of Horovod and its launcher.

use super::{Sign, follows, leaves, proves};
use crate::Cause::*;

#[rustfmt::skip]
pub(super) const SIGNS: &[Sign] = &[
    proves(CollectiveMismatch, "Mismatched + allreduce|allgather|broadcast|alltoall|reducescatter|data types|MPI operations|operations|root ranks ~ One rank"),
    follows(&[SlowRank, CollectiveMismatch], "by subset of ranks and are waiting|Stalled ranks|Stalled ops").survivable(),
    follows(&[SlowRank, CollectiveMismatch], "[missing ranks:|[ready ranks: + $digit").survivable(),
    follows(&[PeerDied], "Horovod has been shut down"),

    proves(TransportNotBuilt, "Extension horovod ~ has not been built").survivable(),
    proves(TransportNotBuilt, "MPI support has not been built|Gloo support has not been built|nor Gloo support has been built"),
    proves(LaunchRefused, "does not find an installed MPI|horovodrun: error"),
    proves(NotEnoughSlots, "Requested more processes ~ than there are available slots"),
    proves(RemoteStartFailed, "SSH was not successful|could not connect to some hosts via ssh"),
    leaves(&[WrongInterface, Firewall], "NoValidAddressesFound|Unable to find a set of common task-to-task"),
    follows(&[RemoteStartFailed, Firewall, WrongInterface, SlowRank], "Timed out waiting for + tasks to start|Spark tasks to start"),
    follows(&[], "Horovod detected that one or more processes exited|task function was not successful|HorovodInternalError|Horovod background loop uncaught"),
];
