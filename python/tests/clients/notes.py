"""How a client's program tells the test of its progress and its result."""

import hashlib
import os
import statistics
import time
from pathlib import Path

import numpy as np

STEPS, CUT_AT = 40, 30
# The test reads the notes here, and leaves its own.
NOTES = Path(os.environ["TESTBED_NOTES"])

_times = []


def stepped(rank):
    """Midway, rank 0 has the test cut a link, while the other rank is in its next call."""
    _times.append(time.perf_counter())
    if rank == 0 and len(_times) == CUT_AT:
        (NOTES / "midway").touch()
        while not (NOTES / "cut").exists():
            time.sleep(0.01)


def finish(rank, arrays):
    """Notes the result, its digest, and the median time of a step before the cut in ms."""
    assert len(_times) > CUT_AT
    values = np.concatenate([np.ravel(it) for it in arrays])
    assert np.isfinite(values).all()
    np.save(NOTES / f"values-{rank}.npy", values)
    step = statistics.median(b - a for a, b in zip(_times[5 : CUT_AT - 1], _times[6:]))
    if rank == 0:
        digest = hashlib.sha256(values.tobytes()).hexdigest()
        (NOTES / "result").write_text(f"{digest} {step * 1e3:.1f}")
