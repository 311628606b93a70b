"""Barriers through NVSHMEM's interface, on the host or on a stream."""

import ctypes
import sys
from pathlib import Path

import planted

sys.path.append(str(Path(__file__).parents[1] / "ranks"))
import driver

driver.use_gpu(0)
nvshmem, stream = ctypes.CDLL("libbyway_nvshmem.so"), ctypes.c_void_p(driver.new_stream())
nvshmem.byway_nvshmem_start(0, None, None)
nvshmem.nvshmem_malloc(ctypes.c_size_t(64))
for step in planted.steps():
    planted.load_batch(step)
    nvshmem.byway_nvshmem_barrier(
        0, 0, ctypes.byref(stream) if planted.VARIANT == "stream" else None
    )
    driver.call("cuStreamSynchronize", stream)
