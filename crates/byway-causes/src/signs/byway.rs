//! byway's own errors and warnings.

use std::sync::LazyLock;

use super::common::{DETOUR, NEVER_MET, NO_MESSAGE};
use super::{Sign, follows, harmless, leaves, proves, suggests, warns};
use crate::Cause::{self, *};

/// A refused path names its cause by the id, in an error or in the warning of a detour.
pub(super) static REFUSALS: LazyLock<Vec<Sign>> = LazyLock::new(|| {
    let signs = |&cause: &Cause| {
        let ending_in_id = |start| &*format!("{start} ~~ {}", cause.id()).leak();
        [
            proves(cause, ending_in_id("no path can move|which BYWAY_STRICT forbids")),
            proves(cause, ending_in_id(DETOUR)).minor().survivable(),
        ]
    };
    Cause::ALL.iter().flat_map(signs).collect()
});

const NEVER_CAME: &str = "timed out ~ never arrived|did not answer";
const STOPPED: &[&str] = &["is not answering: it is alive"];

#[rustfmt::skip]
pub(super) const SIGNS: &[Sign] = &[
    // The start.
    proves(PortInUse, "is taken, by another program or by another rank 0|the port is taken by a program that is not|no port that BYWAY_PORTS allows is free"),
    proves(OpenFileLimit, "has reached the hard limit on open files|as many open files as ulimit -n allows|at the limit that ulimit -n sets"),
    proves(WrongLibraryLoaded, "runs another version of byway"),
    proves(InterfaceNotFound, "it allows none of this machine's interfaces"),
    proves(BadConfigOverride, "BYWAY_ ~ is not a setting"),
    proves(BadConfigOverride, "has another BYWAY_SECRET|another BYWAY_SECRET was turned away|this rank has BYWAY_ENCRYPT=0"),
    proves(BadConfigOverride, "byway:|StartError:|Setting: + BYWAY_ + !INTERFACES ~ is"),
    leaves(&[StaleRendezvous, LauncherPmiMismatch, BadConfigOverride], "two processes claim rank"),
    leaves(&[StaleRendezvous, PeerDied, Firewall], "refuses connections: the id has been used already"),
    suggests(LauncherPmiMismatch, "which is not the launcher's socket|PMIx knows this process as rank"),
    suggests(WrongLibraryLoaded, "libpmix cannot be loaded"),
    follows(NEVER_MET, "the rendezvous ~ failed"),

    // Messages and collectives.
    proves(CollectiveMismatch, "the ranks disagree on + a count|a collective|a message|the group's collective|the symmetric heap"),
    proves(ReceiveBufferTooSmall, "but that buffer holds only"),
    proves(ApplicationError, "there is no rank|there is no root + $digit ~ has ~ ranks"),
    proves(ApplicationError, "but the ranks are 0 to|this process is a fork of the rank"),
    leaves(&[ApplicationError, GpuHardwareFault], "a kernel on rank ~ has crashed"),
    suggests(SlowRank, NEVER_CAME).with(STOPPED).unless(&["answers rank ~ again"]),
    proves(CollectiveMismatch, "wait for each other in a cycle|waits for itself in a cycle").survivable(),
    suggests(SlowRank, "holds the job up|hold the job up").survivable().unless(&["cannot be reached from rank"]),
    proves(CollectiveMismatch, "As seen ~ earlier ~ wait for each other in a cycle|waits for itself in a cycle"),
    suggests(SlowRank, "As seen ~ earlier ~ holds the job up|hold the job up").unless(&["cannot be reached from rank"]),
    leaves(&[Firewall, PeerDied], "cannot be reached from rank").survivable(),
    follows(NO_MESSAGE, NEVER_CAME),
    follows(NO_MESSAGE, "from rank|to rank|from any rank|for rank ~ timed out after"),
    follows(NO_MESSAGE, "timed out on rank|BYWAY_TIMEOUT has passed"),
    warns(SlowRank, STOPPED[0]),

    // In MPI's place.
    proves(WrongLibraryLoaded, "the program was built for Open MPI, whose ABI"),
    proves(TransportNotBuilt, "stops: MPI_ERR_UNSUPPORTED_OPERATION"),
    suggests(TransportNotBuilt, "byway's MPI has no").survivable(),
    proves(ApplicationError, "stops: MPI_ERR_ + ARG|BUFFER|COMM|COUNT|DIMS|DISP|GROUP|KEYVAL|OP|RANK|REQUEST|RMA_RANGE|RMA_SYNC|ROOT|TAG|TOPOLOGY|TYPE|WIN + in MPI_"),
    suggests(ApplicationError, "called MPI_Abort with error code|called Abort with error code"),

    // Peers and links.
    leaves(&[PeerDied, Firewall], "is gone + its host has not been reached|it died or exited, or else a firewall"),
    follows(&[PeerDied], "is gone: + it|its"),
    follows(&[PeerDied], "which may have been due from it").survivable(),
    follows(&[PeerDied], "aborted the group|dropped the group"),
    leaves(&[Firewall, PeerDied], "cannot reach the host of rank").survivable(),
    harmless("Nothing is lost: its traffic", "byway sends the same data again."),
    leaves(&[], "no path can move|no path could move this|which BYWAY_STRICT forbids"),
    follows(&[], DETOUR).survivable(),
    suggests(PeerDied, "byway: rank ~ was killed by signal 9"),
    follows(&[], "byway: rank|byway: the program ~ exited with status|was killed by"),
    proves(LaunchRefused, "byway: cannot start"),
];
