"""Training with PyTorch's pipeline schedules, a stage on each rank."""

import time

import planted
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.pipelining import PipelineStage, Schedule1F1B, ScheduleGPipe

dist.init_process_group("byway")
rank, size = dist.get_rank(), dist.get_world_size()
step = 0


class Stage(nn.Linear):
    def forward(self, batch: torch.Tensor) -> torch.Tensor:
        planted.load_batch(step)
        time.sleep(0.4 if planted.VARIANT == "long" and step >= 3 else 0)
        return super().forward(batch)


stage = PipelineStage(Stage(16, 16), rank, size, torch.device("cpu"))
kind = Schedule1F1B if planted.VARIANT == "1f1b" else ScheduleGPipe
schedule = kind(stage, n_microbatches=4, loss_fn=nn.functional.mse_loss)

for step in planted.steps():  # noqa: B007
    inputs = [torch.randn(8, 16)] if rank == 0 else []
    schedule.step(*inputs, target=torch.randn(8, 16) if rank == size - 1 else None)
    if planted.VARIANT == "loss":
        dist.broadcast(torch.ones(1), size - 1)
