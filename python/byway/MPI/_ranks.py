"""Groups, which in MPI are only lists of ranks."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from ._constants import UNDEFINED
from ._errors import ERR_RANK, failure, leave_out


class Group:
    """Some of the world's ranks, in an order."""

    def __init__(self, members: Iterable[int] = (), own: int = UNDEFINED) -> None:
        # Both as the world numbers them.
        self._members = list(members)
        self._own = own

    def Get_size(self) -> int:
        return len(self._members)

    def Get_rank(self) -> int:
        return self._place_of(self._own)

    size = property(Get_size)
    rank = property(Get_rank)

    def Incl(self, ranks: Sequence[int]) -> Group:
        if len(set(ranks)) != len(ranks) or not all(0 <= rank < self.size for rank in ranks):
            raise failure(
                ERR_RANK, f"{list(ranks)} are not distinct ranks of a group of {self.size}"
            )
        return Group((self._members[rank] for rank in ranks), self._own)

    def Excl(self, ranks: Sequence[int]) -> Group:
        excluded = set(self.Incl(ranks)._members)
        return Group((member for member in self._members if member not in excluded), self._own)

    def Translate_ranks(self, ranks: Sequence[int] | None, group: Group) -> list[int]:
        members = self._members if ranks is None else [self._members[rank] for rank in ranks]
        return [group._place_of(member) for member in members]

    def Free(self) -> None:
        """There is nothing to release."""

    free = Free

    def _place_of(self, member: int) -> int:
        return self._members.index(member) if member in self._members else UNDEFINED


leave_out(
    Group,
    """Compare Create_from_session_pset Difference Dup Intersect Intersection Range_excl Range_incl
    Union f2py fromhandle fromint handle py2f toint""",
)
