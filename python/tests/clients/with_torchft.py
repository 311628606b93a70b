"""One of two replicas, each a job of its own. With a file named `crash`, replica 1 dies once."""

import os
import signal
import sys
from datetime import timedelta
from pathlib import Path

import common
import torch
import torchft
from torchft.checkpointing.pg_transport import PGTransport

replica, limit = int(sys.argv[1]), timedelta(seconds=60)
store = torch.distributed.TCPStore("localhost", int(os.environ["MASTER_PORT"]), is_master=True)
model = common.model()
group = torchft.ProcessGroupGloo(limit)
manager = torchft.Manager(
    group,
    model.load_state_dict,
    model.state_dict,
    min_replica_size=2,
    use_async_quorum=False,
    replica_id=str(replica),
    checkpoint_transport=PGTransport(group, limit, torch.device("cpu")),
)
optimizer = torchft.Optimizer(manager, torch.optim.SGD(model.parameters(), lr=1.0))
batches = common.batches(replica)
while manager.current_step() < 10:
    optimizer.zero_grad()
    model(batches[manager.current_step()]).square().mean().backward()
    if replica == 1 and manager.current_step() == 5 and Path("crash").exists():
        Path("crash").unlink()
        os.kill(os.getpid(), signal.SIGKILL)
    # torchft 0.2's own DDP fails an assertion after any error, whatever the backend.
    for work in [manager.allreduce(it.grad) for it in model.parameters()]:
        work.wait()
    optimizer.step()
torch.save(model.state_dict(), f"weights-{replica}.pt")
manager.shutdown()
