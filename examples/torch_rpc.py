"""A program that is written for TensorPipe, and never mentions another library. Every worker hands
a tensor to the first, which adds it up.

mpirun -n 2 byway run --replace tensorpipe python examples/torch_rpc.py /shared/folder/rendezvous
"""

import os
import sys

import torch
from torch.distributed import rpc


def add_up(tensor: torch.Tensor, sender: int) -> float:
    print(f"{tensor.numel()} numbers came from worker {sender}, on {tensor.device}", flush=True)
    return float(tensor.sum())


def main() -> None:
    rank, size = (int(os.environ[f"OMPI_COMM_WORLD_{it}"]) for it in ("RANK", "SIZE"))
    options = rpc.TensorPipeRpcBackendOptions(init_method=f"file://{sys.argv[1]}", rpc_timeout=60)
    device = "cuda:0" if torch.cuda.is_available() else "cpu"
    if device != "cpu":
        options.set_device_map("worker0", {0: 0})
    rpc.init_rpc(f"worker{rank}", rpc.BackendType.TENSORPIPE, rank, size, options)
    total = rpc.rpc_sync("worker0", add_up, args=(torch.ones(rank, device=device), rank))
    print(f"worker {rank} was told {total:g}", flush=True)
    rpc.shutdown()


if __name__ == "__main__":
    main()
