"""What a receive or a probe found."""

from __future__ import annotations

from ._constants import ANY_SOURCE, ANY_TAG, UNDEFINED
from ._errors import SUCCESS, leave_out
from ._types import BYTE, Datatype


class Status:
    """A message's source, tag and length. `count` is in bytes."""

    __slots__ = ("cancelled", "count", "error", "source", "tag")

    def __init__(self) -> None:
        self._fill(ANY_SOURCE, ANY_TAG, 0)

    def _fill(self, source: int, tag: int, count: int) -> None:
        self.source, self.tag, self.count = source, tag, count
        self.error, self.cancelled = SUCCESS, False

    def __repr__(self) -> str:
        return f"<Status: source {self.source}, tag {self.tag}, {self.count} bytes>"

    def Get_source(self) -> int:
        return self.source

    def Get_tag(self) -> int:
        return self.tag

    def Get_error(self) -> int:
        return self.error

    def Get_count(self, datatype: Datatype = BYTE) -> int:
        count, rest = divmod(self.count, datatype.size)
        return UNDEFINED if rest else count

    def Get_elements(self, datatype: Datatype) -> int:
        return self.Get_count(datatype)

    def Is_cancelled(self) -> bool:
        return self.cancelled


leave_out(Status, "Set_cancelled Set_elements Set_error Set_source Set_tag f2py py2f tomemory")
