"""Each way to train in parallel ends with the weights of one process that sees every rank's data.

A test of something that the PyTorch in use lacks is not defined.
"""

import copy
import shutil
import tempfile

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as checkpoint
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks, powerSGD_hook
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import parallel
from torch.nn.parallel import DistributedDataParallel

STEPS, ROWS, WIDTH = 4, 8, 48


def network():
    torch.manual_seed(0)
    return nn.Sequential(*(it for _ in range(4) for it in (nn.Linear(WIDTH, WIDTH), nn.Tanh())))


def batch(step, *ranks):
    generators = [torch.Generator().manual_seed(100 * step + rank) for rank in ranks]
    rows = [torch.randn(ROWS, WIDTH, generator=it, device="cpu") for it in generators]
    return torch.cat(rows).to(torch.empty(0).device)


def loss(output, target):
    return (output - target).square().mean()


def train(model, *ranks, steps=range(STEPS), feed=lambda rows: rows):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.5, foreach=False)
    for step in steps:
        optimizer.zero_grad()
        loss(model(feed(rows := batch(step, *ranks))), rows).backward()
        optimizer.step()
    return model


def weights(model):
    return [it.full_tensor() if hasattr(it, "full_tensor") else it for it in model.parameters()]


def assert_alike(model, reference, tolerance=1e-5):
    torch.testing.assert_close(weights(model), weights(reference), rtol=0, atol=tolerance)


@pytest.fixture
def reference(size):
    trained = train(network(), *range(size))
    # Or the comparisons would prove nothing.
    assert (trained[0].weight - network()[0].weight).abs().max() > 1e-3
    return trained


@pytest.fixture
def mesh(device, size):
    return init_device_mesh(device.type, (size,))


@pytest.mark.parametrize("views", [False, True])
def test_ddp(rank, reference, views):
    model = network()
    model[0].weight.data += rank
    model = DistributedDataParallel(model, bucket_cap_mb=0.01, gradient_as_bucket_view=views)
    assert_alike(train(model, rank), reference)


@pytest.mark.parametrize(
    ("hook", "tolerance"),
    [(default_hooks.allreduce_hook, 1e-5), (default_hooks.fp16_compress_hook, 1e-4)],
)
def test_ddp_with_a_hook(rank, reference, hook, tolerance):
    model = DistributedDataParallel(network(), bucket_cap_mb=0.01)
    model.register_comm_hook(None, hook)
    assert_alike(train(model, rank), reference, tolerance)


def test_ddp_with_a_hook_that_waits_in_its_callbacks(rank, reference):
    # At the matrices' own rank, PowerSGD loses nothing.
    model = DistributedDataParallel(network())
    state = powerSGD_hook.PowerSGDState(None, WIDTH, 2, 0.1, orthogonalization_epsilon=1e-12)
    model.register_comm_hook(state, powerSGD_hook.powerSGD_hook)
    assert_alike(train(model, rank), reference, 1e-4)


class Branches(nn.Module):
    """Rows whose first number is large take a branch of their own, and one branch takes none."""

    def __init__(self):
        super().__init__()
        self.common, self.rare, self.never = network(), network(), network()

    def forward(self, rows):
        output, chosen = self.common(rows), rows[:, :1] > 1.5
        return output + chosen * self.rare(rows) if chosen.any() else output


def test_ddp_with_parameters_that_some_ranks_do_not_use(rank, size):
    uses = {(batch(s, r)[:, 0] > 1.5).any().item() for s in range(STEPS) for r in range(size)}
    assert uses == {False, True}
    model = DistributedDataParallel(Branches(), find_unused_parameters=True)
    assert_alike(train(model, rank), train(Branches(), *range(size)))


def test_ddp_with_sparse_gradients(rank, size):
    def feed(rows):
        return rows[:, 0].abs().mul(9).long()

    model = nn.Sequential(*network()[:2])
    model.insert(0, nn.Embedding(64, WIDTH, sparse=True))
    reference = train(copy.deepcopy(model), *range(size), feed=feed)
    assert_alike(train(DistributedDataParallel(model), rank, feed=feed), reference)


def test_tensor_parallelism(mesh):
    plan = {"0": parallel.ColwiseParallel(), "2": parallel.RowwiseParallel()}
    assert_alike(train(parallel.parallelize_module(network(), mesh, plan), 0), train(network(), 0))


def test_compiled_ddp_and_collectives(rank, size, reference):
    from torch.distributed._functional_collectives import all_reduce

    model = torch.compile(DistributedDataParallel(network()), backend="aot_eager")
    assert_alike(train(model, rank), reference)
    total = torch.compile(
        lambda it: all_reduce(it + 1, "sum", list(range(size))) * 2, fullgraph=True
    )
    assert (total(torch.ones(100)) == 4 * size).all()


def sharded(mesh):
    from torch.distributed._composable.fsdp import fully_shard

    model = network()
    for layer in model[::2]:
        fully_shard(layer, mesh=mesh)
    return fully_shard(model, mesh=mesh)


@pytest.fixture
def folder(rank):
    dist.broadcast_object_list(path := [tempfile.mkdtemp() if rank == 0 else None])
    yield path[0]
    dist.barrier()
    if rank == 0:
        shutil.rmtree(path[0])


def test_a_checkpoint_of_ddp(rank, reference, folder):
    first = train(DistributedDataParallel(network()), rank, steps=range(2))
    checkpoint.save(first.state_dict(), checkpoint_id=folder)
    second = DistributedDataParallel(network())
    checkpoint.load(second.state_dict(), checkpoint_id=folder)
    assert_alike(train(second, rank, steps=range(2, STEPS)), reference)


if torch.__version__ >= (2, 6):

    def test_fsdp2(rank, reference, mesh):
        assert_alike(train(sharded(mesh), rank), reference)

    def test_a_sharded_checkpoint_that_is_saved_in_the_background(rank, reference, mesh, folder):
        first = train(sharded(mesh), rank, steps=range(2))
        checkpoint.async_save(first.state_dict(), checkpoint_id=folder).result()
        second = sharded(mesh)
        checkpoint.load(second.state_dict(), checkpoint_id=folder)
        assert_alike(train(second, rank, steps=range(2, STEPS)), reference)

    def test_a_1f1b_pipeline(rank, size, device):
        from torch.distributed.pipelining import PipelineStage, Schedule1F1B

        own = slice(2 * (4 * rank // size), 2 * (4 * (rank + 1) // size))
        layers = network()[own]
        schedule = Schedule1F1B(PipelineStage(layers, rank, size, device), 4, loss)
        optimizer = torch.optim.SGD(layers.parameters(), lr=0.5)
        for rows in (batch(step, 0) for step in range(STEPS)):
            optimizer.zero_grad()
            schedule.step(*[rows][: rank == 0], target=rows if rank == size - 1 else None)
            optimizer.step()
        assert_alike(layers, train(network(), 0)[own])
