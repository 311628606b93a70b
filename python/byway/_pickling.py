"""Turns an object into a message whose arrays are parts of their own, and back.

The first part is a pickle of protocol 5, and the others are its out-of-band buffers. The header has
a letter for each of those, which tells the receiver what to allocate.
"""

from __future__ import annotations

import io
import pickle
import sys
from importlib import import_module
from typing import Any

_BYTES, _TORCH_CPU, _TORCH_GPU, _CUPY, _NUMBA = b"btTCN"

# The library's limit, less the pickle.
_MOST_ARRAYS = 65_535
# Copying less than this into the pickle is quicker than sending it as a part.
_WORTH_A_PART = 128 << 10
_HUGE_PAGE, _MADV_HUGEPAGE = 2 << 20, 14
_PLAIN = frozenset([type(None), bool, int, float, str, bytes])


# The header, and the parts.
Packed = tuple[bytes, list[Any]]


class _Packer(pickle.Pickler):
    """Takes tensors out of the stream. Each leaves an empty buffer there to stand for it."""

    def __init__(self, file: io.BytesIO, arrays: _Arrays) -> None:
        super().__init__(file, 5, buffer_callback=arrays.keeps_in_band)
        self._arrays = arrays

    def reducer_override(self, obj: Any) -> Any:
        arrays, kind = self._arrays, type(obj)
        if len(arrays.parts) >= _MOST_ARRAYS:
            return NotImplemented
        torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
        if torch is not None and kind is torch.Tensor and _is_plain(torch, obj):
            is_flat = obj.is_contiguous() and not (obj.is_conj() or obj.is_neg())
            dense = obj if is_flat else obj.detach().resolve_conj().resolve_neg().contiguous()
            letter = _TORCH_GPU if obj.is_cuda else _TORCH_CPU
            place = arrays.stand_in(letter, dense.detach().clone() if arrays.copies else dense)
            return _tensor, (place, obj.dtype, tuple(obj.shape), obj.requires_grad)
        if cupy is not None and kind is cupy.ndarray:
            dense = obj.copy("C") if arrays.copies or not obj.flags.c_contiguous else obj
            return _cupy_array, (arrays.stand_in(_CUPY, dense), obj.dtype, obj.shape)
        if kind.__name__ == "DeviceNDArray" and "numba" in kind.__module__:
            if arrays.copies:
                # On its own stream, the copy follows the work that fills it.
                original, numba = obj, import_module("numba.cuda")
                obj = numba.device_array_like(obj, stream=obj.stream)
                obj.copy_to_device(original)
            return _numba_array, (arrays.stand_in(_NUMBA, obj), obj.dtype, obj.shape, obj.strides)
        return NotImplemented


def _is_plain(torch: Any, tensor: Any) -> bool:
    special = tensor.is_quantized or tensor.is_nested or tensor.__dict__
    return tensor.layout is torch.strided and (tensor.is_cpu or tensor.is_cuda) and not special


class _Arrays:
    """The out-of-band buffers of one pickle, in its order."""

    _standing_in: pickle.PickleBuffer | None = None

    def __init__(self, copies: bool) -> None:
        self.copies = copies
        self.letters = bytearray()
        self.parts: list[Any] = []

    def stand_in(self, letter: int, array: object) -> pickle.PickleBuffer:
        """The result has to be the next buffer that is pickled."""
        self.letters.append(letter)
        self.parts.append(array)
        self._standing_in = pickle.PickleBuffer(bytearray())
        return self._standing_in

    def keeps_in_band(self, buffer: pickle.PickleBuffer) -> bool:
        if buffer is self._standing_in:
            return False
        raw = buffer.raw()
        if raw.nbytes < _WORTH_A_PART or len(self.parts) >= _MOST_ARRAYS:
            return True
        self.letters.append(_BYTES)
        self.parts.append(bytes(raw) if self.copies else raw)
        return False


def pack(obj: object, copies: bool = False) -> Packed:
    """With `copies`, later changes to the object's arrays do not reach the message."""
    if type(obj) in _PLAIN:
        return b"", [pickle.dumps(obj, 5)]
    arrays, modules = _Arrays(copies), sys.modules
    if "torch" in modules or "cupy" in modules or "numba" in modules:
        file = io.BytesIO()
        _Packer(file, arrays).dump(obj)
        pickled = file.getvalue()
    else:
        pickled = pickle.dumps(obj, 5, buffer_callback=arrays.keeps_in_band)
    return (bytes(arrays.letters), [pickled, *arrays.parts]) if arrays.parts else (b"", [pickled])


def unpack(packed: Packed) -> Any:
    header, parts = packed
    return pickle.loads(parts[0], buffers=parts[1:]) if header else pickle.loads(parts[0])


def current_gpu() -> int | None:
    """The calling thread's GPU, if a library that has arrays there has given it one."""
    torch = sys.modules.get("torch")
    if torch is not None and torch.cuda.is_initialized():
        return int(torch.cuda.current_device())
    if "cupy" not in sys.modules and "numba.cuda" not in sys.modules:
        return None
    import ctypes

    device = ctypes.c_int()
    try:
        failed = ctypes.CDLL("libcuda.so.1").cuCtxGetDevice(ctypes.byref(device))
    except OSError:
        return None
    return None if failed else device.value


def allocate(header: bytes, sizes: list[int], gpu: int | None = None) -> Packed:
    """Room for a message. Its GPU arrays go on `gpu`, or else the calling thread's."""
    letters = [_BYTES, *header]
    return header, [_room(letter, size, gpu) for letter, size in zip(letters, sizes)]


def hand_over(packed: Packed) -> None:
    """For room that another thread has allocated. PyTorch must know which stream will use it, or it
    would give it out again too soon."""
    for letter, part in zip(packed[0], packed[1][1:]):
        if letter == _TORCH_GPU:
            part.record_stream(sys.modules["torch"].cuda.current_stream(part.device))


def _room(letter: int, size: int, gpu: int | None) -> Any:
    if letter in (_TORCH_CPU, _TORCH_GPU):
        torch = import_module("torch")
        if letter == _TORCH_CPU:
            return _with_huge_pages(torch.empty(size, dtype=torch.uint8, device="cpu"))
        return torch.empty(size, dtype=torch.uint8, device="cuda" if gpu is None else gpu)
    if letter == _CUPY:
        cupy = import_module("cupy")
        with cupy.cuda.Device(gpu):
            return cupy.empty(size, "u1")
    if letter == _NUMBA:
        cuda = import_module("numba.cuda")
        if gpu is None:
            return cuda.device_array(size, "u1")
        with cuda.gpus[gpu]:
            return cuda.device_array(size, "u1")
    # NumPy's memory is not zeroed first, and has huge pages.
    if size >= _WORTH_A_PART and "numpy" in sys.modules:
        return sys.modules["numpy"].empty(size, "u1")
    return bytearray(size)


def _with_huge_pages(tensor: Any) -> Any:
    """Faulting in small pages would take longer than the transfer."""
    if (size := tensor.numel()) >= 2 * _HUGE_PAGE:
        import ctypes

        skipped = -tensor.data_ptr() % _HUGE_PAGE
        start, size = tensor.data_ptr() + skipped, (size - skipped) & -_HUGE_PAGE
        ctypes.CDLL(None).madvise(ctypes.c_void_p(start), ctypes.c_size_t(size), _MADV_HUGEPAGE)
    return tensor


def _tensor(room: Any, dtype: Any, shape: tuple[int, ...], requires_grad: bool) -> Any:
    tensor = room.view(dtype).view(shape).detach()
    return tensor.requires_grad_() if requires_grad else tensor


def _cupy_array(room: Any, dtype: Any, shape: tuple[int, ...]) -> Any:
    return type(room)(shape, dtype, room.data)


def _numba_array(room: Any, dtype: Any, shape: tuple[int, ...], strides: tuple[int, ...]) -> Any:
    return type(room)(shape, strides, dtype, gpu_data=room.gpu_data)
