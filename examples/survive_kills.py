"""A training loop that goes on while its processes are killed and others join.

Start any number of these, at any time, with one folder. Kill any but the last, and start more.

python examples/survive_kills.py /tmp/folder

Each process keeps a locked file with its handle in the folder. A real job would ask a coordinator.
"""

from __future__ import annotations

import argparse
import fcntl
import os
import time
from pathlib import Path

import byway
import numpy as np

parser = argparse.ArgumentParser()
parser.add_argument("folder", type=Path)
parser.add_argument("--steps", type=int, default=2000)
options = parser.parse_args()


def handles() -> list[str]:
    """Of the processes that live, since a death unlocks a file."""
    living = []
    for path in sorted(options.folder.glob("*.handle")):
        with path.open() as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                living.append(file.read())
    return living


def train(group: byway.Group, members: list[str], state: np.ndarray) -> None:
    """Until the end, or until someone is waiting to join. `state` is the step, then the weights."""
    steps = group.all_gather_objects(state[0])
    latest = state.copy()
    group.broadcast(latest, root=int(np.argmax(steps)))
    state[:] = latest
    print(f"step {state[0]:.0f}: rank {group.rank} of {group.size}", flush=True)
    while state[0] < options.steps:
        inputs = random.normal(size=(32, len(TRUTH)))
        gradient = inputs.T @ (inputs @ (state[1:] - TRUTH)) / len(inputs)
        sums = np.append(gradient, handles() != members)
        group.all_reduce(sums)
        if sums[-1]:
            return
        state[1:] -= 0.05 * sums[:-1] / group.size
        state[0] += 1
        time.sleep(0.01)


TRUTH, random = np.arange(8.0), np.random.default_rng()
with byway.init(rank=0, size=1) as world, (options.folder / str(os.getpid())).open("w") as own:
    fcntl.flock(own, fcntl.LOCK_EX)
    print(world.handle(), end="", file=own, flush=True)
    Path(own.name).rename(options.folder / f"{time.time_ns()}-{os.getpid()}.handle")
    state = np.zeros(1 + len(TRUTH))
    while state[0] < options.steps:
        try:
            members = handles()
            train(world.form(members, timeout=2), members, state)
        except byway.Error as error:
            print(f"trying again: {error}", flush=True)
print("weights:", state[1:].round(3), state.tobytes().hex())
