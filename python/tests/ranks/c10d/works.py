"""Messages, futures, groups, and what is left to run unwatched."""

import gc
import threading
import time
import weakref
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist

LARGE = 1 << 20


def test_a_ring_in_one_batch(rank, size):
    after, before = (rank + 1) % size, (rank - 1) % size
    for count in (0, 3, LARGE):
        got = torch.zeros(2, count, 2)[..., 0]
        sends = [
            dist.P2POp(dist.isend, torch.full((count,), rank + n + 0.0), after) for n in (0, 9)
        ]
        receives = [dist.P2POp(dist.irecv, row, before) for row in got]
        for work in dist.batch_isend_irecv(sends + receives):
            work.wait()
        assert (got[0] == before).all() and (got[1] == before + 9).all()


def test_a_batch_meets_single_messages(rank):
    tensors = [torch.full((LARGE,), float(n * rank)) for n in (1, 2)]
    if rank == 0:
        for tensor in tensors:
            assert dist.recv(tensor, 1) == 1
        assert [tensor.mean().item() for tensor in tensors] == [1, 2]
    elif rank == 1:
        for work in dist.batch_isend_irecv([dist.P2POp(dist.isend, it, 0) for it in tensors]):
            work.wait()


def test_tags_are_matched_out_of_order_and_from_any_source(rank, size):
    if rank:
        works = [dist.isend(torch.full((LARGE,), rank * tag), 0, tag=tag) for tag in (5, 6)]
        assert all(work.wait() for work in works)
        return
    for tag in (6, 5):
        sources = []
        for _ in range(1, size):
            got = torch.zeros(LARGE, 2, dtype=torch.int64)[:, 0]
            sources.append(dist.recv(got, tag=tag))
            assert (got == sources[-1] * tag).all()
        assert sorted(sources) == list(range(1, size))


def test_a_message_of_another_length_is_an_error(rank):
    group = dist.new_group([0, 1])
    if rank == 0:
        for count in (3, 5):
            dist.send(torch.ones(count, device="cpu"), 1, group, tag=count)
    elif rank == 1:
        for count, words in [(3, "sent 12 bytes to a tensor of 16"), (5, "20 bytes")]:
            with pytest.raises(dist.DistBackendError, match=words):
                dist.recv(torch.ones(4, device="cpu"), 0, group, tag=count)


def test_operations_go_on_without_their_works_and_then_let_go(rank, size):
    tensor, message = torch.ones(LARGE, 2)[:, 0], torch.full((LARGE,), rank, device="cpu")
    dist.all_reduce(tensor, async_op=True)
    dist.isend(message, (rank + 1) % size)
    alive = weakref.ref(message)
    del message
    dist.barrier()
    assert (tensor == size).all()
    dist.recv(got := torch.full((LARGE,), -1, device="cpu"), (rank - 1) % size)
    assert (got == (rank - 1) % size).all()
    while alive() is not None:
        time.sleep(0.01)
        gc.collect()


def test_an_operation_ends_while_nobody_waits(size):
    work = dist.all_reduce(tensor := torch.ones(LARGE), async_op=True)
    while not work.is_completed():
        time.sleep(0.001)
    assert (tensor == size).all() and work.result()[0].data_ptr() == tensor.data_ptr()


def test_many_futures_at_once(size):
    works = [dist.all_reduce(torch.full((50_000,), n), async_op=True) for n in range(20)]
    futures = [it.get_future().then(lambda f: f.value()[0][0].item() // size) for it in works]
    assert torch.futures.wait_all(futures) == list(range(20))


def test_a_callback_may_wait_for_other_futures(rank, size):
    def again(depth):
        def callback(future):
            tensor = future.value()[0]
            inner = dist.all_reduce(tensor, async_op=True).get_future()
            return inner.then(again(depth - 1)).wait() if depth else inner.wait()[0]

        return callback

    # So that the other ranks' futures are still open when they get their callbacks.
    time.sleep(0.1 * (rank == 0))
    first = dist.all_reduce(torch.ones(LARGE), async_op=True).get_future()
    assert (first.then(again(5)).wait() == size**7).all()
    time.sleep(0.1 * (rank == 0))
    first, second = (dist.all_reduce(torch.ones(9), async_op=True).get_future() for _ in range(2))
    assert (first.then(lambda _: second.wait()[0]).wait() == size).all()


def test_threads_with_a_group_each(size):
    def work(group, results):
        for count in range(1, 50):
            tensor = torch.ones(count * 100, device="cpu")
            dist.all_reduce(tensor, group=group, async_op=True).get_future().wait()
            results.append(tensor.sum().item() / count)

    tasks = [(dist.new_group(), []) for _ in range(3)]
    threads = [threading.Thread(target=work, args=task) for task in tasks]
    for thread in threads:
        thread.start()
    for thread, (group, results) in zip(threads, tasks):
        thread.join()
        dist.destroy_process_group(group)
        assert results == [100 * size] * 49


def test_groups_share_one_world_and_count_their_calls(rank, size, device):
    import byway.torch

    members = sorted({size - 1, 0})
    group = dist.new_group(members)
    if rank in members:
        backend = group._get_backend(device)
        dist.broadcast(tensor := torch.tensor([rank]), size - 1, group)
        dist.barrier(group)
        assert (tensor.item(), backend._get_sequence_number_for_group()) == (size - 1, 2)
        assert byway.torch.world(group) is byway.torch.world()
        assert "shm" in byway.torch.world().routes()[0].paths
        dist.destroy_process_group(group)


if hasattr(dist.ProcessGroup, "split_group"):

    def test_split(rank, size):
        half = dist.group.WORLD.split_group([0, 1], group_name="half")
        assert (half is None) == (rank > 1)
        if half is not None:
            half.allreduce([tensor := torch.ones(5)]).wait()
            assert (tensor == 2).all() and (half.rank(), half.size()) == (rank, 2)


def outcome(group, tensor):
    """An operation on a stream has its error only after it has run."""
    work = dist.all_reduce(tensor, group=group, async_op=True)
    if tensor.is_cuda:
        torch.cuda.synchronize()
    work.wait()


def test_ranks_that_disagree_get_an_error_with_both_sides(rank):
    group = dist.new_group()
    with pytest.raises(dist.DistBackendError, match=r"disagree.* [34] f32.* [34] f32"):
        outcome(group, torch.ones(3 if rank else 4))
    with pytest.raises(dist.DistBackendError, match="disagree"):
        dist.all_reduce(torch.ones(1, device="cpu"), group=group, async_op=True).get_future().wait()


def test_timeouts_name_who_is_missing(rank):
    short = timedelta(seconds=0.3)
    groups = [dist.new_group(timeout=short), dist.new_group(), dist.new_group()]
    host = torch.ones(3, device="cpu")
    if rank == 0:
        for wait in [
            lambda: outcome(groups[0], torch.ones(3)),
            lambda: dist.all_reduce(host, group=groups[1], async_op=True).wait(short),
            lambda: groups[2].monitored_barrier(short, wait_all_ranks=True),
            lambda: dist.irecv(host, 1, groups[0]).get_future().wait(),
        ]:
            with pytest.raises(dist.DistBackendError, match=r"timeout in .*ranks? 1"):
                wait()
    dist.barrier()


def test_an_abort_ends_the_other_ranks_waits(rank, device):
    group = dist.new_group()
    outcome(group, torch.ones(3))
    dist.barrier()
    if rank == 0:
        group._get_backend(device).abort()
    with pytest.raises(dist.DistBackendError, match="rank 0 aborted" if rank else "destroyed"):
        outcome(group, torch.ones(3))


def test_the_profiler_shows_operations(rank):
    activities = [torch.profiler.ProfilerActivity.CPU]
    with torch.profiler.profile(activities=activities, record_shapes=True) as profile:
        dist.all_reduce(torch.ones(3, 5), async_op=True).wait()
        dist.broadcast(torch.ones(7), 0)
    events = [(it.name, it.input_shapes) for it in profile.events() if it.name.startswith("byway")]
    assert events == [("byway:all_reduce", [[3, 5]]), ("byway:broadcast", [[7]])]
