"""Trains with DDP on NCCL, and prints a digest of the weights. It knows nothing of byway."""

import hashlib
import sys

import torch
import torch.distributed as dist

dist.init_process_group("nccl", device_id=torch.device("cuda", 0))
torch.manual_seed(0)
layers = [torch.nn.Linear(1024, 1024), torch.nn.Tanh(), torch.nn.Linear(1024, 1024)]
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Sequential(*layers).cuda())
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
torch.manual_seed(1 + dist.get_rank())
for _ in range(int(sys.argv[1])):
    batch = torch.randn(32, 1024, device="cuda")
    optimizer.zero_grad()
    loss = (model(batch) - batch).square().mean()
    loss.backward()
    optimizer.step()
    dist.all_reduce(loss.detach())
weights = torch.cat([it.detach().flatten() for it in model.parameters()]).cpu().numpy()
print("weights", hashlib.sha256(weights).hexdigest(), flush=True)
dist.destroy_process_group()
