//! The wordings of Open MPI, from 1.8 on.

use super::common::{NEVER_MET, NO_ANSWER, REFUSED, UNREACHABLE};
use super::{Sign, follows, harmless, leaves, proves, suggests};
use crate::Cause::*;

const ABORTED: &[&str] = &[
    "MPI_ERRORS_ARE_FATAL|MPI_INIT failed|unable to reach each other|No network interfaces were found|Unreachable",
];
const NO_SOCKET: &str = "ORTE_ERROR_LOG|PRTE ERROR + Out of resource ~ oob_tcp_listener";
const CRASHED: &[&str] = &["Segmentation fault|Caught signal 11"];
const IN_A_COPY: &[&str] =
    &["memcpy|memmove|opal_convertor_pack|opal_convertor_unpack|ucp_dt_pack|ompi_op_"];

#[rustfmt::skip]
pub(super) const SIGNS: &[Sign] = &[
    proves(ShmTooSmall, "as if there is not enough space for"),
    proves(ShmTooSmall, "failed during shared memory initialization ~~ No space left on device"),
    leaves(&[NamespaceIsolation, ShmTooSmall], "failed during shared memory initialization|failed during sm BTL initialization").survivable(),
    proves(PtraceDenied, "Read -1, expected|CMA read -1, expected|Wrote -1, expected|CMA wrote -1, expected ~ errno = 1|errno = 38").minor(),
    leaves(&[TransportNotBuilt, CudaIpcUnexportable], "Read -1, expected|Wrote -1, expected ~ errno = 14"),
    follows(&[PeerDied, NamespaceIsolation], "Read -1, expected|Wrote -1, expected ~ errno = 3"),
    suggests(PtraceDenied, "CMA support was requested|CMA support is not available due to restrictive ptrace").minor(),
    proves(OpenFileLimit, "system limit on number of files a process can open|system limit on number of pipes a process can open|system limit on number of network connections"),
    proves(OpenFileLimit, "PMIX_ERR_SYS_LIMITS_PIPES|ERR_SYS_LIMITS_SOCKETS"),
    proves(MemlockLimit, "to allocate some locked memory|limits are set too low").survivable(),
    proves(CudaIpcUnexportable, "cuIpcGetMemHandle failed").minor(),
    proves(P2pRefused, "cuIpcOpenMemHandle return value + 217"),
    proves(GpuOutOfMemory, "cuIpcOpenMemHandle return value + 2"),
    suggests(NamespaceIsolation, "cuIpcOpenMemHandle return value + 1|101|201"),
    leaves(&[P2pRefused, NamespaceIsolation], "call to cuIpcOpenMemHandle failed"),
    harmless("reboot of the node will clear", "A reboot does not change what can be exported."),
    harmless("OpenMPI found, but it is not built with CUDA support", "It comes from PyTorch's build, and concerns only its MPI backend."),
    suggests(TransportNotBuilt, "Signal code: Invalid permissions|invalid permissions for mapped object").with(CRASHED).with(IN_A_COPY),
    leaves(&[TransportNotBuilt], "Signal code: Invalid permissions|invalid permissions for mapped object"),
    proves(TransportNotBuilt, "A requested component was not found|CUDA tensor detected and the MPI used doesn't have CUDA-aware|was not built with SLURM's PMI|but CUDA support was not compiled"),
    leaves(&[TransportNotBuilt, BadConfigOverride], "No components were able to be opened in the"),

    proves(WrongInterface, "received unexpected process identifier|inbound connection has been dropped|but cannot find a corresponding process"),
    proves(WrongInterface, "connect() to + $bridge ~ failed"),
    suggests(WrongInterface, "connect() to + 172.17.0|172.18.0 ~ failed"),
    leaves(UNREACHABLE, "connect() to ~ failed ~ $silence|Operation now in progress"),
    follows(REFUSED, "connect() to ~ failed ~ Connection refused"),
    follows(&[Firewall, WrongInterface, PeerDied], "failed to TCP connect to a peer MPI process|unable to complete a TCP connection"),
    harmless("usually caused by a firewall", "Open MPI says so of every connection that fails."),
    proves(InterfaceNotFound, "invalid value was given for btl_tcp_if_|invalid value was given for oob_tcp_if_|Unknown interface name|Did not find interface matching this subnet").with(ABORTED),
    suggests(InterfaceNotFound, "invalid value was given for btl_tcp_if_").survivable(),
    proves(InterfaceNotFound, "No network interfaces were found for out-of-band|None of the TCP networks specified to be included").unless(&[NO_SOCKET, "Too many open files"]),
    suggests(OpenFileLimit, NO_SOCKET),
    suggests(NamespaceIsolation, "not available due to different user namespaces").survivable(),
    leaves(&[InterfaceNotFound, BadConfigOverride, WrongInterface, TransportNotBuilt], "MPI processes are unable to reach each other"),
    leaves(&[PortInUse, OpenFileLimit], "bind() failed ~ Address already in use|no port available in the range"),
    follows(NEVER_MET, "was unable to reliably start one or more daemons|does not know how to route a message|has lost communication with a remote daemon"),
    leaves(NO_ANSWER, "RETRY EXCEEDED ERROR|InfiniBand retry count between two MPI processes"),
    harmless("error initializing an OpenFabrics device|unable to find any relevant network interfaces|No preset parameters were found|No OpenFabrics connection schemes reported|there are no active ports detected|infiniband ports on a device are not used by default", "Open MPI goes on with another transport."),

    proves(CollectiveMismatch, "MPI_ERR_TRUNCATE|Message truncated, error stack"),
    follows(&[PeerDied], "peer process has unexpectedly disconnected|exiting improperly|without calling finalize"),
    follows(&[PeerDied], "mca_btl_tcp_frag_recv|mca_btl_tcp_frag_send|recv_blocking ~ $hangup"),
    follows(&[], "MPI_ERRORS_ARE_FATAL|MPI_ABORT was invoked|MPI_INIT failed|Primary job terminated normally|exited with non-zero status|exited on signal|Process received signal"),
    follows(&[], "ORTE_ERROR_LOG|PRTE ERROR|PMIx server's listener thread failed|An error occurred in MPI_|ORTE has lost communication").survivable(),
];
