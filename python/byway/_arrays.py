"""Finds the memory of arrays outside the buffer protocol, without importing their libraries."""

from __future__ import annotations

import math
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

from . import _native
from ._errors import GpuError, InvalidBufferError

_LEGACY_STREAM = 1
_POINTERS_CONTEXT = 1

_DLPACK_CPU, _DLPACK_CUDA, _DLPACK_PINNED, _DLPACK_MANAGED = 1, 2, 3, 13
_DLPACK_KINDS = {0: "i", 1: "u", 2: "f", 4: "E", 5: "c", 6: "b"}

_TORCH_KINDS = {
    "torch.bool": "b",
    "torch.bfloat16": "E",
    **{f"torch.float{bits}": "f" for bits in (16, 32, 64)},
    **{f"torch.complex{bits}": "c" for bits in (64, 128)},
    **{f"torch.int{bits}": "i" for bits in (8, 16, 32, 64)},
    **{f"torch.uint{bits}": "u" for bits in (8, 16, 32, 64)},
}


class Memory(NamedTuple):
    address: int
    nbytes: int
    code: str
    """A type string of the array interfaces, in which `E2` is bfloat16."""
    writable: bool
    gpu: bool
    owner: object


def describe(array: Any, refusal: BaseException | None) -> Memory:
    """Waits for the work that is queued on an array, and says where it is.

    `refusal` is the error of the buffer protocol, if the array's type has that.
    """
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(array, torch.Tensor):
        return _of_tensor(torch, array)
    if _name(array).startswith("jax"):
        # Its arrays are immutable, which its DLPack capsules may not say.
        return _of_dlpack(array)._replace(writable=False)
    if (interface := getattr(array, "__cuda_array_interface__", None)) is not None:
        memory = _of_interface(array, interface, gpu=True)
        # Numba names no stream for an array that is used on the default one.
        _wait(memory, interface.get("stream") or _LEGACY_STREAM)
        return memory
    # NumPy gives dates and bfloat16 out only this way.
    if refusal is not None and hasattr(array, "__array_interface__"):
        return _of_interface(array, array.__array_interface__, gpu=False)
    if hasattr(array, "__dlpack__"):
        return _of_dlpack(array)
    raise refusal or TypeError(
        f"a {_name(array)} is no array: it has no buffer protocol, DLPack or CUDA array "
        "interface. The calls for objects send anything that can be pickled"
    )


def await_named_stream(array: Any) -> None:
    """For an array that the CPU can reach, and a GPU perhaps too."""
    whole = array
    # A slice of Numba's has lost its stream, but has the array that it was cut from.
    while whole is not None and (interface := _cuda_interface(whole)) is None:
        whole = whole.base if hasattr(whole, "__array_finalize__") else None
    if whole is not None and interface is not None:
        address, stream = interface["data"][0] or 0, interface.get("stream") or _LEGACY_STREAM
        _wait(Memory(address, math.prod(interface["shape"]), "V1", False, True, whole), stream)


def _cuda_interface(array: Any) -> dict[str, Any] | None:
    try:
        return dict(array.__cuda_array_interface__)
    except (AttributeError, RuntimeError):
        return None


def _name(array: object) -> str:
    library = type(array).__module__.partition(".")[0]
    return type(array).__name__ if library == "builtins" else f"{library}.{type(array).__name__}"


def refuse_objects(array: object, _: object = None) -> InvalidBufferError:
    return InvalidBufferError(
        f"this {_name(array)} holds Python objects (dtype object), whose addresses mean nothing to "
        "another rank. The calls for objects pickle them"
    )


def refuse_layout(array: object, fortran: bool) -> InvalidBufferError:
    if fortran:
        return InvalidBufferError(
            f"this {_name(array)} is Fortran-ordered, not C-contiguous, and a message carries no "
            "layout. Pass its transpose (.T) on both ranks, or a C-contiguous copy"
        )
    return InvalidBufferError(f"this {_name(array)} is not contiguous. Pass a contiguous copy")


def _is_dense(shape: Sequence[int], strides: Sequence[int], step: int) -> bool:
    """Whether the first dimension moves by `step`, and each next by the whole of those before."""
    for length, stride in zip(shape, strides):
        if length != 1 and stride != step:
            return False
        step *= length
    return True


def _check_layout(
    array: object, shape: Sequence[int], strides: Sequence[int] | None, step: int
) -> None:
    if strides is not None and 0 not in shape and not _is_dense(shape[::-1], strides[::-1], step):
        raise refuse_layout(array, _is_dense(shape, strides, step))


def _of_tensor(torch: Any, tensor: Any) -> Memory:
    gpu = tensor.is_cuda
    if not (gpu or tensor.is_cpu):
        raise InvalidBufferError(f"this tensor is on {tensor.device}, not on a CPU or a CUDA GPU")
    if tensor.layout is not torch.strided or tensor.is_quantized or tensor.is_nested:
        raise InvalidBufferError(
            "a sparse, quantized or nested tensor is no plain array. The calls for objects send it"
        )
    if tensor.is_conj() or tensor.is_neg():
        raise InvalidBufferError(
            "this tensor is a lazily conjugated or negated view. "
            "Pass tensor.resolve_conj().resolve_neg()"
        )
    if not tensor.is_contiguous():
        _check_layout(tensor, tensor.shape, tensor.stride(), 1)
    size, storage, address = tensor.element_size(), tensor.untyped_storage(), tensor.data_ptr()
    nbytes = tensor.numel() * size
    if nbytes and (not address or tensor.storage_offset() * size + nbytes > storage.nbytes()):
        raise InvalidBufferError(
            f"this {_name(tensor)} has no memory of its own, or its storage has been freed"
        )
    if gpu and nbytes:
        # `torch.cuda.current_stream` would make an object, which is slow.
        _native.wait_for_stream(address, torch._C._cuda_getCurrentRawStream(tensor.get_device()))
    code = f"{_TORCH_KINDS.get(str(tensor.dtype), 'V')}{size}"
    return Memory(address, nbytes, code, True, gpu, storage)


def _of_interface(array: Any, interface: dict[str, Any], gpu: bool) -> Memory:
    code, dtype = interface["typestr"], getattr(array, "dtype", None)
    if "O" in code or getattr(dtype, "hasobject", False):
        raise refuse_objects(array)
    if interface.get("mask") is not None:
        raise InvalidBufferError(f"this {_name(array)} has a mask, which a message cannot carry")
    size = getattr(dtype, "itemsize", None) or int(code[2:].partition("[")[0])
    if code[1] not in "biufc" or code[2:] != str(size):
        code = "E2" if str(dtype) == "bfloat16" else f"V{size}"
    shape = interface["shape"]
    _check_layout(array, shape, interface.get("strides"), size)
    address, read_only = interface["data"]
    return Memory(address or 0, math.prod(shape) * size, code, not read_only, gpu, array)


def _of_dlpack(array: Any) -> Memory:
    device = int(array.__dlpack_device__()[0])
    gpu = device in (_DLPACK_CUDA, _DLPACK_MANAGED)
    if not gpu and device not in (_DLPACK_CPU, _DLPACK_PINNED):
        raise InvalidBufferError(
            f"this {_name(array)} is on DLPack's device type {device}, not on a CPU or a CUDA GPU"
        )
    # The producer makes the stream that it is given wait for its own.
    options = {"stream": _LEGACY_STREAM} if gpu else {}
    try:
        capsule = array.__dlpack__(**options, max_version=(1, 0))
    except TypeError:
        capsule = array.__dlpack__(**options)
    address, shape, strides, (kind, bits, lanes), writable = _native.read_dlpack(capsule)
    if bits * lanes % 8:
        raise InvalidBufferError(f"this {_name(array)} has items of {bits * lanes} bits")
    _check_layout(array, shape, strides, 1)
    size = bits * lanes // 8
    code = f"{_DLPACK_KINDS.get(kind, 'V') if lanes == 1 else 'V'}{size}"
    memory = Memory(address, math.prod(shape) * size, code, writable, gpu, capsule)
    if gpu:
        _wait(memory, _LEGACY_STREAM)
    return memory


def _wait(memory: Memory, stream: int) -> None:
    if memory.nbytes and not _native.wait_for_stream(memory.address, stream):
        _wait_for_pinned(memory.address, stream)


def _wait_for_pinned(address: int, stream: int) -> None:
    """A default stream is of the thread's context, or else of the one that pinned the memory."""
    from ctypes import CDLL, byref, c_int, c_uint64, c_void_p, pointer

    cuda, context = CDLL("libcuda.so.1"), c_void_p()
    cuda.cuCtxGetCurrent(byref(context))
    if borrows := not context:
        question, answer = c_int(_POINTERS_CONTEXT), pointer(context)
        cuda.cuPointerGetAttributes(1, byref(question), byref(answer), c_uint64(address))
        borrows = bool(context) and cuda.cuCtxPushCurrent_v2(context) == 0
    code = cuda.cuStreamSynchronize(c_void_p(stream))
    if borrows:
        cuda.cuCtxPopCurrent_v2(byref(context))
    if code:
        raise GpuError(f"cannot use a GPU buffer: cuStreamSynchronize returned {code}")
