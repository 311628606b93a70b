"""Random messages, collectives and calls, each checked, until a file called `enough` appears.

The arguments are a seed and the folder of that file. After each round a rank adds a line to a file
of its own there, with its resident bytes and its open descriptors.
"""

import os
import random
import sys
from pathlib import Path

import byway
import numpy as np
from byway import rpc

SEED, FOLDER = int(sys.argv[1]), Path(sys.argv[2])
# How many calls of each rank have run here.
served = {}


def numbers(count, *name):
    return np.random.default_rng([SEED, *name]).integers(-(2**20), 2**20, count, np.int32)


def length(plan):
    """Each power of two up to 4 MiB is as likely, and now and then there is nothing."""
    return plan.getrandbits(plan.randint(1, 20))


def messages(group, plan, number):
    ranks, under_way = range(group.size), []
    for index in range(plan.randint(1, 24)):
        source, dest, tag = plan.choice(ranks), plan.choice(ranks), plan.randint(0, 2)
        count = length(plan)
        if group.rank == source:
            under_way.append((group.isend(numbers(count, number, index), dest, tag), None, index))
        if group.rank == dest:
            into = np.zeros(count, np.int32)
            under_way.append((group.irecv(into, source, tag), into, index))
    for request, into, index in under_way:
        request.wait()
        assert into is None or np.array_equal(into, numbers(len(into), number, index))


def collective(group, plan, number):
    kind, root = plan.randrange(5), plan.randrange(group.size)
    count = length(plan) // group.size
    inputs = np.stack([numbers((group.size, count), number, it) for it in range(group.size)])
    own, out = inputs[group.rank].copy(), np.zeros((group.size, count), np.int32)
    if kind == 0:
        group.all_reduce(own, out=out)
        expected = inputs.sum(0)
    elif kind == 1:
        group.broadcast(out := own, root)
        expected = inputs[root]
    elif kind == 2:
        group.all_gather(own[0], out)
        expected = inputs[:, 0]
    elif kind == 3:
        group.reduce_scatter(own, out := out[0], "max")
        expected = inputs.max(0)[group.rank]
    else:
        group.all_to_all(own, out)
        expected = inputs[:, group.rank]
    assert np.array_equal(out, expected), (kind, count)


def negate(caller, serial, array):
    assert served.get(caller, 0) == serial, "a call was lost, or ran twice"
    served[caller] = serial + 1
    return -array


def main():
    (FOLDER / f"pid-{os.environ['RANK']}").write_text(str(os.getpid()))
    world, plan = byway.init(), random.Random(SEED)
    meeting = rpc.RpcBackendOptions(rpc_timeout=0, init_method=f"file://{FOLDER}/rpc")
    rpc.init_rpc(f"w{world.rank}", rpc_backend_options=meeting)
    calls, number, enough = [0] * world.size, 0, np.zeros(1, np.int32)
    while not enough[0]:
        number += 1
        callee = (world.rank + plan.randrange(1, world.size)) % world.size
        argument = numbers(length(plan), number, world.rank, 1)
        future = rpc.rpc_async(callee, negate, (world.rank, calls[callee], argument))
        calls[callee] += 1

        group = world.split(0, plan.choice([1, -1]) * world.rank) if number % 8 == 0 else world
        messages(group, plan, number)
        collective(group, plan, number)
        assert np.array_equal(future.wait(), -argument)

        pages = int(Path("/proc/self/statm").read_text().split()[1])
        descriptors = len(list(Path("/proc/self/fd").iterdir()))
        with (FOLDER / f"usage-{world.rank}").open("a") as usage:
            print(pages * os.sysconf("SC_PAGE_SIZE"), descriptors, file=usage)
        enough[0] = (FOLDER / "enough").exists()
        world.all_reduce(enough, "max")
    assert world.try_probe() is None, "a message came twice"
    rpc.shutdown()
    world.close()


main()
