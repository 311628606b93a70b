"""Starts and ends TensorPipe's RPC again and again in one process, as a test suite does.

byway run -n 2 --replace tensorpipe python examples/torch_rpc_restarts.py /shared/folder
"""

import os
import sys

import torch
from torch.distributed import rpc

rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
for start in range(3):
    options = rpc.TensorPipeRpcBackendOptions(init_method=f"file://{sys.argv[1]}/start-{start}")
    rpc.init_rpc(f"worker{rank}", rank=rank, world_size=size, rpc_backend_options=options)
    total = rpc.rpc_sync((rank + 1) % size, torch.sum, args=(torch.full((1 << 20,), start),))
    rpc.shutdown()
    if rank == 0:
        print(f"start {start}: the next worker added up {total}", flush=True)
