"""The predefined datatypes."""

from __future__ import annotations

import struct
from typing import Any

from .. import _native
from ._errors import leave_out


class Datatype(_native.Datatype):
    """What a buffer holds."""

    def __init__(self, code: str, name: str, paired: str = "") -> None:
        self.name = f"MPI_{name}"
        self._code = code
        # Its numbers. A pair has a value and an index.
        self._parts = [paired, "i4"] if paired else [code]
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
C_BOOL = BOOL = Datatype("b1", "C_BOOL")
SIGNED_CHAR = Datatype("i1", "SIGNED_CHAR")
SHORT = Datatype("i2", "SHORT")
INT = Datatype("i4", "INT")
LONG = Datatype("i8", "LONG")
UNSIGNED_CHAR = Datatype("u1", "UNSIGNED_CHAR")
UNSIGNED_SHORT = Datatype("u2", "UNSIGNED_SHORT")
UNSIGNED = UNSIGNED_INT = Datatype("u4", "UNSIGNED")
UNSIGNED_LONG = Datatype("u8", "UNSIGNED_LONG")
FLOAT16_T = Datatype("f2", "FLOAT16_T")
BFLOAT16_T = Datatype("E2", "BFLOAT16_T")
FLOAT = Datatype("f4", "FLOAT")
DOUBLE = Datatype("f8", "DOUBLE")
C_FLOAT_COMPLEX = C_COMPLEX = Datatype("c8", "C_FLOAT_COMPLEX")
C_DOUBLE_COMPLEX = Datatype("c16", "C_DOUBLE_COMPLEX")

BYTE = Datatype("u1", "BYTE")
CHAR = Datatype("i1", "CHAR")
LONG_LONG = Datatype("i8", "LONG_LONG")
UNSIGNED_LONG_LONG = Datatype("u8", "UNSIGNED_LONG_LONG")
INT8_T = Datatype("i1", "INT8_T")
INT16_T = Datatype("i2", "INT16_T")
INT32_T = Datatype("i4", "INT32_T")
INT64_T = Datatype("i8", "INT64_T")
UINT8_T = Datatype("u1", "UINT8_T")
UINT16_T = Datatype("u2", "UINT16_T")
UINT32_T = Datatype("u4", "UINT32_T")
UINT64_T = Datatype("u8", "UINT64_T")
INTEGER = Datatype("i4", "INTEGER")
INTEGER4 = Datatype("i4", "INTEGER4")
INTEGER8 = Datatype("i8", "INTEGER8")
REAL = Datatype("f4", "REAL")
REAL4 = Datatype("f4", "REAL4")
REAL8 = Datatype("f8", "REAL8")
DOUBLE_PRECISION = Datatype("f8", "DOUBLE_PRECISION")
COMPLEX = Datatype("c8", "COMPLEX")
COMPLEX8 = Datatype("c8", "COMPLEX8")
DOUBLE_COMPLEX = Datatype("c16", "DOUBLE_COMPLEX")
COMPLEX16 = Datatype("c16", "COMPLEX16")

_NAMED = dict(_BY_CODE)

# A value and its place, for MINLOC and MAXLOC.
TWOINT = INT_INT = Datatype("V8", "2INT", "i4")
FLOAT_INT = Datatype("V8", "FLOAT_INT", "f4")
LONG_INT = Datatype("V16", "LONG_INT", "i8")
DOUBLE_INT = Datatype("V16", "DOUBLE_INT", "f8")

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
