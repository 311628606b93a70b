"""CUDA graphs as an inference server uses them, on either backend. These need a real GPU."""

import pytest
import torch
import torch.distributed as dist


def data(step, rank, *shape):
    """Small whole numbers, so that every order of summing gives the same."""
    generator = torch.Generator().manual_seed(100 * step + rank)
    return torch.randint(-2, 3, shape, generator=generator, device="cpu").float().cuda()


def captured(work, pool=None):
    """The graph and the work's outputs. As PyTorch asks, the work first runs on a side stream."""
    side, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        work()
    torch.cuda.synchronize()
    with torch.cuda.graph(graph, pool=pool):
        return graph, work()


@pytest.mark.parametrize("count", [3, 300_001])
def test_every_call_in_one_graph(rank, size, count):
    blocks = torch.zeros(size, count)

    def work():
        dist.all_reduce(total := blocks.clone())
        dist.all_reduce(greatest := blocks.clone(), dist.ReduceOp.MAX, async_op=True).wait()
        dist.broadcast(lasts := blocks.clone(), size - 1)
        dist.all_gather_into_tensor(gathered := torch.empty_like(blocks), blocks[:1])
        dist.reduce_scatter_tensor(share := torch.empty(1, count), blocks)
        dist.all_to_all_single(dealt := torch.empty_like(blocks), blocks)
        send = dist.P2POp(dist.isend, blocks, (rank + 1) % size)
        receive = dist.P2POp(dist.irecv, passed := torch.empty_like(blocks), (rank - 1) % size)
        for request in dist.batch_isend_irecv([send, receive]):
            request.wait()
        return [total, greatest, lasts, gathered, share[0], dealt, passed]

    graph, outputs = captured(work)
    for step in range(8):
        every = torch.stack([data(step, other, size, count) for other in range(size)])
        blocks.copy_(every[rank])
        found = work() if step % 3 == 2 else graph.replay() or outputs
        expected = [every.sum(0), every.amax(0), every[-1], every[:, 0], every.sum(0)[rank]]
        expected += [every[:, rank], every[rank - 1]]
        torch.testing.assert_close(found, expected, rtol=0, atol=0)


def test_a_sharded_model_with_a_graph_for_each_batch_size(rank, size):
    layers = [(data(at, 0, 16, 4 * size), data(at, 1, 4 * size, 16)) for at in range(3)]
    own, inputs = slice(4 * rank, 4 * rank + 4), torch.zeros(64, 16)

    def forward(rows, part):
        for up, down in layers:
            rows = (rows @ up[:, part]).relu() @ down[part]
            if part is own:
                dist.all_reduce(rows)
            rows = rows.remainder(5) - 2
        return rows

    pool = torch.cuda.graph_pool_handle()
    graphs = {n: captured(lambda n=n: forward(inputs[:n], own), pool) for n in (64, 8, 1)}
    pairs = []
    # Nothing waits in between. A size without a graph runs eagerly.
    for step, n in enumerate([1, 64, 8, 5, 1, 1, 33, 8] * 12):
        inputs.copy_(((torch.arange(1024) * (step + 1)) % 7 % 5 - 2).view(64, 16))
        if n in graphs:
            graphs[n][0].replay()
        found = graphs[n][1].clone() if n in graphs else forward(inputs[:n], own)
        pairs.append((found, forward(inputs[:n], slice(None))))
    assert all(torch.equal(*pair) for pair in pairs)
    assert len({pair[1].sum().item() for pair in pairs}) > 10
