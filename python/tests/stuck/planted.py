"""What goes wrong in these programs. They know nothing of byway, and run until they are killed.

The first argument is a variant of the program. The second is a fault, and the third its ranks.
"""

from __future__ import annotations

import ctypes
import os
import queue
import random
import signal
import sys
import time
from collections.abc import Iterator

VARIANT, FAULT, _GUILTY = sys.argv[1:]
RANK = int(os.environ["RANK"])
_FIRST_BAD_STEP = 3


def steps() -> Iterator[int]:
    deadline = time.monotonic() + 600
    for step in range(10**9):
        if step == _FIRST_BAD_STEP:
            print("warm", flush=True)
        if time.monotonic() > deadline:
            sys.exit("nobody has ended this job")
        yield step


def strikes(step: int, fault: str) -> bool:
    return fault == FAULT and step >= _FIRST_BAD_STEP and str(RANK) in _GUILTY.split(",")


def load_batch(step: int) -> None:
    time.sleep(0.05)
    if strikes(step, "loader"):
        queue.Queue[None]().get()
    elif strikes(step, "native"):
        # A call through PyDLL keeps the GIL.
        ctypes.PyDLL(None).sleep(600)
    elif strikes(step, "stop"):
        os.kill(os.getpid(), signal.SIGSTOP)
    elif strikes(step, "slow"):
        time.sleep(0.15)
    elif strikes(step, "checkpoint") and step % 100 == 20:
        time.sleep(1.5)
    elif strikes(step, "jitter"):
        time.sleep(random.Random(3 * step + RANK).uniform(0, 0.08))
    while strikes(step, "loop"):
        sum(range(1000))
