"""Two communicators through NCCL's interface, each with an id of its own, on one stream."""

import ctypes
import sys
import time
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint, c_uint64, c_void_p
from pathlib import Path

import numpy as np
import planted

sys.path.append(str(Path(__file__).parents[1] / "ranks"))
import driver

nccl, UNSET = ctypes.CDLL("libbyway_nccl.so"), -(2**31)


class UniqueId(ctypes.Structure):
    _fields_ = (("bytes", ctypes.c_ubyte * 128),)


class Config(ctypes.Structure):
    _fields_ = (
        *(("size", c_size_t), ("magic", c_uint), ("version", c_uint), ("numbers", c_int * 4)),
        *(("netName", c_char_p), ("more", c_int * 2), ("commName", c_char_p)),
    )


def communicator(name: str) -> c_void_p:
    unique, comm, file = UniqueId(), c_void_p(), Path(name)
    if planted.RANK == 0:
        assert nccl.ncclGetUniqueId(byref(unique)) == 0
        file.with_suffix(".new").write_bytes(bytes(unique))
        file.with_suffix(".new").rename(file)
    while not file.exists():
        time.sleep(0.01)
    unique = UniqueId.from_buffer_copy(file.read_bytes())
    head = ctypes.sizeof(Config), 0xCAFEBEEF, 22700
    config = Config(*head, (UNSET,) * 4, None, (UNSET,) * 2, name.encode())
    assert nccl.ncclCommInitRankConfig(byref(comm), 3, unique, planted.RANK, byref(config)) == 0
    return comm


driver.use_gpu(0)
comms, stream = [communicator("tp"), communicator("dp")], c_void_p(driver.new_stream())
words = driver.Array(np.zeros(64, "i4"))
address, int32, add = c_uint64(words.address), 2, 0
for step in planted.steps():
    planted.load_batch(step)
    for comm in comms[::-1] if planted.strikes(step, "order") else comms:
        assert nccl.ncclAllReduce(address, address, c_size_t(64), int32, add, comm, stream) == 0
    driver.call("cuStreamSynchronize", stream)
