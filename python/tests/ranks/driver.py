"""A small GPU array over the CUDA driver, which works on the stand-in as on a card."""

from __future__ import annotations

import ctypes
import threading
from ctypes import byref, c_size_t, c_uint64, c_void_p
from typing import Any

import numpy as np

LEGACY, PER_THREAD = 1, 2

_cuda = ctypes.CDLL("libcuda.so.1")


def call(name: str, *arguments: object) -> None:
    code = getattr(_cuda, name)(*arguments)
    assert code == 0, f"{name} returned {code}"


def use_gpu(index: int) -> None:
    count, context = ctypes.c_int(), c_void_p()
    call("cuInit", 0)
    call("cuDeviceGetCount", byref(count))
    call("cuDevicePrimaryCtxRetain", byref(context), index % count.value)
    call("cuCtxSetCurrent", context)


def new_stream() -> int:
    stream = c_void_p()
    call("cuStreamCreate", byref(stream), 1)
    return stream.value or 0


def copy(to: int, source: int, nbytes: int, stream: int) -> None:
    call("cuMemcpyAsync", c_uint64(to), c_uint64(source), c_size_t(nbytes), c_void_p(stream))


def pinned(count: int) -> np.ndarray:
    """It is never freed."""
    start = c_void_p()
    call("cuMemHostAlloc", byref(start), c_size_t(4 * count), 3)
    array = np.frombuffer((ctypes.c_int * count).from_address(start.value or 0), "i4")
    array[:] = 0
    return array


def stall(stream: int) -> None:
    """Holds the stream's later work back for long enough that whoever does not wait misses it."""
    flag = pinned(1)
    call("cuStreamWaitValue32_v2", c_void_p(stream), c_uint64(flag.ctypes.data), 1, 0)
    threading.Timer(0.2, flag.fill, [1]).start()


class Array:
    """Has the CUDA array interface. `overrides` are entries for it."""

    def __init__(self, values: np.ndarray, pool: bool = False, **overrides: Any) -> None:
        self.shape, self.dtype, self.nbytes = values.shape, values.dtype, values.nbytes
        self.address, self.overrides = 0, overrides
        if values.size:
            address = c_uint64()
            if pool:
                call("cuMemAllocAsync", byref(address), c_size_t(self.nbytes), c_void_p(LEGACY))
            else:
                call("cuMemAlloc_v2", byref(address), c_size_t(self.nbytes))
            self.address = address.value
            copy(self.address, values.ctypes.data, self.nbytes, LEGACY)
            call("cuStreamSynchronize", c_void_p(LEGACY))

    def __del__(self) -> None:
        if self.address:
            _cuda.cuMemFree_v2(c_uint64(self.address))

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        data = (self.address, False)
        own = {"version": 3, "shape": self.shape, "typestr": self.dtype.str, "data": data}
        return {**own, **self.overrides}

    def get(self) -> np.ndarray:
        values = np.empty(self.shape, self.dtype)
        if values.size:
            copy(values.ctypes.data, self.address, self.nbytes, LEGACY)
            call("cuStreamSynchronize", c_void_p(LEGACY))
        return values


class _Managed(ctypes.Structure):
    _fields_ = (
        ("data", c_uint64),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("dtype", ctypes.c_uint8 * 4),
        ("shape", c_void_p),
        ("strides", c_void_p),
        ("byte_offset", c_uint64),
        ("manager", c_void_p),
        ("deleter", c_void_p),
    )


class Exported:
    """The int32 of an array after its first, by DLPack alone, with work queued on `stream`."""

    def __init__(self, array: Array, stream: int, device: int = 2) -> None:
        self._array, self._stream, self._device = array, stream, device
        self._shape = ctypes.c_int64(array.shape[0] - 1)
        shape = ctypes.addressof(self._shape)
        self._tensor = _Managed(array.address, (device, 0), 1, (0, 32, 1, 0), shape, None, 4)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._device, 0

    def __dlpack__(self, stream: int) -> object:
        event = c_void_p()
        call("cuEventCreate", byref(event), 2)
        call("cuEventRecord", event, c_void_p(self._stream))
        call("cuStreamWaitEvent", c_void_p(stream), event, 0)
        call("cuEventDestroy_v2", event)
        new = ctypes.PYFUNCTYPE(ctypes.py_object, c_void_p, ctypes.c_char_p, c_void_p)
        return new(("PyCapsule_New", ctypes.pythonapi))(byref(self._tensor), _NAME, None)


_NAME = b"dltensor"
