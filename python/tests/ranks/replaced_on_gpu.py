"""Four processes. The third dies while the others' streams wait for it, and a fourth joins."""

import os
import sys
import time
from datetime import timedelta

import byway.torch._groups
import pytest
import torch
import torch.distributed as dist

own, store = int(sys.argv[1]), dist.FileStore("store", -1)
limit = timedelta(seconds=120)
alone, handle = byway.torch._groups.reconfigurable("byway", 0, 1, limit, None)
store.set(str(own), handle)
weights = torch.full((1 << 20,), float(own), device="cuda")


def form(processes):
    group = alone._formed([store.get(str(it)).decode() for it in processes], limit)
    for count in (8, len(weights)):
        group.allreduce([total := weights[:count].clone()]).wait()
        assert (total == sum(processes)).all()
    return group


if own < 3:
    group = form([0, 1, 2])
    if own == 2:
        store.wait(["waiting-0", "waiting-1"])
        os.kill(os.getpid(), 9)
    work = group.allreduce([weights.clone()])
    work.wait()
    time.sleep(0.5)
    assert not torch.cuda.current_stream().query()
    store.set(f"waiting-{own}", "")
    torch.cuda.synchronize()
    with pytest.raises(dist.DistBackendError, match="rank 2"):
        group.allreduce([weights.clone()]).wait()
    group.abort()
form([3, 1, 0]).barrier().wait()
print("done")
