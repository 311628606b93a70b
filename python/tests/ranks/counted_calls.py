"""Makes large calls that count how often they run. The argument is `own` or `agent`."""

import os
import sys

import numpy as np

if sys.argv[1] == "own":
    from byway import rpc
else:
    import byway.torch
    from torch.distributed import rpc

    byway.torch.replace_tensorpipe()

runs = []


def count(number, data):
    runs.append(number)
    return data


rank = int(os.environ["RANK"])
rpc.init_rpc(f"w{rank}", rank=rank, world_size=2)
for number in range(8 * (rank == 0)):
    data = np.random.default_rng(number).bytes(4 << 20)
    print(f"call {number}", flush=True)
    assert rpc.rpc_sync("w1", count, (number, data)) == data
rpc.shutdown()
assert runs == list(range(8 * rank))
