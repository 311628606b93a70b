"""vLLM's own binding of NCCL, set up over a Gloo group as its workers do."""

import common
import torch
import torch.distributed as dist
from vllm.distributed.device_communicators.pynccl import PyNcclCommunicator
from vllm.utils.torch_utils import current_stream

dist.init_process_group("gloo")
rank = dist.get_rank()
nccl = PyNcclCommunicator(dist.group.WORLD, device=0)
assert not nccl.disabled, "vLLM could not load the library"
torch.manual_seed(rank)
results = []


def new(rows, dtype):
    return torch.randn(rows, 512).to(nccl.device, dtype)


for dtype in (torch.float32, torch.float16, torch.bfloat16):
    sizes = [3, 5]
    summed = nccl.all_reduce(new(1024, dtype))
    nccl.all_gather(gathered := new(8, dtype), new(4, dtype))
    nccl.all_gatherv(gathered_unevenly := new(8, dtype), new(sizes[rank], dtype), sizes)
    nccl.reduce_scatter(scattered := new(4, dtype), new(8, dtype))
    nccl.reduce_scatterv(scattered_unevenly := new(sizes[rank], dtype), new(8, dtype), sizes)
    nccl.broadcast(shared := new(4, dtype), src=1)
    (nccl.recv if rank else nccl.send)(passed := new(4, dtype), 1 - rank)
    sent, swapped = new(4, dtype), new(4, dtype)
    nccl.group_start()
    nccl.send(sent, 1 - rank)
    nccl.recv(swapped, 1 - rank)
    nccl.group_end()
    results += [summed, gathered, gathered_unevenly, scattered, scattered_unevenly]
    results += [shared, passed, swapped]

# A step of decoding with tensor parallelism, which vLLM replays from a graph.
weights = [new(512, torch.float32) / 50 for _ in range(4)]
tokens = new(4, torch.float32)


def decode():
    hidden = tokens
    for weight in weights:
        hidden = nccl.all_reduce(hidden @ weight).tanh()
    return hidden


decode()
with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), stream=current_stream()):
    output = decode()
for _ in range(common.STEPS):
    tokens.copy_(new(4, torch.float32))
    graph.replay()
    results.append(output.clone())
    common.stepped(rank)
common.finish(rank, [it.float() for it in results])
del graph
dist.barrier()
nccl.destroy()
dist.destroy_process_group()
