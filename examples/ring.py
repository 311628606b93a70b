"""A tour of the Python package. It needs NumPy.

byway run -n 3 python examples/ring.py
"""

import byway
import numpy as np

with byway.init() as world:
    after, before = (world.rank + 1) % world.size, (world.rank - 1) % world.size

    # An array goes into one of the same size. Both ranks send first, so the send is a request.
    ghost = np.empty(1 << 20)
    sending = world.isend(np.full(1 << 20, float(world.rank)), after, tag=7)
    status = world.recv(ghost, before, tag=7)
    sending.wait()

    # An object brings its own shapes.
    sending = world.isend_object({"rank": world.rank, "rows": np.ones((world.rank + 1, 3))}, after)
    rows = world.recv_object(before)["rows"]
    sending.wait()

    total = np.array([ghost[0], len(rows)])
    world.all_reduce(total)
    if world.rank == 0:
        print(f"{status.nbytes} bytes came by {status.path}; the totals are {total.tolist()}")
        print(*world.routes(), sep="\n")
