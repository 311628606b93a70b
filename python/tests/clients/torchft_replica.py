"""A replica under torchft's coordinator. It trains until there is a file named `stop`."""

import os
import sys
from datetime import timedelta
from pathlib import Path

import common
import torch
import torchft
from byway.torch.torchft import ProcessGroupByway
from torchft.checkpointing.pg_transport import PGTransport

replica, limit = int(sys.argv[1]), timedelta(seconds=60)
store = torch.distributed.TCPStore(
    os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]), is_master=True
)
model, group = common.model(), ProcessGroupByway(limit)
manager = torchft.Manager(
    group,
    model.load_state_dict,
    model.state_dict,
    min_replica_size=2,
    use_async_quorum=False,
    replica_id=str(replica),
    hostname=os.environ["MASTER_ADDR"],
    checkpoint_transport=PGTransport(group, limit, torch.device("cpu")),
)
optimizer = torchft.Optimizer(manager, torch.optim.SGD(model.parameters(), lr=0.1))
torch.manual_seed(os.getpid())
stops = False
while not stops:
    optimizer.zero_grad()
    (model(torch.randn(4, 512)) - 0.5).square().mean().backward()
    votes = torch.tensor([float(Path("stop").exists())])
    # torchft 0.2's own DDP fails an assertion after any error, whatever the backend.
    for work in [manager.allreduce(it) for it in [votes, *(it.grad for it in model.parameters())]]:
        work.wait()
    before = manager.current_step()
    optimizer.step()
    if manager.current_step() > before:
        Path(f"step-{replica}").write_text(f"{manager.current_step()} {manager.num_participants()}")
        stops = votes > 0
torch.nn.utils.parameters_to_vector(model.parameters()).detach().numpy().tofile(
    f"weights-{replica}"
)
manager.shutdown()
