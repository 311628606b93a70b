"""Random messages, collectives and calls, each checked, until a file called `enough` appears.

The arguments are a seed and the folder of that file. After each round a rank adds a line to a file
of its own there, with its resident bytes and its open descriptors. With a third argument it
is a guest, which joins the ranks for that round.
"""

import ctypes
import os
import random
import subprocess
import sys
from pathlib import Path

import byway
import numpy as np
from byway import rpc

SEED, FOLDER = int(sys.argv[1]), Path(sys.argv[2])
LIBC = ctypes.CDLL(None)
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


def take_part(world, handles, number):
    plan, group = random.Random(f"{SEED} {number} {len(handles)}"), world.form(handles)
    messages(group, plan, number)
    collective(group, plan, number)
    return group


def be_a_guest(number):
    with byway.init(rank=0, size=1) as world:
        print(world.handle(), flush=True)
        take_part(world, input().split(), number)
        sys.stdin.read()


def change_members(world, plan, number):
    """A guest joins and takes part. Once it has left or been killed, the ranks go on without it."""
    host, is_killed, guest = plan.randrange(world.size), plan.random() < 0.5, None
    own = [world.handle()]
    if world.rank == host:
        command = [sys.executable, *sys.argv, str(number)]
        guest = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        own.append(guest.stdout.readline().strip())
    lists = world.all_gather_objects(own)
    handles = plan.sample([handle for each in lists for handle in each], world.size + 1)
    if guest:
        print(*handles, file=guest.stdin, flush=True)
    group, place = take_part(world, handles, number), handles.index(lists[host][1])
    world.barrier()
    if guest:
        if is_killed:
            guest.kill()
        guest.communicate()
        assert is_killed or guest.returncode == 0
    blamed = None
    try:
        group.barrier()
    except byway.PeerGoneError as error:
        blamed = error.rank
    assert blamed == place
    world.barrier()
    take_part(world, handles[:place] + handles[place + 1 :], number)


def negate(caller, serial, array):
    assert served.get(caller, 0) == serial, "a call was lost, or ran twice"
    served[caller] = serial + 1
    return -array


def resident_bytes():
    """Without malloc's free pages, since each thread's arena keeps as many as it ever needed."""
    LIBC.malloc_trim(0)
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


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
        if number % 50 == 25:
            change_members(world, plan, number)

        descriptors = len(list(Path("/proc/self/fd").iterdir()))
        with (FOLDER / f"usage-{world.rank}").open("a") as usage:
            print(resident_bytes(), descriptors, file=usage)
        enough[0] = (FOLDER / "enough").exists()
        world.all_reduce(enough, "max")
    assert world.try_probe() is None, "a message came twice"
    rpc.shutdown()
    world.close()


if len(sys.argv) > 3:
    be_a_guest(int(sys.argv[3]))
else:
    main()
