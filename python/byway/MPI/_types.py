"""The predefined datatypes."""

from __future__ import annotations

import struct
from typing import Any

from .. import _native
from ._errors import leave_out


class Datatype(_native.Datatype):
    """What a buffer holds."""

    def __init__(self, code: str, name: str, layout: str = "") -> None:
        self.name = f"MPI_{name}"
        self._code = code
        # One item, in the notation of the `struct` module. Empty if Python cannot compute with it.
        self._layout = layout
        _BY_CODE.setdefault(code, self)

    def __repr__(self) -> str:
        return f"<Datatype {self.name}>"

    def Get_name(self) -> str:
        return self.name

    def Get_size(self) -> int:
        return self.size

    def Get_extent(self) -> tuple[int, int]:
        return 0, self.size

    @property
    def extent(self) -> int:
        return self.size

    @staticmethod
    def fromcode(code: str) -> Datatype:
        """The datatype for a type code, such as `d` or `f8`."""
        return look_up(code)


leave_out(
    Datatype,
    """Commit Create_contiguous Create_darray Create_dup Create_f90_complex Create_f90_integer
    Create_f90_real Create_hindexed Create_hindexed_block Create_hvector Create_indexed
    Create_indexed_block Create_keyval Create_resized Create_struct Create_subarray Create_vector
    Delete_attr Dup Free Free_keyval Get_attr Get_contents Get_envelope Get_true_extent
    Get_value_index Match_size Pack Pack_external Pack_external_size Pack_size Resized Set_attr
    Set_name Unpack Unpack_external combiner contents decode envelope f2py free fromhandle fromint
    handle is_named is_predefined lb py2f tocode toint true_extent true_lb true_ub typechar typestr
    ub""",
)

_BY_CODE: dict[str, Datatype] = {}

# The first of each code is the one that an array of it stands for.
C_BOOL = BOOL = Datatype("b1", "C_BOOL", "?")
SIGNED_CHAR = Datatype("i1", "SIGNED_CHAR", "b")
SHORT = Datatype("i2", "SHORT", "h")
INT = Datatype("i4", "INT", "i")
LONG = Datatype("i8", "LONG", "q")
UNSIGNED_CHAR = Datatype("u1", "UNSIGNED_CHAR", "B")
UNSIGNED_SHORT = Datatype("u2", "UNSIGNED_SHORT", "H")
UNSIGNED = UNSIGNED_INT = Datatype("u4", "UNSIGNED", "I")
UNSIGNED_LONG = Datatype("u8", "UNSIGNED_LONG", "Q")
FLOAT16_T = Datatype("f2", "FLOAT16_T")
BFLOAT16_T = Datatype("E2", "BFLOAT16_T")
FLOAT = Datatype("f4", "FLOAT", "f")
DOUBLE = Datatype("f8", "DOUBLE", "d")
C_FLOAT_COMPLEX = C_COMPLEX = Datatype("c8", "C_FLOAT_COMPLEX", "ff")
C_DOUBLE_COMPLEX = Datatype("c16", "C_DOUBLE_COMPLEX", "dd")

BYTE = Datatype("u1", "BYTE", "B")
CHAR = Datatype("i1", "CHAR", "b")
LONG_LONG = Datatype("i8", "LONG_LONG", "q")
UNSIGNED_LONG_LONG = Datatype("u8", "UNSIGNED_LONG_LONG", "Q")
INT8_T = Datatype("i1", "INT8_T", "b")
INT16_T = Datatype("i2", "INT16_T", "h")
INT32_T = Datatype("i4", "INT32_T", "i")
INT64_T = Datatype("i8", "INT64_T", "q")
UINT8_T = Datatype("u1", "UINT8_T", "B")
UINT16_T = Datatype("u2", "UINT16_T", "H")
UINT32_T = Datatype("u4", "UINT32_T", "I")
UINT64_T = Datatype("u8", "UINT64_T", "Q")
INTEGER = Datatype("i4", "INTEGER", "i")
INTEGER4 = Datatype("i4", "INTEGER4", "i")
INTEGER8 = Datatype("i8", "INTEGER8", "q")
REAL = Datatype("f4", "REAL", "f")
REAL4 = Datatype("f4", "REAL4", "f")
REAL8 = Datatype("f8", "REAL8", "d")
DOUBLE_PRECISION = Datatype("f8", "DOUBLE_PRECISION", "d")
COMPLEX = Datatype("c8", "COMPLEX", "ff")
COMPLEX8 = Datatype("c8", "COMPLEX8", "ff")
DOUBLE_COMPLEX = Datatype("c16", "DOUBLE_COMPLEX", "dd")
COMPLEX16 = Datatype("c16", "COMPLEX16", "dd")

_NAMED = dict(_BY_CODE)

# A value and its place, for MINLOC and MAXLOC.
TWOINT = INT_INT = Datatype("V8", "2INT", "ii")
FLOAT_INT = Datatype("V8", "FLOAT_INT", "fi")
LONG_INT = Datatype("V16", "LONG_INT", "qi4x")
DOUBLE_INT = Datatype("V16", "DOUBLE_INT", "di4x")

_KINDS = {"b": "?", "i": "bhilqn", "u": "BHILQN", "f": "efd"}
for _kind, _letters in _KINDS.items():
    _NAMED.update({letter: _NAMED[f"{_kind}{struct.calcsize(letter)}"] for letter in _letters})
_NAMED.update(
    F=C_FLOAT_COMPLEX, Zf=C_FLOAT_COMPLEX, D=C_DOUBLE_COMPLEX, Zd=C_DOUBLE_COMPLEX, c=CHAR
)


def look_up(code: object) -> Datatype:
    if not isinstance(code, str):
        raise TypeError(f"expected a Datatype or a type code, not {code!r}")
    if code not in _NAMED:
        raise ValueError(f"no datatype has the type code {code!r}")
    return _NAMED[code]


def datatype_of(spec: Any, buffer: _native.Buffer) -> Datatype:
    """The one that a specification names, or else the one that its array holds."""
    last = spec[-1] if isinstance(spec, (list, tuple)) and len(spec) > 1 else None
    if isinstance(last, Datatype):
        return last
    return _NAMED.get(buffer.code, BYTE)
