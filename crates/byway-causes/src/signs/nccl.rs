//! The wordings of NCCL, from 2.4 on.

use super::common::{
    LOST_A_PEER, NO_ANSWER, NO_MULTICAST, NO_ROUTE, REFUSED, UNREACHABLE, UNREGISTERED, WSL,
};
use super::launchers::AN_ATTEMPT_FAILED;
use super::{Sign, follows, harmless, leaves, proves, suggests, warns};
use crate::Cause::*;

const FAILED: &[&str] = &[
    "NCCL error|NCCL failure|ncclSystemError|ncclInternalError|ncclUnhandledCudaError|ncclInvalidUsage|unhandled system error|unhandled cuda error|internal error|invalid usage",
];
const NO_CONNECTION: &[&str] = &[
    "socketStartConnect|socketPollConnect|Connect to|Call to connect ~ $silence|Connection refused|Software caused connection abort|exceeded retries|exceeded timeouts",
    "connect returned",
];
const MIG: &[&str] = &[
    "VISIBLE_DEVICES + MIG-|set to MIG-",
    "UUID: MIG-|MIG 1g|MIG 2g|MIG 3g|MIG 4g|MIG devices|MIG mode: Enabled|MIG instance|MIG slice|nvidia.com/mig-|MIG-GPU-",
];
const NO_ROOM: &[&str] =
    &["failed to extend /dev/shm|posix_fallocate failed|Too many open files|out of memory"];
const TURNED_AWAY: &str = "socketStartConnect|socketPollConnect|Net : Connect to|NCCL WARN Connect to|Call to connect ~ Connection refused|Software caused connection abort|exceeded retries";
/// NCCL has said more than the class of its error.
const DETAILED: &[&str] = &["NCCL WARN|Last error", LOST_A_PEER];
const GPU_DIRECT: &[&str] = &["GDRDMA|GPU Direct RDMA Enabled"];

#[rustfmt::skip]
pub(super) const SIGNS: &[Sign] = &[
    // Shared and pinned memory.
    proves(ShmTooSmall, "failed to extend /dev/shm|Call to posix_fallocate failed|Call to fallocate failed"),
    suggests(ShmTooSmall, "Error while creating shared memory segment").unless(&["Cuda failure|Too many open files|$denied|Read-only file system"]),
    leaves(&[ShmTooSmall, MemlockLimit], "Error while creating shared memory segment|failed to create shared memory file"),
    proves(CumemHostBroken, "transport/shm.cc ~ Cuda failure + 217|1|801|800|101|999|peer access is not supported|invalid argument|operation not supported"),
    proves(CumemHostBroken, "Error while attaching to shared memory segment ~ (size 0)").unless(NO_ROOM),
    proves(CumemHostBroken, "Error while attaching to shared memory segment /dev/shm/nccl- (size").unless(NO_ROOM),
    suggests(CumemHostBroken, "include/alloc.h ~ Cuda failure + 1|invalid argument|801").with(&["NCCL INFO transport/shm.cc"]),
    leaves(&[NamespaceIsolation, CumemHostBroken, PeerDied], "Error while attaching to shared memory segment|Call to shm_open failed"),
    harmless("cuMem host allocations do not appear to be working", "NCCL noticed, and uses /dev/shm instead."),

    // GPUs.
    proves(GpuOutOfMemory, "Cuda failure 'out of memory'|Cuda failure 2 'out of memory'").unless(&["Failed to CUDA host alloc"]),
    suggests(GpuOutOfMemory, "Failed to CUDA calloc|Failed to CUDA malloc").unless(&["Cuda failure + !2|out of memory"]),
    leaves(&[MemlockLimit, CumemHostBroken, WslLimits], "Failed to CUDA host alloc"),
    proves(P2pRefused, "failed to open CUDA IPC handle + 217|64|60|711"),
    proves(P2pRefused, "failed to peer with device ~ $no_peer"),
    proves(P2pRefused, "transport/p2p.cc ~ Cuda failure + 217|$no_peer"),
    proves(P2pRefused, "P2P is disabled between NVLINK connected GPUs").with(FAILED),
    leaves(&[NamespaceIsolation, P2pRefused, CudaIpcUnexportable], "failed to open CUDA IPC handle"),
    leaves(&[NamespaceIsolation, P2pRefused, CudaIpcUnexportable], "transport/p2p.cc ~ Cuda failure + 1|101|201|400|invalid argument|invalid device|invalid resource handle"),
    proves(CudaIpcUnexportable, "failed to get CUDA IPC handle|NCCL WARN cudaIpcGetMemHandle failed").unless(WSL),
    proves(DuplicateGpu, "Duplicate GPU detected|Multiple Ranks are using the same GPU").unless(MIG),
    proves(MigInstance, "Duplicate GPU detected|Multiple Ranks are using the same GPU").with(MIG),
    suggests(MigInstance, "ncclInvalidUsage|invalid usage").with(MIG),
    leaves(NO_MULTICAST, "Failed to bind NVLink SHARP").survivable(),
    proves(GpuOutOfMemory, "Failed to bind NVLink SHARP ~ CUDA error 2"),
    leaves(NO_MULTICAST, "transport/nvls.cc ~ Cuda failure"),
    leaves(&[FabricManager], "is available but not working on this system|is available but not supported on this system"),
    proves(DriverTooOld, "Cuda failure 35|Cuda failure 36|NCCL WARN CUDA Driver version found is|installed CUDA driver is older than the minimum"),
    suggests(DriverTooOld, "cudaDriverVersion 11*|cudaDriverVersion 10*").with(&["NCCL version ~ cuda12|cuda13"]).with(&["Cuda failure|unhandled cuda error|ncclUnhandledCudaError"]),
    suggests(DriverTooOld, "cudaDriverVersion 12*").with(&["NCCL version ~ cuda13"]).with(&["Cuda failure|unhandled cuda error|ncclUnhandledCudaError"]),
    suggests(DriverTooOld, "NCCL cannot be captured in a graph if either"),
    proves(DriverTooOld, "One-sided RMA requires CUDA driver"),
    warns(P2pSilentFailure, "Missing iommu=pt from kernel command line"),
    proves(HostOutOfMemory, "NCCL WARN Failed to malloc|Unrecoverable error detected: malloc"),
    leaves(&[DriverTooOld, FabricManager], "Cuda failure + 3|initialization error"),
    leaves(&[WslLimits, DriverTooOld], "Cuda failure + 999|unknown error|CUDA_ERROR_UNKNOWN"),
    leaves(&[], "NCCL WARN Cuda failure|Last error: Cuda failure|Test CUDA failure"),
    follows(&[CumemHostBroken, P2pRefused, FabricManager, DriverTooOld], "Last error: Cuda failure + 1|invalid argument|801|operation not supported"),
    leaves(&[P2pSilentFailure, GpuHardwareFault, GdrBlockedByAcs], "Out of bounds values + $nonzero ~ FAILED"),
    proves(NvmlUnavailable, "nvmlInit_v2() failed|nvmlInit() failed|NCCL WARN Failed to open libnvidia-ml.so"),
    warns(NvmlUnavailable, "Failed to open libnvidia-ml.so"),
    leaves(&[NvmlUnavailable, NamespaceIsolation, MigInstance, WslLimits], "NCCL WARN nvmlDeviceGet"),
    proves(WslLimits, "Could not find real path of /sys/class/pci_bus").with(WSL),
    warns(WslLimits, "Could not find real path of /sys/class/pci_bus"),
    harmless("Could not enable P2P|P2P is disabled between connected GPUs", "NCCL noticed, and its fallback is working."),

    // RDMA.
    warns(RdmaPortDown, "async event|async error event|async fatal event ~ port error"),
    proves(PeermemMissing, "Unable to use GIN: Peermem is not supported"),
    proves(RoceGidIndex, "failed in ncclIbRoceGetVersionNum").survivable(),
    suggests(RoceGidIndex, "ibv_modify_qp failed ~ Invalid argument").with(&["NCCL_IB_GID_INDEX|local GID"]).with(&["/RoCE|NCCL_IB_GID_INDEX"]),
    proves(RoceGidIndex, "ibv_modify_qp failed ~~ local GID ::, remote GID"),
    suggests(RoceGidIndex, "ibv_modify_qp failed ~~ local GID fe80").with(&["/RoCE"]),
    leaves(NO_ROUTE, "ibv_modify_qp failed + with 110|with error Connection timed out|with 101|with error Network is unreachable|with 113|with error No route to host").unless(&["ibv_modify_qp failed ~~ local GID fe80"]),
    leaves(&[RoceGidIndex, RdmaPathUnreachable, VerbsFeatureMissing], "Call to ibv_modify_qp failed + !with 110|with error Connection timed out"),
    suggests(RdmaPathUnreachable, "Attempted to connect incompatible devices|device is incompatible with the local"),
    proves(GdrBlockedByAcs, "Got completion ~ error 4, opcode|status=4 opcode|IBV_WC_LOC_PROT_ERR ~ vendor err 81"),
    suggests(GdrBlockedByAcs, "Got completion ~ error 4, opcode|status=4 opcode|IBV_WC_LOC_PROT_ERR").with(GPU_DIRECT),
    leaves(&[GdrBlockedByAcs, PeermemMissing], "Got completion ~ error 4, opcode|status=4 opcode|IBV_WC_LOC_PROT_ERR|error 11, opcode|status=11 opcode|IBV_WC_REM_OP_ERR|error 10, opcode|status=10 opcode|IBV_WC_REM_ACCESS_ERR"),
    suggests(RoceGidIndex, "Got completion ~ error 12, opcode|status=12 opcode|IBV_WC_RETRY_EXC_ERR ~ localGid fe80"),
    leaves(NO_ANSWER, "Got completion ~ error 12, opcode|status=12 opcode|IBV_WC_RETRY_EXC_ERR"),
    follows(&[RdmaPortDown, PeerDied, GdrBlockedByAcs], "Got completion ~ error 5, opcode|status=5 opcode|IBV_WC_WR_FLUSH_ERR"),
    follows(&[], "NET/IB : Got completion"),
    leaves(UNREGISTERED, "Call to ibv_reg_mr|Call to ibv_reg_dmabuf_mr ~ Bad address|Invalid argument"),
    leaves(&[MemlockLimit, PeermemMissing, Bar1TooSmall], "Call to ibv_reg_mr failed|Call to ibv_reg_mr_iova2 failed|Call to ibv_reg_dmabuf_mr failed"),
    leaves(&[MemlockLimit, VerbsFeatureMissing], "Call to ibv_create_qp failed|Call to ibv_create_cq failed"),
    warns(RdmaAccessDenied, "Call to ibv_open_device failed|NET/IB : Unable to open device"),
    warns(RdmaAccessDenied, "NET/OFI ~ fi_getinfo() call failed|No eligible providers|Unable to find a protocol that worked"),
    leaves(&[Firewall, PeerDied, RdmaPortDown], "NET/OFI Request ~ completed with error"),
    leaves(&[MemlockLimit, PeermemMissing], "NET/OFI Unable to register memory"),
    harmless("Failed to open libibverbs|Failed to open libgdrapi|NET/IB : No device found|Failed to open libmlx5", "It matters only if RDMA was expected, and then as a loss of speed."),
    harmless("async event ~ client reregistration|GID table change|port active", "The fabric was reconfigured, which jobs survive."),

    // Sockets.
    proves(InterfaceNotFound, "no socket interface found|NET/Socket : no interface found|NET/IB : No IP interface found"),
    proves(InterfaceNotFound, "verify NCCL_OOB_NET_IFNAME"),
    // A peer's address is not valid: the ranks differ in their network plugin or settings, or the id is bad.
    leaves(&[WrongLibraryLoaded, BadConfigOverride, StaleRendezvous], "neither AF_INET(2) nor AF_INET6"),
    proves(InterfaceNotFound, "Socket creation failed + Address family not supported"),
    suggests(InterfaceNotFound, "No usable listening interface found").unless(&["No interface found in the same subnet as remote address"]),
    suggests(WrongInterface, "No interface found in the same subnet as remote address"),
    proves(HostnameUnresolvable, "error encountered when getting address info"),
    proves(WrongInterface, "Connect to + $bridge ~ $silence").unless(&["retrying ~~ Init COMPLETE"]),
    suggests(WrongInterface, "Connect to + $bridge ~ failed|returned").unless(&["retrying ~~ Init COMPLETE"]),
    suggests(WrongInterface, "Connect to + 172.17.0|172.18.0 ~ $silence"),
    suggests(WrongInterface, "Connect to 127.0.0.1 ~ failed|returned").with(&["NCCL_SOCKET_IFNAME set + to lo|by environment to lo"]).with(&["nNodes 2|nNodes 3|nNodes 4|nNodes 8"]),
    suggests(WrongInterface, "NET/Socket : Using|Bootstrap : Using ~ $virtual").with(NO_CONNECTION),
    leaves(UNREACHABLE, "socketStartConnect|socketPollConnect|Net : Connect to|NCCL WARN Connect to|SocketPollConnect to|SocketStartConnect ~ $silence|exceeded timeouts").survivable(),
    leaves(UNREACHABLE, "Call to connect failed|Call to connect returned + $silence").survivable(),
    leaves(&[Firewall, PeerDied], "Call to recv|Call to send ~ Connection timed out|No route to host"),
    suggests(StaleRendezvous, TURNED_AWAY).after(AN_ATTEMPT_FAILED).unless(&["retrying ~~ Init COMPLETE"]),
    follows(REFUSED, TURNED_AWAY).unless(&["retrying ~~ Init COMPLETE"]).survivable(),
    proves(PortInUse, "Call to bind failed + Address already in use").with(&["NCCL_COMM_ID"]),
    leaves(&[PortInUse, OpenFileLimit], "Call to bind failed + Address already in use"),
    leaves(&[WrongInterface, CollectiveMismatch, WrongLibraryLoaded, StaleRendezvous], "socketFinalizeAccept ~ wrong type|wrong magic").survivable(),
    follows(&[PeerDied], "Connection closed by remote peer|remote process exited or there was a network error|remote process exiting prematurely"),
    follows(&[PeerDied], "Call to recv|Call to send|Call to write ~ $hangup"),

    // The program and its settings.
    proves(CollectiveMismatch, "message truncated : receiving|collective mismatch error|Mismatched collective detected"),
    proves(WrongLibraryLoaded, "Mismatched NCCL version|NCCL version mismatch with remote peer"),
    leaves(&[CollectiveMismatch, WrongLibraryLoaded], "Message truncated : received + $digit"),
    proves(CollectiveMismatch, "mismatch in rank count from procs|mismatch in info from procs|ranks has already checked in"),
    leaves(&[ApplicationError, BadConfigOverride], "NCCL WARN Invalid rank requested"),
    suggests(ApplicationError, "NCCL WARN ~ invalid root|invalid reduction operation|is not a valid pointer|argument is NULL|Trying to send to self without a matching"),
    suggests(ApplicationError, "Attempt to use communicator before the previous operation|ncclGroupEnd: not in a group call|Trying to recv to self without a matching|nonblocking communicators are not allowed in the same group|argument not initialized via NCCL_CONFIG_INITIALIZER"),
    leaves(&[RdmaPortDown, BadConfigOverride], "Detected mixed local Net device counts"),
    leaves(&[BadConfigOverride, NamespaceIsolation], "No transport found for rank|Could not find any local path from gpu"),
    proves(BadConfigOverride, "XML Import Channel|XML Graph has wrong version|XML Topology has wrong version|XML Parse error|XML Parse : Unexpected|XML Parse : expected|XML Parse : unterminated"),
    proves(BadConfigOverride, "Could not force merge NICs|no algorithm/protocol available|Unrecognized element token|Unrecognized prefix token|Invalid NCCL_COMM_ID"),
    suggests(BadConfigOverride, "NCCL_GRAPH_FILE set by environment").with(FAILED).unless(NO_CONNECTION),
    suggests(BadConfigOverride, "NCCL_TOPO_FILE set by environment").with(&["NCCL WARN Could not find|NCCL WARN Attribute|NCCL WARN No path|could not find rank|Failed to find reverse path|NCCL WARN Could not open XML"]).with(FAILED),
    suggests(BadConfigOverride, "Error: network ~ not found"),
    suggests(BadConfigOverride, "Failed to initialize any NET plugin").with(&["NCCL_NET set|NCCL_NET=|NCCL_NET_PLUGIN"]),
    leaves(&[BadConfigOverride, InterfaceNotFound, RdmaAccessDenied], "Failed to initialize any NET plugin"),
    harmless("No plugin found|Failed to find ncclNetPlugin|Failed to find ncclCollNetPlugin|Could not find: libnccl-|Plugin load returned|Plugin load (libnccl", "Plugins are optional, and NCCL uses its own code."),

    // The peer that closes is then often the rank's own proxy thread.
    follows(&[ShmTooSmall, GpuOutOfMemory, MemlockLimit, OpenFileLimit, PeerDied], "Failed to execute operation|Socket recv failed while polling|Error encountered progressing operation"),
    follows(&[], "NCCL INFO group.cc ~ [Async thread]").unless(&["Abort COMPLETE"]),
    follows(&[ShmTooSmall, WrongInterface, MemlockLimit, Firewall, PeerDied], "ncclSystemError|unhandled system error").unless(DETAILED),
    follows(&[DriverTooOld, GpuOutOfMemory, P2pRefused, CumemHostBroken, FabricManager], "ncclUnhandledCudaError|unhandled cuda error").unless(DETAILED),
    follows(&[DuplicateGpu, ApplicationError, BadConfigOverride], "ncclInvalidUsage|invalid usage, NCCL|invalid usage (run with").unless(DETAILED),
    follows(&[InterfaceNotFound, WrongInterface, WrongLibraryLoaded, BadConfigOverride], "ncclInternalError|internal error, NCCL|internal error - please report").unless(DETAILED),
    follows(&[], "ncclSystemError|ncclUnhandledCudaError|ncclRemoteError|ncclInternalError|ncclInvalidUsage|ncclInvalidArgument|unhandled system error|unhandled cuda error|NCCL error in|Failed, NCCL error|NCCL error: invalid|NCCL error: internal|NCCL Error 1|NCCL Error 2|NCCL Error 3|NCCL Error 5|Test NCCL failure|NCCL communicator was aborted"),
    follows(&[], "NCCL WARN + !Failed to open libibverbs|Failed to open libmlx5|NET/IB|NET/OFI|NET/Plugin|[Service thread] Accept failed|Could not find real path|Could not open XML|P2P is disabled|Could not enable P2P|NCCL_|Ignoring|Could not find a path for pattern|No NVML|Call to ibv_open_device|Call to ibv_set_ece|Call to ibv_query_ece|Failed to open libnvidia|Failed to find ncclNet|TUNER|PROFILER").survivable(),
    harmless("please report this issue to the NCCL developers", "NCCL also calls failures of resources and of the network internal."),
];
