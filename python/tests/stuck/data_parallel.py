"""Training with DDP or FSDP2."""

import contextlib

import planted
import torch
import torch.distributed as dist
from torch import nn

dist.init_process_group("byway")
metrics, control = (dist.new_group(group_desc=name) for name in ("metrics", "control"))
model = nn.Sequential(nn.Linear(48, 48), nn.ReLU(), nn.Linear(48, 48))
if planted.VARIANT == "fsdp":
    from torch.distributed.fsdp import fully_shard

    mesh = dist.init_device_mesh("cpu", (dist.get_world_size(),))
    for module in (model[0], model[2], model):
        fully_shard(module, mesh=mesh)
else:
    model = nn.parallel.DistributedDataParallel(model)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)

for step in planted.steps():
    planted.load_batch(step)
    if planted.strikes(step, "branch"):
        dist.barrier(metrics)
    accumulates = planted.VARIANT == "accumulate" and step % 4 != 0
    with model.no_sync() if accumulates else contextlib.nullcontext():
        loss = model(torch.randn(8, 48)).square().mean()
        loss.backward()
    if not accumulates:
        optimizer.step()
        optimizer.zero_grad()
        for group in (control, metrics) if planted.strikes(step, "order") else (metrics, control):
            dist.all_reduce(loss.detach(), group=group)
