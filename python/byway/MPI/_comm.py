"""Communicators, and how they are made."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Sequence
from typing import NoReturn, TypeVar

from .. import _group, _native
from ._constants import CART, COMM_TYPE_SHARED, TAG_UB, UNDEFINED
from ._errors import ERR_ARG, ERR_COMM, failure, leave_out, left_out
from ._pickled import Pickled
from ._ranks import Group

Kind = TypeVar("Kind", bound="Comm")


class Comm(Pickled):
    """Ranks that send to each other and run collectives together."""

    _name = ""
    _is_predefined = False
    _grid: _native.Grid | None = None

    def __new__(
        cls: type[Kind], comm: Comm | None = None, *_rest: object, **_named: object
    ) -> Kind:
        """The same communicator as `comm`, perhaps in a subclass, or else a null one."""
        if comm is None:
            return cls._of(None)
        if not isinstance(comm, Comm):
            raise TypeError(f"expected an MPI.Comm, not {comm!r}")
        new = cls._of(comm._own, comm._grid)
        new._name, new._is_predefined = comm._name, comm._is_predefined
        return new

    @classmethod
    def _of(cls: type[Kind], group: _group.Group | None, grid: _native.Grid | None = None) -> Kind:
        new = _native.Comm.__new__(cls, None if group is None else group._raw_group)
        new._own, new._grid = group, grid
        return new

    def __bool__(self) -> bool:
        return self._own is not None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Comm) and self._own is other._own

    def __hash__(self) -> int:
        """One for all, since any communicator equals the null one once it has been freed."""
        return 0

    def __repr__(self) -> str:
        return f"<Comm: rank {self.rank} of {self.size}>" if self else "<Comm: null>"

    def Get_rank(self) -> int:
        return self._group.rank

    def Get_size(self) -> int:
        return self._group.size

    def Get_group(self) -> Group:
        members = self._group.world_ranks
        return Group()._of(_native.Ranks(members), members[self._group.rank])

    def Is_inter(self) -> bool:
        return False

    def Is_intra(self) -> bool:
        return True

    rank = property(Get_rank)
    size = property(Get_size)
    group = property(Get_group)
    is_inter = property(Is_inter)
    is_intra = property(Is_intra)

    def Get_name(self) -> str:
        return self._name

    def Set_name(self, name: str) -> None:
        self._name = name
        if self._own is not None:
            self._own.set_name(name)

    name = property(Get_name, Set_name)

    def Get_topology(self) -> int:
        return UNDEFINED if self._grid is None else CART

    topology = property(Get_topology)

    @property
    def is_topo(self) -> bool:
        return self._grid is not None

    def Get_attr(self, keyval: int) -> int:
        return 2**31 - 1 if keyval == TAG_UB else left_out("attributes other than TAG_UB")

    def Split(self, color: int = 0, key: int = 0) -> Intracomm:
        if color < 0 and color != UNDEFINED:
            raise failure(ERR_ARG, f"a color is UNDEFINED or 0 or more, not {color}")
        return Intracomm._of(self._group.split(None if color == UNDEFINED else color, key))

    def Split_type(self, split_type: int, key: int = 0, info: object = None) -> Intracomm:
        """Splits by machine."""
        if split_type not in (COMM_TYPE_SHARED, UNDEFINED):
            left_out("kinds of Split_type other than COMM_TYPE_SHARED")
        return self.Split(
            UNDEFINED if split_type == UNDEFINED else self._group._raw_group.host, key
        )

    def Dup(self: Kind, info: object = None) -> Kind:
        return self._of(self._group.duplicate(), self._grid)

    Clone = Dup

    def Create_group(self, group: Group, tag: int = 0) -> Intracomm:
        """Only the group's members need call it."""
        if group.Get_rank() == UNDEFINED:
            return Intracomm()
        return Intracomm._of(self._group.subgroup(group.Translate_ranks(None, self.Get_group())))

    def Create(self, group: Group) -> Intracomm:
        return self.Create_group(group)

    def Free(self) -> None:
        """Operations that are under way go on."""
        if self._is_predefined:
            raise failure(ERR_COMM, f"{self.name} cannot be freed")
        self._group._raw_group.free()
        self._own = None

    def free(self) -> None:
        if self and not self._is_predefined:
            self.Free()

    def Abort(self, errorcode: int = 0) -> NoReturn:
        """Ends this process at once. Its status is never 0, so the launcher ends the job."""
        with contextlib.suppress(Exception):
            own = self._group.world_ranks[self._group.rank]
            sys.stderr.write(f"byway: rank {own} called Abort with error code {errorcode}\n")
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(Exception):
                stream.flush()
        os._exit(errorcode & 0xFF or 1)


class Intracomm(Comm):
    """One within a single group of ranks, as all here are."""

    def Create_cart(
        self,
        dims: Sequence[int],
        periods: Sequence[bool] | bool | None = None,
        reorder: bool = False,
    ) -> Cartcomm:
        """The ranks are never reordered."""
        periodic = (
            [bool(periods)] * len(dims) if periods is None or isinstance(periods, bool) else periods
        )
        if len(periodic) != len(dims):
            raise ValueError(f"expected {len(dims)} periods, not {len(periodic)}")
        grid = _native.Grid([(length, bool(it)) for length, it in zip(dims, periodic)], self.size)
        return Cartcomm._of(self._group.split(0 if self.rank < grid.size else None, 0), grid)


class Cartcomm(Intracomm):
    """One whose ranks lie on a grid."""

    @property
    def _cartesian(self) -> _native.Grid:
        if self._grid is None or not self:
            raise failure(ERR_COMM, "the communicator is null, or has no Cartesian topology")
        return self._grid

    def Get_dim(self) -> int:
        return len(self._cartesian.dimensions)

    def Get_topo(self) -> tuple[list[int], list[int], list[int]]:
        return self.dims, self.periods, self.coords

    dim = ndim = property(Get_dim)
    topo = property(Get_topo)

    @property
    def dims(self) -> list[int]:
        return [length for length, _ in self._cartesian.dimensions]

    @property
    def periods(self) -> list[int]:
        return [int(periodic) for _, periodic in self._cartesian.dimensions]

    @property
    def coords(self) -> list[int]:
        return self.Get_coords(self.rank)

    def Get_coords(self, rank: int) -> list[int]:
        return self._cartesian.coordinates(rank)

    def Get_cart_rank(self, coords: Sequence[int]) -> int:
        return self._cartesian.rank_at(list(coords))

    def Shift(self, direction: int, disp: int) -> tuple[int, int]:
        return self._cartesian.shift(self.rank, direction, disp)

    def Sub(self, remain_dims: Sequence[bool]) -> Cartcomm:
        grid, color = self._cartesian.slice(self.rank, [bool(it) for it in remain_dims])
        return Cartcomm._of(self._group.split(color, 0), grid)


def Compute_dims(nnodes: int, dims: int | Sequence[int]) -> list[int]:
    """The most even grid. `dims` is the number of dimensions, or has 0 for each open one."""
    return _native.balanced_dimensions(nnodes, [0] * dims if isinstance(dims, int) else list(dims))


leave_out(
    Comm,
    """Accept Ack_failed Agree Allgather_init Allgatherv_init Allreduce_init Alltoall_init
    Alltoallv_init Alltoallw Alltoallw_init Attach_buffer Barrier_init Bcast_init Bsend Bsend_init
    Call_errhandler Cart_map Compare Connect Create_dist_graph
    Create_dist_graph_adjacent Create_errhandler Create_from_group Create_graph Create_intercomm
    Create_keyval Delete_attr Detach_buffer Disconnect Dup_with_info Exscan_init Flush_buffer
    Free_keyval Gather_init Gatherv_init Get_errhandler Get_failed Get_info Get_parent
    Graph_map Iagree Ialltoallw Ibsend Idup Idup_with_info Iflush_buffer Improbe
    Is_revoked Isendrecv Isendrecv_replace Ishrink Join Mprobe Precv_init Psend_init
    Recv_init Reduce_init Reduce_scatter_block_init Reduce_scatter_init Revoke Rsend_init
    Scan_init Scatter_init Scatterv_init Send_init Set_attr Set_errhandler Set_info Shrink Spawn
    Spawn_multiple Ssend_init bsend f2py fromhandle fromint handle ibsend improbe info
    mprobe py2f toint""",
)


leave_out(
    Cartcomm,
    """Ineighbor_allgather Ineighbor_allgatherv Ineighbor_alltoall Ineighbor_alltoallv
    Ineighbor_alltoallw Neighbor_allgather Neighbor_allgather_init Neighbor_allgatherv
    Neighbor_allgatherv_init Neighbor_alltoall Neighbor_alltoall_init Neighbor_alltoallv
    Neighbor_alltoallv_init Neighbor_alltoallw Neighbor_alltoallw_init degrees indegree inedges
    inoutedges neighbor_allgather neighbor_alltoall outdegree outedges""",
)


def predefined(group: _group.Group | None, name: str) -> Intracomm:
    comm = Intracomm._of(group)
    comm.name, comm._is_predefined = name, True
    return comm
