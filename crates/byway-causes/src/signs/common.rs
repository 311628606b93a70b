//! The wordings of CUDA, libibverbs, the kernel and the schedulers, and those that libraries share.

use super::{Sign, follows, harmless, leaves, proves, suggests};
use crate::Cause::{self, *};
use crate::Library;

/// Phrases that several wordings use, by the name that follows `$`.
#[rustfmt::skip]
pub const GROUPS: &[(&str, &str)] = &[
    // What a container engine or libvirt gives every host, and addresses that are never routed.
    ("bridge", "172.17.0.1|172.18.0.1|172.19.0.1|172.20.0.1|192.168.122.1|10.88.0.1|169.254|fe80"),
    ("virtual", "docker0|docker_gwbridge|veth|virbr0|virbr1|cni0|flannel|lxcbr0|lxdbr0|podman0|kube-ipvs0|nodelocaldns|tunl0|usb0|idrac"),
    ("silence", "Connection timed out|No route to host|Network is unreachable|Operation timed out"),
    ("hangup", "Connection reset by peer|Broken pipe|Connection reset by remote peer"),
    ("verbs", "ibv_reg_mr|ibv_create_cq|ibv_create_qp|ibv_create_srq|ibv_exp_reg_mr|ibv_exp_create_qp|mlx5dv_devx_umem_reg|mlx5dv_create_qp"),
    ("unsupported", "Operation not supported|Function not implemented|Protocol not supported"),
    ("denied", "Permission denied|Operation not permitted"),
    ("nameless", "Name or service not known|Temporary failure in name resolution|No address associated with hostname|nodename nor servname"),
    ("no_peer", "peer access is not supported|peer mapping resources exhausted|CUDA_ERROR_PEER_ACCESS_UNSUPPORTED|cudaErrorPeerAccessUnsupported"),
];

/// Words by which a log is known to come from a library, or from some parallel job.
#[rustfmt::skip]
pub const FAMILIAR: &[(Option<Library>, &str)] = &[
    (Some(Library::Nccl), "NCCL + INFO|WARN|version|error|failure|DEBUG|test|backend|communicator|timeout|operation|SOCKET|IB"),
    (Some(Library::Nccl), "ProcessGroupNCCL|libnccl|Avg bus bandwidth|backend nccl|ncclComm"),
    (Some(Library::Nvshmem), "NVSHMEM"),
    (Some(Library::TensorPipe), "TensorPipe|init_rpc"),
    (Some(Library::OpenMpi), "Open MPI|mpirun|mpiexec|prterun|orterun|btl_tcp|btl_openib|btl_vader|btl_sm|pml_ucx|mca_base|MPI_Init|mpi4py"),
    (Some(Library::Ucx), "UCX + ERROR|WARN|INFO|DIAG|DEBUG|TLS|NET|version"),
    (Some(Library::Ucx), "libucs|libuct|libucp|ucx_perftest|Data layout: (automatic)|ucx_info|pml_ucx"),
    (Some(Library::Gloo), "[Gloo] Rank|gloo/transport|ProcessGroupGloo|backend gloo|gloo backend|GLOO_SOCKET|Gloo connect|libgloo"),
    (Some(Library::PyTorch), "[c10d]|The client socket|The server socket|distributed/c10d|distributed_c10d|torchrun|torch.distributed|torch/multiprocessing|TCPStore|PyTorch|torchelastic"),
    (None, "rank 0 of|rank 1 of|[rank0]|local rank|world size|slurmstepd|srun: error|srun: job|MPI test|all_reduce|CUDA error|cuda:0|libcuda|libibverbs|ibv_reg|OSU MPI|train_loss|:::MLLOG"),
    (None, "epoch|step|iteration ~ loss"),
];

/// Words that show a job doing its work.
pub const SUCCESS: &str = "Out of bounds values : 0|Avg bus bandwidth|Init COMPLETE|Destroy COMPLETE|Avg Latency|\
    Latency (us)|Bandwidth (MB/s)|Final:|successfully|succeeded|success!|passed|finished|completed|\
    done|loss|epoch|iteration|hello|received message|is right|is correct|result is|result ok|elapsed time|\
    nvshmem_finalize|startup complete|all_reduce ok|allreduce ok|verified";

/// Words that show a job to have reached its end, after which ranks may complain as they part.
pub const FINISHED: &str = "training complete|training finished|finished training|run complete|\
    job complete|exit code 0|exit status 0|exited with 0|Avg bus bandwidth|run_stop|\
    successfully finished|finished successfully|completed successfully|all tests passed";

pub(super) const UNREACHABLE: &[Cause] = &[Firewall, WrongInterface];
pub(super) const REFUSED: &[Cause] = &[PeerDied, WrongInterface, Firewall];
pub(super) const STALLED: &[Cause] = &[CollectiveMismatch, P2pSilentFailure, PeerDied, Firewall];
pub(super) const NEVER_MET: &[Cause] = &[PeerDied, Firewall, WrongInterface, HostnameLoopback];
pub(super) const NO_ANSWER: &[Cause] = &[RoceGidIndex, RdmaPathUnreachable, RdmaPortDown, PeerDied];
pub(super) const UNREGISTERED: &[Cause] = &[PeermemMissing, Bar1TooSmall];

const LIBRARY_FAILED: &[&str] = &["NCCL WARN|NCCL error|NCCL failure|non-zero status|UCX ERROR"];

#[rustfmt::skip]
pub(super) const SIGNS: &[Sign] = &[
    proves(OpenFileLimit, "Too many open files|EMFILE: too many"),
    proves(ShmTooSmall, "/dev/shm|shm_open|posix_fallocate|shared memory segment ~ No space left on device"),
    proves(ShmTooSmall, "No space left on device + /dev/shm"),
    suggests(ShmTooSmall, "Signal 7 (SIGBUS)|exitcode: -7|signal SIGBUS|signal 7 (Bus error|Signal: Bus error|Bus error (core dumped)|Fatal Python error: Bus error|Bus error: nonexistent physical address|return code = -7"),

    proves(MemlockLimit, "$verbs ~ Cannot allocate memory").unless(&["UCX ERROR|UCX WARN|UCX DIAG"]),
    suggests(MemlockLimit, "RLIMIT_MEMLOCK is").survivable(),
    proves(VerbsFeatureMissing, "ibv_create_srq|ibv_create_qp|ibv_create_cq ~ $unsupported").survivable(),
    proves(RdmaAccessDenied, "ibv_open_device|/dev/infiniband/uverbs ~ $denied").survivable(),
    proves(RoceGidIndex, "ibv_modify_qp|ibv_create_ah ~ No such device|No data available|Cannot assign requested address"),
    suggests(RdmaAccessDenied, "/dev/infiniband/uverbs ~ No such file").survivable(),
    harmless("libibverbs: Warning + couldn't load driver|no userspace device-specific driver|couldn't open config directory", "It matters only if RDMA was expected, and then as a loss of speed."),

    proves(DriverTooOld, "CUDA driver version is insufficient|cudaErrorInsufficientDriver|NVIDIA driver on your system is too old|API call is not supported in the installed CUDA driver|cudaErrorCallRequiresNewerDriver"),
    proves(DriverTooOld, "PTX was compiled with an unsupported toolchain|CUDA_ERROR_UNSUPPORTED_PTX_VERSION|please update your driver to a newer version"),
    suggests(DriverTooOld, "CUDA driver is a stub library"),
    leaves(&[NvmlUnavailable, DriverTooOld], "system has unsupported display driver|forward compatibility was attempted on non supported|CUDA_ERROR_SYSTEM_DRIVER_MISMATCH"),
    proves(NvmlUnavailable, "Driver/library version mismatch|NVML_ERROR_LIB_RM_VERSION_MISMATCH|NVMLError_LibRmVersionMismatch"),
    suggests(NvmlUnavailable, "Failed to initialize NVML|NVML Shared Library Not Found").survivable(),
    proves(FabricManager, "system not yet initialized|CUDA_ERROR_SYSTEM_NOT_READY|cudaErrorSystemNotReady|Cuda failure 802|CUDA error 802"),
    proves(P2pRefused, "$no_peer").unless(&["transport/shm.cc ~ Cuda failure", "Could not enable P2P ~ $no_peer"]),
    proves(GpuOutOfMemory, "CUDA error: out of memory|CUDA_ERROR_OUT_OF_MEMORY|cudaErrorMemoryAllocation|CUDA failed with out of memory"),
    proves(GpuOutOfMemory, "CUDA out of memory + Tried to allocate").survivable(),
    proves(CudaIpcUnexportable, "cudaIpcGetMemHandle|cuIpcGetMemHandle ~ invalid argument|invalid device context|CUDA_ERROR_INVALID_VALUE|CUDA_ERROR_INVALID_CONTEXT").unless(WSL),
    suggests(WslLimits, "microsoft-standard-WSL|/usr/lib/wsl|/dev/dxg").with(&["Cuda failure|CUDA error + 999|unknown error|801|operation not supported|invalid argument|invalid resource handle"]).with(LIBRARY_FAILED),
    leaves(&[], "an illegal memory access was encountered|device-side assert triggered|unspecified launch failure|uncorrectable ECC error|uncorrectable NVLink error|invalid device ordinal|no kernel image is available"),

    proves(PtraceDenied, "pidfd_getfd|process_vm_readv|process_vm_writev ~ Operation not permitted"),
    suggests(HostnameUnresolvable, "socket.gaierror|Could not resolve hostname|getaddrinfo ~ $nameless").survivable(),

    suggests(PeerDied, "oom-kill event|oom_kill event|Out of memory: Killed process|OOMKilled|Memory cgroup out of memory"),
    suggests(PeerDied, "Signal 9 (SIGKILL)|failed (exitcode: -9|terminated with signal SIGKILL|exited on signal 9|return code = -9|died with <Signals.SIGKILL|EXIT CODE: 9|Killed (signal 9)"),
    suggests(PeerDied, "srun: error ~ Out Of Memory"),
    follows(&[PeerDied], "srun: error ~ Killed|Exited with exit code 137"),
    follows(STALLED, "DUE TO TIME LIMIT"),
    follows(&[], "srun: error ~ Exited with exit code|Aborted|Segmentation fault|Terminated"),
    follows(&[], "Traceback (most recent call last)").unless(&[FINISHED, "Exception ignored|Logging error"]),
    follows(&[], "RuntimeError:|Exception raised from|Assertion failed|Assertion failure").survivable(),
    follows(&[], "Segmentation fault|terminate called|Aborted (core dumped)|Fatal Python error|BAD TERMINATION OF ONE"),
];

pub(super) const WSL: &[&str] = &["microsoft-standard-WSL|/usr/lib/wsl|/dev/dxg"];
