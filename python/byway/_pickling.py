"""Turns an object into a message whose arrays are parts of their own, and back.

The first part is a pickle of protocol 5, and the others are its out-of-band buffers. The header has
a letter for each of those, which tells the receiver what to allocate.
"""

from __future__ import annotations

import copyreg
import pickle
import sys
from importlib import import_module
from typing import Any

from ._arrays import await_named_stream

_BYTES, _TORCH_CPU, _TORCH_GPU, _CUPY, _NUMBA = b"btTCN"

# The library's limit, less the pickle.
_MOST_ARRAYS = 65_535
# Copying less than this into the pickle is quicker than sending it as a part.
_WORTH_A_PART = 128 << 10
_HUGE_PAGE, _MADV_HUGEPAGE = 2 << 20, 14
_PLAIN = frozenset([type(None), bool, int, float, str, bytes])
# NumPy's letters for the types of plain numbers.
_NUMBERS = frozenset("?bBhHiIlLqQefdFD")


# The header, and the parts.
Packed = tuple[bytes, list[Any]]


class _Packer:
    """Takes arrays out of a pickle. A tensor leaves an empty buffer there to stand for it."""

    def __init__(self) -> None:
        self._chunks: list[bytes] = []
        self._letters = bytearray()
        self._parts: list[Any] = []
        self._copies = False
        self._standing_in: pickle.PickleBuffer | None = None
        # It is its pickler's file.
        self.write = self._chunks.append
        self._pickler = pickle.Pickler(self, 5, buffer_callback=self._keeps_in_band)

    def pack(self, obj: object, copies: bool) -> Packed:
        self._copies, modules = copies, sys.modules
        reducers = copyreg.dispatch_table.copy()
        for module, name, reducer in _REDUCERS:
            if module in modules and (kind := getattr(modules[module], name, None)):
                reducers.setdefault(kind, getattr(self, reducer))
        self._pickler.dispatch_table = reducers
        try:
            self._pickler.dump(obj)
            return bytes(self._letters), [b"".join(self._chunks), *self._parts]
        finally:
            # `clear_memo` would keep a large table, and go through it after each later pickle.
            self._pickler.memo = {}
            del self._chunks[:], self._letters[:], self._parts[:]

    def _numpy(self, array: Any) -> Any:
        """NumPy's own way pickles the type as an object, which takes longer than a message."""
        dtype = array.dtype
        is_plain = dtype.isbuiltin == 1 and dtype.char in _NUMBERS
        if not (is_plain and array.size and array.flags.c_contiguous):
            return array.__reduce_ex__(5)
        return type(array), (array.shape, dtype.char, pickle.PickleBuffer(array))

    def _torch(self, tensor: Any) -> Any:
        if self._is_full() or not _is_plain(tensor):
            return tensor.__reduce_ex__(5)
        is_flat = tensor.is_contiguous() and not (tensor.is_conj() or tensor.is_neg())
        dense = tensor if is_flat else tensor.detach().resolve_conj().resolve_neg().contiguous()
        letter = _TORCH_GPU if tensor.is_cuda else _TORCH_CPU
        place = self._stand_in(letter, dense.detach().clone() if self._copies else dense)
        return _tensor, (place, tensor.dtype, tuple(tensor.shape), tensor.requires_grad)

    def _cupy(self, array: Any) -> Any:
        if self._is_full():
            return array.__reduce_ex__(5)
        dense = array.copy("C") if self._copies or not array.flags.c_contiguous else array
        return _cupy_array, (self._stand_in(_CUPY, dense), array.dtype, array.shape)

    def _numba(self, array: Any) -> Any:
        if self._is_full():
            return array.__reduce_ex__(5)
        if self._copies:
            # On its own stream, the copy follows the work that fills it.
            original = array
            array = import_module("numba.cuda").device_array_like(array, stream=array.stream)
            array.copy_to_device(original)
        place = self._stand_in(_NUMBA, array)
        return _numba_array, (place, array.dtype, array.shape, array.strides)

    def _numba_on_host(self, array: Any) -> Any:
        await_named_stream(array)
        return array.__reduce_ex__(5)

    def _is_full(self) -> bool:
        return len(self._parts) >= _MOST_ARRAYS

    def _stand_in(self, letter: int, array: object) -> pickle.PickleBuffer:
        """The result has to be the next buffer that is pickled."""
        self._letters.append(letter)
        self._parts.append(array)
        self._standing_in = pickle.PickleBuffer(bytearray())
        return self._standing_in

    def _keeps_in_band(self, buffer: pickle.PickleBuffer) -> bool:
        if buffer is self._standing_in:
            return False
        raw = buffer.raw()
        if raw.nbytes < _WORTH_A_PART or self._is_full():
            return True
        self._letters.append(_BYTES)
        self._parts.append(bytes(raw) if self._copies else raw)
        return False


# Each type of array, by its module and name, and the method that pickles it.
_REDUCERS = (
    ("numpy", "ndarray", "_numpy"),
    ("torch", "Tensor", "_torch"),
    ("cupy", "ndarray", "_cupy"),
    ("numba.cuda.cudadrv.devicearray", "DeviceNDArray", "_numba"),
    ("numba.cuda.cudadrv.devicearray", "ManagedNDArray", "_numba_on_host"),
    ("numba.cuda.cudadrv.devicearray", "MappedNDArray", "_numba_on_host"),
)
# Making a packer takes longer than a small message. Threads, and calls within calls, each need one.
_idle: list[_Packer] = []


def _is_plain(tensor: Any) -> bool:
    special = tensor.is_quantized or tensor.is_nested or tensor.__dict__
    is_strided = tensor.layout is sys.modules["torch"].strided
    return is_strided and (tensor.is_cpu or tensor.is_cuda) and not special


def pack(obj: object, copies: bool = False) -> Packed:
    """With `copies`, later changes to the object's arrays do not reach the message."""
    if type(obj) in _PLAIN:
        return b"", [pickle.dumps(obj, 5)]
    try:
        packer = _idle.pop()
    except IndexError:
        packer = _Packer()
    packed = packer.pack(obj, copies)
    _idle.append(packer)
    return packed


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
