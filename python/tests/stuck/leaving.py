"""Ranks that exit while their stacks are being read. Rank 0 waits for them, until it is killed.

The argument is the interface. It needs no other package, so that any Python can run it.
"""

import ctypes
import importlib
import os
import sys
import threading
import time
from ctypes import byref, c_int, c_size_t, c_uint64, c_void_p
from typing import Callable

is_asked = threading.Event()


class SlowDisk:
    """Python holds its import lock meanwhile. A thread that ends here never gives that back."""

    def find_spec(self, name: str, *_: object) -> None:
        if name == "faulthandler":
            is_asked.set()
            time.sleep(0.8)


class Log:
    """Python flushes it once it has begun to end the threads that want the GIL."""

    closed = False

    def flush(self) -> None:
        if sys.is_finalizing():
            time.sleep(0.3)
            importlib.import_module("colorsys")


def with_nccl() -> Callable[[], object]:
    class UniqueId(ctypes.Structure):
        _fields_ = (("bytes", ctypes.c_ubyte * 128),)

    cuda, nccl = ctypes.CDLL("libcuda.so.1"), ctypes.CDLL("libbyway_nccl.so")
    context, comm, words = c_void_p(), c_void_p(), c_uint64()
    assert cuda.cuInit(0) == cuda.cuDevicePrimaryCtxRetain(byref(context), 0) == 0
    assert cuda.cuCtxSetCurrent(context) == cuda.cuMemAlloc_v2(byref(words), c_size_t(4)) == 0
    assert nccl.ncclCommInitRank(byref(comm), 3, UniqueId(), int(os.environ["RANK"])) == 0

    def all_reduce() -> None:
        assert nccl.ncclAllReduce(words, words, c_size_t(1), c_int(2), c_int(0), comm, None) == 0
        cuda.cuCtxSynchronize()

    return all_reduce


def with_mpi() -> Callable[[], object]:
    from byway import MPI

    return MPI.COMM_WORLD.Barrier


def with_torch() -> Callable[[], object]:
    import byway.torch  # noqa: F401
    import torch.distributed as dist

    dist.init_process_group("byway")
    return dist.barrier


def main() -> None:
    collective = globals()["with_" + sys.argv[1]]()
    collective()
    sys.modules.pop("faulthandler", None)
    sys.modules.pop("colorsys", None)
    sys.meta_path.insert(0, SlowDisk())
    print("warm", flush=True)
    if os.environ["RANK"] == "0":
        collective()
    is_asked.wait()
    sys.stdout = Log()


if "thread" in sys.argv:
    # The main thread then runs nothing from the world's start until the exit.
    (thread := threading.Thread(target=lambda: (time.sleep(0.2), main()))).start()
    thread.join()
else:
    main()
