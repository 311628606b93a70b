"""A rank of a stock PyTorch job: `torch_rank.py gloo|nccl [MISTAKE]` or `rpc [OPTIONS_FILE]`.

It prints `sum is right`.
"""

import os
import resource
import runpy
import signal
import sys
import time
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist
from torch.distributed import rpc

PATIENCE = timedelta(seconds=float(os.environ.get("TESTBED_PATIENCE", "120")))


def call(rank: int, size: int, options_file: str) -> float:
    chosen = runpy.run_path(options_file)["options"] if options_file else {}
    options = rpc.TensorPipeRpcBackendOptions(rpc_timeout=PATIENCE.total_seconds(), **chosen)
    rpc.init_rpc(str(rank), rank=rank, world_size=size, rpc_backend_options=options)
    total = rpc.rpc_sync(str((rank + 1) % size), torch.sum, args=(torch.ones(size),))
    rpc.shutdown()
    return float(total)


def reduce(backend: str, rank: int, mistake: str) -> float:
    device = "cuda" if backend == "nccl" else "cpu"
    data = torch.ones(1 << 16, device=device)
    dist.init_process_group(backend, timeout=PATIENCE)
    hoard = []
    if mistake == "few-files":
        limit = len(list(Path("/proc/self/fd").iterdir())) + 4
        resource.setrlimit(resource.RLIMIT_NOFILE, (limit, limit))
        hoard = [dist.new_group() for _ in range(8)]
    if mistake == "full-gpu":
        free = torch.cuda.mem_get_info()[0]
        hoard = [torch.empty(free - (16 << 20), dtype=torch.uint8, device=device)]
    dist.all_reduce(data)
    total = float(data[0])
    if rank == 1 and mistake == "die":
        os.kill(os.getpid(), signal.SIGKILL)
    if rank == 1 and mistake == "dawdle":
        time.sleep(2 * PATIENCE.total_seconds())
    dist.all_reduce(data[:1000] if rank == 1 and mistake == "mismatch" else data)
    data.cpu()
    dist.destroy_process_group()
    hoard.clear()
    return total


def main(backend: str, detail: str = "") -> None:
    rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    total = call(rank, size, detail) if backend == "rpc" else reduce(backend, rank, detail)
    assert total == size
    print(f"rank {rank} of {size}: sum is right")


if __name__ == "__main__":
    main(*sys.argv[1:])
