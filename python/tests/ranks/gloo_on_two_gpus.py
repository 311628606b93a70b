"""In Gloo's place, each rank has tensors on two GPUs, which testbed/torch-cuda gives PyTorch."""

import ctypes
import os

STAND_IN = ctypes.CDLL(os.environ["TESTBED_TORCH_CUDA"])
STAND_IN.park.restype = ctypes.POINTER(ctypes.c_uint32)

import pytest  # noqa: E402
import torch  # noqa: E402
import torch.distributed as dist  # noqa: E402

torch.cuda._lazy_init = lambda: None
torch.cuda.get_device_capability = lambda device: (9, 0)
RANK = int(os.environ["RANK"])
STORE = dist.TCPStore(os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]), 2, RANK == 0)
# The group's first call is on OWN.
OWN, OTHER = RANK, 1 - RANK


def on(gpu, value, count=1000):
    return torch.full((count,), float(value)).to(f"cuda:{gpu}")


def values(*tensors):
    return [it.cpu().unique().item() for it in tensors]


@pytest.fixture(scope="module", autouse=True)
def group():
    dist.init_process_group("gloo", store=STORE, rank=RANK, world_size=2)
    dist.all_reduce(first := on(OWN, 1))
    assert values(first) == [2]
    yield dist.group.WORLD
    dist.destroy_process_group()


@pytest.mark.parametrize("gpu", [OTHER, 0], ids=["on both ranks", "on one rank"])
def test_collectives(gpu):
    dist.all_reduce(summed := on(gpu, RANK + 1))
    dist.broadcast(shared := on(gpu, RANK + 1), 1)
    dist.all_gather(gathered := [on(gpu, 0), on(gpu, 0)], on(gpu, RANK + 1))
    dist.reduce_scatter(scattered := on(gpu, 0), [on(gpu, 1), on(gpu, 2)])
    dist.all_to_all_single(swapped := on(gpu, 0), on(gpu, RANK + 1))
    assert values(summed, shared, *gathered, scattered) == [3, 2, 1, 2, 2 * RANK + 2]
    assert swapped.cpu().tolist() == [1] * 500 + [2] * 500


def test_one_call_with_tensors_on_both(group):
    def both():
        return [on(OTHER, 2 * RANK + 1), on(OWN, 2 * RANK + 2)]

    backend = group._get_backend(torch.device("cpu"))
    backend.allreduce(summed := both()).wait()
    backend.broadcast(shared := both()).wait()
    backend.allgather(lists := [both() + both(), both() + both()], both()).wait()
    assert values(*summed, *shared, *lists[0], *lists[1]) == [10, 10, 1, 1, *[1, 2, 3, 4] * 2]


@pytest.mark.parametrize("by_future", [False, True])
def test_a_call_follows_its_input_and_holds_up_nothing_until_it_is_waited_for(by_future):
    tensor, late, unrelated = on(OTHER, 0), on(OTHER, RANK + 1), on(OTHER, 7)
    gate = STAND_IN.park(OTHER) if RANK == 1 else None
    tensor.copy_(late)
    work = dist.all_reduce(tensor, async_op=True)
    if RANK == 0:
        assert values(unrelated) == [7] and not work.is_completed()
    (work.get_future() if by_future else work).wait()
    result = tensor.clone()
    STORE.set(f"{by_future} {RANK}", "waited")
    if gate:
        STORE.wait([f"{by_future} 0"])
        gate[0] = 1
    assert values(result) == [3]


def test_a_barrier_does_not_wait_for_the_current_stream():
    gate = STAND_IN.park(OWN)
    dist.barrier(device_ids=[OWN])
    dist.monitored_barrier()
    gate[0] = 1


def test_what_gloo_cannot_do_either_is_refused():
    with pytest.raises(RuntimeError, match=f"both cuda:{OTHER} and cpu"):
        dist.all_gather([torch.empty(1000), torch.empty(1000)], on(OTHER, 0))
    with pytest.raises(RuntimeError, match="GPU"):
        dist.send(on(OTHER, 0), 1 - RANK)
