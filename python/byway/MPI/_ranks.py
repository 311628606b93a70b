"""Groups, which in MPI are only lists of ranks."""

from __future__ import annotations

from collections.abc import Sequence

from .._native import Ranks
from ._constants import IDENT, PROC_NULL, SIMILAR, UNDEFINED, UNEQUAL
from ._errors import ERR_RANK, failure, leave_out


class Group:
    """Some of the world's ranks, in an order."""

    def __init__(self, group: Group | None = None) -> None:
        self._ranks: Ranks = Ranks([]) if group is None else group._ranks
        # This process, as the world numbers it.
        self._own: int | None = None if group is None else group._own

    def _of(self, ranks: Ranks, own: int | None = None) -> Group:
        group = Group()
        group._ranks, group._own = ranks, own if self._own is None else self._own
        return group

    def Get_size(self) -> int:
        return len(self._ranks)

    def Get_rank(self) -> int:
        return _defined(None if self._own is None else self._ranks.place_of(self._own))

    size = property(Get_size)
    rank = property(Get_rank)

    def Dup(self) -> Group:
        return Group(self)

    def Incl(self, ranks: Sequence[int]) -> Group:
        return self._of(self._ranks.include(list(ranks)))

    def Excl(self, ranks: Sequence[int]) -> Group:
        return self.Difference(self.Incl(ranks))

    def Union(self, group: Group) -> Group:
        return self._of(self._ranks.union(group._ranks), group._own)

    def Intersection(self, group: Group) -> Group:
        return self._of(self._ranks.intersection(group._ranks))

    Intersect = Intersection

    def Difference(self, group: Group) -> Group:
        return self._of(self._ranks.difference(group._ranks))

    def Compare(self, group: Group) -> int:
        return (IDENT, SIMILAR, UNEQUAL)[self._ranks.compare(group._ranks)]

    def Translate_ranks(self, ranks: Sequence[int] | None, group: Group) -> list[int]:
        places = [_defined(place) for place in self._ranks.places_in(group._ranks)]
        if ranks is None:
            return places
        for rank in ranks:
            if rank != PROC_NULL and not 0 <= rank < len(places):
                raise failure(ERR_RANK, f"there is no rank {rank}: the group has {len(places)}")
        return [PROC_NULL if rank == PROC_NULL else places[rank] for rank in ranks]

    def Free(self) -> None:
        """There is nothing to release."""

    free = Free


def _defined(place: int | None) -> int:
    return UNDEFINED if place is None else place


leave_out(
    Group,
    "Create_from_session_pset Range_excl Range_incl f2py fromhandle fromint handle py2f toint",
)
